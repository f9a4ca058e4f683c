// The driver's functions, launch limits, and emulators side by side.
#include <thread>

#include <doctest/doctest.h>

#include "runtime/cuda/architectures.h"
#include "tests/emulator/harness.h"

namespace heddle::testing {
namespace {

int attribute(const TestGpu& gpu, CUdevice_attribute key) {
  int value = 0;
  check(gpu.driver, gpu.driver.device_get_attribute(&value, key, gpu.emulator.ordinal()), "attribute");
  return value;
}

TEST_CASE("which PTX runs on which architecture") {
  const auto runs = [](const char* target, const char* device) { return runs_on(target, architecture_named(device)); };
  CHECK(runs("sm_52", "sm_80"));
  CHECK(runs("sm_89", "sm_120a"));
  CHECK(runs("sm_90a", "sm_90"));
  CHECK(runs("sm_100f", "sm_103"));
  CHECK_FALSE(runs("sm_86", "sm_80"));
  CHECK_FALSE(runs("sm_90a", "sm_100"));
  CHECK_FALSE(runs("sm_100f", "sm_120"));
  CHECK_FALSE(runs("sm_80x", "sm_80"));
  CHECK_FALSE(runs("cpu", "sm_80"));
  CHECK(architecture_for(70) == nullptr);
  CHECK(architecture_for(75)->name == "sm_75");
  CHECK(architecture_for(88)->name == "sm_87");
  CHECK(architecture_for(90)->name == "sm_90a");
  CHECK(architecture_for(130)->name == "sm_121");
}

TEST_CASE("emulators of different architectures work side by side") {
  const auto work = [](const std::string& architecture, int multiprocessors, std::vector<int>& seen) {
    TestGpu gpu({architecture, 2, multiprocessors});
    const CUdeviceptr out = gpu.upload(std::vector<int>(1));
    CUfunction add = gpu.load(kernel_with("red.global.add.u32 [%out], %nsmid;", "", architecture));
    for (int i = 0; i < 500; ++i) gpu.launch(add, threads(1, 2), {out});
    seen = {attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), gpu.download<int>(out, 1)[0]};
  };
  std::vector<int> first, second;
  std::thread other(work, "sm_86", 3, std::ref(first));
  work("sm_90a", 7, second);
  other.join();
  CHECK(first == std::vector{8, 6, 3000});
  CHECK(second == std::vector{9, 0, 7000});
}

TEST_CASE("copies and fills") {
  TestGpu gpu;
  const Driver& d = gpu.driver;
  std::vector<uint8_t> host{1, 2, 3, 4, 5, 6};
  const CUdeviceptr a = gpu.upload(host);
  const CUdeviceptr b = gpu.allocate(6);
  CHECK(a % 512 == 256);
  CHECK(outcome(d.memcpy_dtod(b + 1, a + 3, 3)) == "success");
  CHECK(outcome(d.memset_d8(b + 4, 9, 1)) == "success");
  CHECK(gpu.download<uint8_t>(b, 6) == std::vector<uint8_t>{255, 4, 5, 6, 9, 255});

  const std::string invalid = "CUDA_ERROR_INVALID_VALUE: ";
  CHECK(outcome(d.memcpy_htod(a + 1, host.data(), 6)) ==
        invalid + "write of 6 bytes at offset 1 of an allocation (6 bytes) is out of bounds");
  CHECK(outcome(d.memcpy_dtod(a + 1, a, 2)) == invalid + "the source and destination of a copy overlap");
  CHECK(outcome(d.mem_free(a + 1)) == invalid + "0x4000007fffffff01 is not the start of a live allocation");
  CHECK(outcome(d.mem_free(a)) == "success");
  CHECK(outcome(d.memcpy_dtoh(host.data(), a, 1)) ==
        invalid + "read of 1 byte at global address 0x4000007fffffff00, where nothing is allocated");
}

TEST_CASE("memory is limited, and the last release frees it") {
  TestGpu gpu;
  const auto used = [&] {
    size_t available = 0, total = 0;
    check(gpu.driver, gpu.driver.mem_get_info(&available, &total), "info");
    return total - available;
  };
  gpu.allocate(1000);
  gpu.load(kernel_with("", ".global .u64 v[3];"));
  CHECK(used() == 1024);
  CHECK(error_of([&] { gpu.allocate(1ULL << 50); }) ==
        "allocate failed: CUDA_ERROR_OUT_OF_MEMORY: the emulator can't allocate 1125899906842624 bytes");
  CHECK(error_of([&] { gpu.allocate(0); }) ==
        "allocate failed: CUDA_ERROR_INVALID_VALUE: an allocation can't be empty");

  CHECK(outcome(gpu.driver.primary_ctx_release(gpu.emulator.ordinal())) == "success");
  CHECK(error_of(used) == "info failed: CUDA_ERROR_INVALID_CONTEXT: this thread has no current context");
  CUcontext context = nullptr;
  CHECK(outcome(gpu.driver.primary_ctx_retain(&context, gpu.emulator.ordinal())) == "success");
  CHECK(used() == 0);
}

TEST_CASE("streams, events and stale handles") {
  TestGpu gpu;
  const Driver& d = gpu.driver;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  float elapsed = -1;
  CHECK(outcome(d.stream_create(&stream, 0)) == "success");
  CHECK(outcome(d.event_create(&event, 0)) == "success");
  CHECK(outcome(d.event_elapsed_time(&elapsed, event, event)) ==
        "CUDA_ERROR_INVALID_HANDLE: the event has recorded no time");
  CHECK(outcome(d.event_record(event, stream)) == "success");
  CHECK(outcome(d.event_elapsed_time(&elapsed, event, event)) == "success");
  CHECK(elapsed == 0);
  CHECK(outcome(d.stream_destroy(stream)) == "success");
  CHECK(outcome(d.stream_synchronize(stream)) ==
        "CUDA_ERROR_INVALID_HANDLE: the handle is not a live one of this context");

  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CHECK(outcome(d.module_load_data_ex(&module, kernel_with("").c_str(), 0, nullptr, nullptr)) == "success");
  CHECK(outcome(d.module_get_function(&function, module, "j")) == "CUDA_ERROR_NOT_FOUND: the module has no kernel 'j'");
  CHECK(outcome(d.module_get_function(&function, module, "k")) == "success");
  CHECK(outcome(d.module_unload(module)) == "success");
  CHECK(error_of([&] { gpu.launch(function, {}, {0}); }) ==
        "launch failed: CUDA_ERROR_INVALID_HANDLE: the function is not a loaded one of this context");
}

TEST_CASE("a module for another architecture is refused, in the JIT's log too") {
  const TestGpu gpu({.architecture = "sm_80"});
  std::array<char, 20> log{};
  std::array keys{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size())};
  CUmodule module = nullptr;
  CHECK(outcome(gpu.driver.module_load_data_ex(&module, kernel_with("").c_str(), 2, keys.data(), values.data())) ==
        "CUDA_ERROR_INVALID_PTX: line 1: PTX for sm_90a can't run on sm_80");
  CHECK(std::string(log.data()) == "line 1: PTX for sm_");
  CHECK(std::bit_cast<size_t>(values[1]) == 19);
}

TEST_CASE("launch limits") {
  TestGpu gpu({.architecture = "sm_86"});
  const auto load = [&](const std::string& rest) {
    return gpu.load(".version 8.0 .target sm_80 .address_size 64 .entry k() " + rest);
  };
  const auto launch = [&](CUfunction function, const Shape& shape) {
    return error_of([&] { gpu.launch(function, shape, {}); });
  };
  const std::string refused = "launch failed: CUDA_ERROR_INVALID_VALUE: kernel 'k': ";
  CUfunction plain = load("{ .shared .u32 s[256]; st.shared.u32 [s], 0; }");
  CHECK(launch(plain, {.grid = {1, 65536, 1}}) ==
        refused + "the grid must be from (1, 1, 1) to (2147483647, 65535, 65535), found (1, 65536, 1)");
  CHECK(launch(plain, threads(0)) == refused + "the block must be from (1, 1, 1) to (1024, 1024, 64), found (0, 1, 1)");
  CHECK(launch(plain, {.block = {32, 33, 1}}) == refused + "a block may have 1024 threads, found 1056");
  CHECK(launch(load(".maxntid 8, 8 {}"), threads(64)) == "no error");
  CHECK(launch(load(".maxntid 8, 8 {}"), threads(65)) == refused + "a block may have 64 threads, found 65");
  CHECK(launch(load(".reqntid 8, 8 {}"), threads(64)) ==
        refused + ".reqntid requires the block (8, 8, 1), found (64, 1, 1)");

  CHECK(launch(plain, {.shared_bytes = 48128}) == "no error");
  CHECK(launch(plain, {.shared_bytes = 48129}) == refused +
                                                      "it may have 48128 bytes of dynamic shared memory, found "
                                                      "48129; more must be asked for with cuFuncSetAttribute");
  const auto ask = [&](int bytes) {
    return outcome(gpu.driver.func_set_attribute(plain, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes));
  };
  CHECK(
      ask(100353) ==
      "CUDA_ERROR_INVALID_VALUE: kernel 'k': on sm_86 it may have 100352 bytes of dynamic shared memory, found 100353");
  CHECK(ask(100352) == "success");
  CHECK(launch(plain, {.shared_bytes = 100352}) == "no error");
}

TEST_CASE("parameters may come packed in one buffer") {
  TestGpu gpu;
  CUfunction function = gpu.load(kernel_with("st.global.u32 [%out], 6;"));
  CUdeviceptr out = gpu.allocate(4);
  const auto launch = [&](size_t size) {
    std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &out, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, nullptr};
    return outcome(launch_kernel(function, threads(1), nullptr, nullptr, extra.data()));
  };
  CHECK(launch(4) == "CUDA_ERROR_INVALID_VALUE: kernel 'k': its parameters take 8 bytes, found 4");
  CHECK(launch(8) == "success");
  CHECK(gpu.download<int>(out, 1) == std::vector{6});
}

TEST_CASE("a launch with too few arguments is refused") {
  TestGpu gpu;
  CUfunction function = gpu.load(kernel_with("st.global.u32 [%out], 6;"));
  std::array<void*, 1> none{nullptr};
  CHECK(outcome(launch_kernel(function, threads(1), nullptr, none.data(), nullptr)) ==
        "CUDA_ERROR_INVALID_VALUE: kernel 'k': it has 1 parameter, found 0 arguments");
}

TEST_CASE("the lowest block's fault is reported on any number of threads, and it sticks") {
  for (const int thread_count : {1, 4}) {
    TestGpu gpu({.threads = thread_count});
    CUfunction function = gpu.load(kernel_with("setp.ge.u32 %p0, %ctaid.x, 777; @%p0 trap;"));
    const std::string fault =
        " failed: CUDA_ERROR_LAUNCH_FAILED: kernel 'k', line 2 (@%p0 trap), block (777, 0, 0), thread (0, 0, 0): the "
        "kernel trapped";
    CHECK(error_of([&] { gpu.launch(function, threads(128, 4000), {0}); }) == "launch" + fault);
    CHECK(error_of([&] { gpu.allocate(1); }) == "allocate" + fault);
  }
}

TEST_CASE("blocks that use atomics run in order") {
  TestGpu gpu({.threads = 4});
  const CUdeviceptr out = gpu.allocate(4 * 5000);
  const std::string body = "atom.add.u32 %r0, [next], 1; mad.wide.u32 %d0, %r0, 4, %out; st.u32 [%d0], %ctaid.x;";
  gpu.launch(gpu.load(kernel_with(body, ".global .u32 next;")), threads(1, 5000), {out});
  CHECK(gpu.download<uint32_t>(out, 5000) == tabulate(5000, [](uint32_t block) { return block; }));
}

}  // namespace
}  // namespace heddle::testing
