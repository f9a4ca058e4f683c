// Programs with sizes, made without the compiler.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/program/program.h"

namespace heddle::testing {

// Builds a program of f32 values. Kernel 0 is that of example_program, and kernel 1 is `place`.
class Draft {
 public:
  explicit Draft(const std::string& target);

  Live size(const std::string& name, int64_t low, int64_t high, bool is_measured = false);
  Live number(int64_t value) { return add({.value = value}); }
  Live apply(SizeFormula::Op op, Live a, Live b) { return add({op, {a.formula, b.formula}}); }
  Live sum(Live a, Live b);
  Live product(Live a, Live b);

  // A dim is a size, a number, or a sum or product of those. These give the port's slice.
  Slice input(const std::string& name, const std::vector<Live>& dims, DType dtype = DType::F32);
  Slice output(const std::string& name, const std::vector<Live>& dims);
  Slice temporary(Live count);

  // Appends a launch that takes `rows` rows of `width` elements, and writes each at `start` in a row of `pitch`.
  Launch& place(Slice from, Slice to, Live rows, Live width, Live start, Live pitch);
  Launch& copy_by_kernel(Slice from, Slice to, Live count) {
    return place(from, to, number(1), count, number(0), count);
  }

  Program program;

 private:
  struct Facts {
    int64_t low, high;
    std::string text;
  };

  Live add(const SizeFormula& formula, const Facts& facts = {});
  Slice add_port(std::vector<Port>& ports, Storage storage, Port port, const std::vector<Live>& dims);

  std::vector<Facts> facts_;  // For each formula.
};

// y[n] = x[n], through a temporary, for n in 0..100.
Draft passing_on(const std::string& target);

// present[batch, past+tokens] = the concatenation of cache[batch, past] and x[batch, tokens], for batch in 1..3, past
// in 0..`most` and tokens in 1..4. The output `echo` is x.
Draft decoder(const std::string& target, int64_t most, bool grows_in_place);

// With a GPU too, if the machine has one.
void for_each_device(const std::function<void(const std::string& target, const Device&)>& test);

// f32 values that count up from `first`.
Tensor counting(const Shape& shape, double first = 1);

}  // namespace heddle::testing
