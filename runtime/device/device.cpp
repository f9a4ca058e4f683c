#include "runtime/device/device.h"

#include "runtime/cpu/features.h"
#include "runtime/cuda/gpus.h"
#include "runtime/support/decode.h"
#include "runtime/support/error.h"
#include "runtime/support/limits.h"
#include "runtime/support/parallel.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

Device gpu_device(const GpuFacts& gpu, int threads) {
  return {DeviceKind::Cuda, gpu.ordinal, std::string(target_of(gpu).name), threads};
}

Device best_device(int threads) {
  if (const Driver* driver = find_cuda_driver()) {
    for (const GpuFacts& gpu : list_gpus(*driver)) {
      if (architecture_for(gpu.capability)) return gpu_device(gpu, threads);
    }
  }
  return {.kind = DeviceKind::Cpu, .threads = threads};
}

DeviceListing listing_of(const GpuFacts& gpu) {
  const Architecture* target = architecture_for(gpu.capability);
  return {fmt::format("cuda:{}", gpu.ordinal),
          fmt::format("{}, {}, {}, {}", gpu.name, target ? target->name : "older than sm_75",
                      plural(gpu.multiprocessors, "multiprocessor"), format_size(static_cast<double>(gpu.bytes))),
          target != nullptr};
}

}  // namespace

Device find_device(std::string_view name, int threads) {
  if (threads <= 0) threads = default_thread_count();
  if (name == "auto") return best_device(threads);
  if (name == "cpu") return {.kind = DeviceKind::Cpu, .threads = threads};
  if (name == "ref") return {.kind = DeviceKind::Reference, .threads = threads};
  if (name == "emu" || name.starts_with("emu:")) {
    const Architecture& emulated = architecture_named(name == "emu" ? kDefaultArchitecture : name.substr(4));
    return {.kind = DeviceKind::Emulator, .architecture = std::string(emulated.name), .threads = threads};
  }
  if (name == "cuda" || name.starts_with("cuda:")) {
    const int ordinal = name == "cuda" ? 0 : to_number<int>(name.substr(5)).value_or(-1);
    if (ordinal < 0) fail_input("expected a GPU's number after 'cuda:', found {}", quote(name.substr(5)));
    return gpu_device(find_gpu(cuda_driver(), ordinal), threads);
  }
  fail_input("unknown device {}; expected auto, cuda[:N], emu[:ARCH], cpu or ref", quote(name));
}

Device find_device_for(const Program& program, std::string_view name, int threads) {
  if (name == "ref") fail_input("the device 'ref' evaluates graphs, and can't run a compiled program");
  if (name == "auto") return find_device(program.is_for_cpu() ? "cpu" : "cuda", threads);
  if (name == "emu" && find_architecture(program.target)) return find_device("emu:" + program.target, threads);
  return find_device(name, threads);
}

std::vector<DeviceListing> list_devices() {
  std::vector<DeviceListing> devices;
  try {
    for (const GpuFacts& gpu : list_gpus(cuda_driver())) devices.push_back(listing_of(gpu));
    if (devices.empty()) devices.push_back({"cuda", "the CUDA driver finds no GPU", false});
  } catch (const RunError& error) {
    devices.push_back({"cuda", error.message, false});
  }
  const std::string_view vectors = cpu_has("avx512f") ? "AVX-512" : cpu_has("avx2") ? "AVX2" : "SSE";
  devices.push_back(
      {"emu", fmt::format("runs PTX on the CPU, as {} or any emu:ARCH from sm_80 on", kDefaultArchitecture)});
  devices.push_back({"cpu", fmt::format("{}, {}, {}", cpu_name(), vectors, plural(default_thread_count(), "thread"))});
  devices.push_back({"ref", "the plain evaluator, with no rules or passes"});
  return devices;
}

}  // namespace heddle
