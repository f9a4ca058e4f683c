// What the runtime asks of a GPU's driver, and how it copes with one that is old or that refuses. The driver is the
// emulator's table with some of its functions replaced.
#include <atomic>
#include <chrono>
#include <thread>

#include <doctest/doctest.h>

#include "runtime/emulator/emulator.h"
#include "runtime/execution/loaded_program.h"
#include "tests/runtime/programs.h"

namespace heddle::testing {
namespace {

using Strings = std::vector<std::string>;

// "4", "4 early" or "4 by 2", for each launch that the driver has been given.
Strings launches;
// "PTX" or "cubin", for each module.
Strings modules;

CUresult note_launch(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  std::string& text = launches.emplace_back(std::to_string(config->gridDimX));
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    const bool is_cluster = attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    text += is_cluster ? fmt::format(" by {}", attribute.value.clusterDim.x) : " early";
  }
  return Emulator::driver().launch_kernel(config, function, parameters, extra);
}

template <int kVersion>
CUresult version_is(int* version) {
  *version = kVersion;
  return CUDA_SUCCESS;
}

template <CUresult kResult, class... Arguments>
CUresult fails_with(Arguments... /*arguments*/) {
  return kResult;
}

void replace(std::string& text, std::string_view from, std::string_view to) {
  text.replace(text.find(from), from.size(), to);
}

// The example program on an H100.
struct Hopper {
  Hopper() {
    driver.launch_kernel = note_launch;
    driver.last_fault = nullptr;
    replace(ptx(), "sm_80", "sm_90a");
  }

  std::string& ptx() { return program.kernels[0].code; }
  void for_each_launch(const std::function<void(Launch&)>& change) {
    for (auto* list : {&program.prepare, &program.step}) {
      for (Instruction& instruction : *list) {
        if (auto* launch = std::get_if<Launch>(&instruction.action)) change(*launch);
      }
    }
  }
  void start_early() {
    replace(ptx(), "ld.param.u64 %rd0", "griddepcontrol.launch_dependents; griddepcontrol.wait; ld.param.u64 %rd0");
    for_each_launch([](Launch& launch) { launch.starts_early = true; });
  }

  void load() {
    modules.clear();
    const Device device{.kind = DeviceKind::Cuda,
                        .ordinal = emulator.ordinal(),
                        .threads = 2,
                        .on_remark = [this](std::string_view remark) { remarks.emplace_back(remark); }};
    state = load_on_device(program, make_cuda_backend(driver, device));
    state->set_input(0, Tensor::of_floats({1, 2, 3, 4}));
  }

  // The launches of one step, whose result it checks.
  Strings step(Marks marks = Marks::None) {
    launches.clear();
    const double x = ++steps;
    state->set_input(0, Tensor::of_floats({x, x, x, x}));
    state->start_step(marks);
    state->finish_steps();
    Tensor y(program.outputs[0].type);
    state->read(Storage::Output, 0, {y.mutable_data(), 16});
    CHECK(y.floats() == std::vector<double>{20 + 2 * x, 40 + 2 * x, 60 + 2 * x, 80 + 2 * x});
    return launches;
  }

  Emulator emulator{{}};
  Driver driver = Emulator::driver();
  Program program = example_program("sm_90a");
  Strings remarks;
  int steps = 0;
  std::unique_ptr<LoadedProgram> state;
};

TEST_CASE_FIXTURE(Hopper, "GPU: a kernel starts early, except after a mark or, in a graph, after a copy") {
  start_early();
  const auto [first, second, copy] = std::tuple(program.step[0], program.step[1], program.step[2]);
  program.step = {first, second, copy, second, second};
  load();
  CHECK(step() == Strings(4, "4 early"));
  CHECK(step() == Strings{"4", "4 early", "4", "4 early"});
  CHECK(step().empty());
  CHECK(step(Marks::Instructions) == Strings(4, "4"));
  CHECK(remarks.empty());
}

TEST_CASE_FIXTURE(Hopper, "GPU: a kernel doesn't start early after the one that gathers its input") {
  start_early();
  load();
  Backend& backend = state->device_access()->backend();
  const DeviceBuffer x = backend.allocate(32).value();
  backend.upload(x.address, Tensor::of_floats({1, 0, 2, 0, 3, 0, 4, 0}).bytes().span);
  state->device_access()->caller_memory().bind_input(0, {x.address, 32, {program.inputs[0].type, {2}}});
  launches.clear();
  state->start_step(Marks::None);
  state->finish_steps();
  CHECK(launches == Strings{"1", "4", "4 early"});
}

TEST_CASE_FIXTURE(Hopper, "GPU: another GPU's memory is refused") {
  driver.pointer_get_attributes = [](unsigned count, CUpointer_attribute* keys, void** values, CUdeviceptr address) {
    const CUresult result = Emulator::driver().pointer_get_attributes(count, keys, values, address);
    for (unsigned i = 0; i < count; ++i) {
      if (keys[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *static_cast<int*>(values[i]) = 5;
    }
    return result;
  };
  load();
  const DeviceBuffer x = state->device_access()->backend().allocate(16).value();
  CHECK_THROWS_WITH_AS(state->device_access()->caller_memory().bind_input(0, {x.address, 16, {program.inputs[0].type}}),
                       "the input 'x': it is on cuda:5, and the session is on cuda:0", InputError);
}

TEST_CASE_FIXTURE(Hopper, "GPU: a result that another thread frees waits for a capture to end") {
  // The emulator serves one thread at a time, so the other thread's calls are replaced.
  static std::atomic<bool> is_capturing;
  driver.ctx_synchronize = [] {
    CHECK(!is_capturing);
    return CUDA_SUCCESS;
  };
  load();
  Driver other = driver;
  DeviceBuffer result =
      make_cuda_backend(other, {.kind = DeviceKind::Cuda, .ordinal = emulator.ordinal()})->allocate_result(16).value();
  other.mem_free = fails_with<CUDA_SUCCESS>;
  other.primary_ctx_release = fails_with<CUDA_SUCCESS>;
  std::jthread freeing;
  state->device_access()->backend().record([&] {
    is_capturing = true;
    freeing = std::jthread([&] { result = {}; });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    is_capturing = false;
  });
}

TEST_CASE_FIXTURE(Hopper, "GPU: before CUDA 12.3, nothing in a graph starts early") {
  start_early();
  driver.driver_get_version = version_is<12020>;
  load();
  CHECK(step() == Strings(2, "4 early"));
  CHECK(step() == Strings(2, "4"));
}

TEST_CASE_FIXTURE(Hopper, "GPU: the emulator finds a kernel that starts early and doesn't wait") {
  std::get<Launch>(program.step[1].action).starts_early = true;
  driver = Emulator::driver();
  load();
  CHECK_THROWS_WITH_AS(
      step(),
      doctest::Contains(
          "Add 'y': the launch failed: CUDA_ERROR_LAUNCH_FAILED: kernel 'add', line 18 (ld.global.f32 %f0, [%rd0])"),
      RunError);
}

TEST_CASE_FIXTURE(Hopper, "GPU: a persistent grid is whole clusters, and no more than fit") {
  const auto add_persistent = [&](int32_t cluster, int64_t blocks) {
    program.step.push_back({Launch{.kernel = static_cast<int32_t>(program.kernels.size()),
                                   .size = {.grid = {blocks, 1, 1}},
                                   .is_persistent = true,
                                   .cluster = {cluster, 1, 1}}});
    program.kernels.push_back(
        {"k", fmt::format(".version 8.0 .target sm_90a .address_size 64 .visible .entry k() .explicitcluster "
                          ".reqnctapercluster {}, 1, 1 {{ barrier.cluster.arrive; barrier.cluster.wait; ret; }}",
                          cluster)});
  };
  for (const int32_t cluster : {1, 2, 4}) add_persistent(cluster, 1000);
  add_persistent(4, 8);
  SUBCASE("as the driver counts them") {
    load();
    CHECK(step() == Strings{"4", "4", "132", "132 by 2", "116 by 4", "8 by 4"});
  }
  SUBCASE("with one block on each multiprocessor") {
    driver.max_active_clusters = [](int* count, CUfunction, const CUlaunchConfig*) {
      *count = 500;
      return CUDA_SUCCESS;
    };
    load();
    CHECK(step() == Strings{"4", "4", "132", "132 by 2", "132 by 4", "8 by 4"});
  }
  SUBCASE("which may be none") {
    driver.max_active_clusters = fails_with<CUDA_SUCCESS>;
    CHECK_THROWS_WITH_AS(load(), "the GPU has no room for a cluster of 2 blocks of the kernel 'k'", RunError);
  }
  SUBCASE("and the PTX must agree") {
    driver = Emulator::driver();
    std::get<Launch>(program.step.back().action).cluster[0] = 2;
    CHECK_THROWS_WITH_AS(load(), doctest::Contains("its PTX has the cluster (4, 1, 1), and the launch has (2, 1, 1)"),
                         RunError);
  }
}

TEST_CASE_FIXTURE(Hopper, "GPU: steps go on without a graph that can't be made") {
  std::string reason;
  SUBCASE("at the start") {
    driver.stream_begin_capture = fails_with<CUDA_ERROR_OUT_OF_MEMORY>;
    reason = "starting a capture failed: CUDA_ERROR_OUT_OF_MEMORY: out of memory";
  }
  SUBCASE("in the middle") {
    driver.memcpy_dtod_async = [](CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
      const CUresult result = Emulator::driver().stream_synchronize(stream);
      return result != CUDA_SUCCESS ? result : Emulator::driver().memcpy_dtod_async(to, from, bytes, stream);
    };
    reason = "the copy failed: CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: a capture can't record this";
  }
  SUBCASE("at the end") {
    driver.graph_instantiate = fails_with<CUDA_ERROR_OUT_OF_MEMORY>;
    reason = "instantiating a graph failed: CUDA_ERROR_OUT_OF_MEMORY: out of memory";
  }
  load();
  step();
  step();
  CHECK(step() == Strings(2, "4"));
  CHECK(remarks == Strings{"launching kernels one by one, without a CUDA graph: " + reason});
}

TEST_CASE_FIXTURE(Hopper, "GPU: kernels load at the same time") {
  static std::atomic<int> started = 0;
  // It fails unless another load starts while it is running.
  driver.module_load_data_ex = [](CUmodule* module, const void* image, unsigned count, CUjit_option* keys,
                                  void** values) {
    ++started;
    for (int i = 0; i < 10'000 && started < 2; ++i) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return started < 2 ? CUDA_ERROR_TIMEOUT
                       : Emulator::driver().module_load_data_ex(module, image, count, keys, values);
  };
  program.kernels.push_back(program.kernels[0]);
  load();
  CHECK(started == 2);
  CHECK(state->kernel_load_ms > 0);
}

TEST_CASE_FIXTURE(Hopper, "GPU: PTX that is too new for the driver says which driver it needs") {
  driver.module_load_data_ex = fails_with<CUDA_ERROR_INVALID_PTX>;
  driver.driver_get_version = version_is<12020>;
  replace(ptx(), ".version 8.0", ".version 8.2");
  CHECK_THROWS_WITH_AS(load(), "loading the kernel 'add' failed: CUDA_ERROR_INVALID_PTX: the PTX can't be loaded",
                       RunError);
  replace(ptx(), ".version 8.2", ".version 8.7");
  CHECK_THROWS_WITH_AS(load(),
                       "the PTX of the kernel 'add' needs a driver for CUDA 12.8 (release 570) or later, and the "
                       "installed one is for CUDA 12.2",
                       RunError);
}

TEST_CASE_FIXTURE(Hopper, "GPU: a cubin is preferred, and its PTX serves where it doesn't fit") {
  // This driver's cubins are PTX after a first word, so the emulator can run those that it accepts.
  driver.module_load_data_ex = [](CUmodule* module, const void* image, unsigned count, CUjit_option* keys,
                                  void** values) {
    std::string_view code = static_cast<const char*>(image);
    modules.emplace_back(code.starts_with("\177ELF") ? "cubin" : "PTX");
    if (constexpr std::string_view kFitting = "\177ELF-sm_90a"; code.starts_with(kFitting))
      image = &code[kFitting.size()];
    return Emulator::driver().module_load_data_ex(module, image, count, keys, values);
  };
  program.kernels[0].cubin = "\177ELF-sm_90a" + ptx();
  load();
  step();
  CHECK(modules == Strings{"cubin"});
  CHECK(remarks.empty());

  program.kernels[0].cubin = "\177ELF-sm_80";
  load();
  step();
  CHECK(modules == Strings{"cubin", "PTX"});
  CHECK(remarks == Strings{"using PTX in place of 1 cubin: loading the kernel 'add' failed: "
                           "CUDA_ERROR_NO_BINARY_FOR_GPU: the machine code is for another device"});
}

}  // namespace
}  // namespace heddle::testing
