#include "runtime/cuda/gpus.h"

#include <array>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

int count_gpus(const Driver& driver) {
  int count = 0;
  check(driver, driver.device_get_count(&count), "counting GPUs");
  return count;
}

}  // namespace

std::vector<GpuFacts> list_gpus(const Driver& driver) {
  std::vector<GpuFacts> gpus;
  for (int ordinal = 0, count = count_gpus(driver); ordinal < count; ++ordinal) {
    gpus.push_back(find_gpu(driver, ordinal));
  }
  return gpus;
}

GpuFacts find_gpu(const Driver& driver, int ordinal) {
  if (const int count = count_gpus(driver); ordinal >= count) {
    fail_run("there is no cuda:{}; the driver finds {}", ordinal, plural(count, "GPU"));
  }
  GpuFacts gpu{.ordinal = ordinal};
  const auto ask = [&](CUresult result) { check(driver, result, fmt::format("asking about cuda:{}", ordinal)); };
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    ask(driver.device_get_attribute(&value, which, gpu.handle));
    return value;
  };
  std::array<char, 256> name{};
  ask(driver.device_get(&gpu.handle, ordinal));
  ask(driver.device_get_name(name.data(), name.size() - 1, gpu.handle));
  ask(driver.device_total_mem(&gpu.bytes, gpu.handle));
  gpu.name = name.data();
  gpu.capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  gpu.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return gpu;
}

const Architecture& target_of(const GpuFacts& gpu) {
  if (const Architecture* target = architecture_for(gpu.capability)) return *target;
  fail_run("cuda:{} ({}) is sm_{}, and Heddle needs sm_75 or later; use --device cpu or emu", gpu.ordinal, gpu.name,
           gpu.capability);
}

}  // namespace heddle
