// Drives an emulator through the driver's table, as the runtime does.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "runtime/emulator/emulator.h"

namespace heddle::testing {

struct Shape {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{32, 1, 1};
  unsigned shared_bytes = 0;
};

inline Shape threads(unsigned count, unsigned blocks = 1) { return {.grid = {blocks, 1, 1}, .block = {count, 1, 1}}; }

// Each call throws the RunError that `check` makes.
class TestGpu {
 public:
  explicit TestGpu(const EmulatorOptions& options = {});
  ~TestGpu();

  CUfunction load(const std::string& ptx, const std::string& entry = "k");
  // Each argument is passed from the low bytes of a word.
  void launch(CUfunction function, const Shape& shape, std::vector<uint64_t> arguments);

  CUdeviceptr allocate(size_t bytes);
  template <class T>
  CUdeviceptr upload(const std::vector<T>& values) {
    const CUdeviceptr address = allocate(values.size() * sizeof(T));
    check(driver, driver.memcpy_htod(address, values.data(), values.size() * sizeof(T)), "upload");
    return address;
  }
  template <class T>
  std::vector<T> download(CUdeviceptr address, size_t count) {
    std::vector<T> values(count);
    check(driver, driver.memcpy_dtoh(values.data(), address, count * sizeof(T)), "download");
    return values;
  }

  Emulator emulator;
  const Driver& driver = Emulator::driver();
};

// A module whose kernel `k` has this body, which starts on line 2. It may use %p0-7, %h0-7, %r0-31 and %d0-15, of 1,
// 16, 32 and 64 bits. %out is the kernel's parameter, %t is %tid.x, and %mine is the address of word %t of %out.
std::string kernel_with(const std::string& body, const std::string& declarations = "",
                        const std::string& target = "sm_90a");

// Runs the body with an output of one word for each thread of a block, and returns what each thread left in %r0.
std::vector<uint32_t> run_body(const std::string& body, const Shape& shape = {}, const std::string& declarations = "");
// f(0) to f(count - 1).
std::vector<uint32_t> tabulate(unsigned count, const std::function<uint32_t(uint32_t)>& f);

// The message of the Error that the action throws, or "no error".
std::string error_of(const std::function<void()>& action);
std::string fault_of(const std::string& body, const Shape& shape = {}, const std::string& declarations = "");

// The text of testdata/ptx/NAME.
std::string read_ptx(const std::string& name);

}  // namespace heddle::testing
