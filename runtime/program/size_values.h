// A program's sizes in one step, and the values of its formulas. Once made, it allocates nothing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/program/program.h"

namespace heddle {

class SizeValues {
 public:
  // Each size starts at its lowest. The program must be sound, and outlive this.
  explicit SizeValues(const Program& program);

  const Program& program() const { return *program_; }
  int64_t size(size_t index) const { return sizes_[index]; }
  // The formulas follow when `update` is called.
  void set(size_t index, int64_t value);
  void update();
  // Takes the sizes of another, which must be up to date, and updates. From another program, they go by name.
  void take(const SizeValues& other);
  // It is never 0, and changes whenever the values do.
  uint64_t version() const { return version_; }

  int64_t operator[](Live live) const { return values_[live.formula]; }
  int64_t value_or(Live live, int64_t fixed) const { return live ? (*this)[live] : fixed; }
  bool holds(Live condition) const { return value_or(condition, 1) != 0; }
  // For something that the step is about to use. A value outside [0, capacity] means a flawed program, and is a
  // RunError.
  int64_t within(Live live, int64_t capacity) const {
    const int64_t value = value_or(live, capacity);
    if (value < 0 || value > capacity) fail_outside(value, capacity);
    return value;
  }
  int64_t bytes_of(const Slice& slice) const { return within(slice.live, slice.bytes); }
  // For a slice that the step may not use, whose formula may then give anything.
  int64_t clamped_bytes_of(const Slice& slice) const;
  // Sets a type to the port's live one, in the memory that it has.
  void find_type(const Port& port, TensorType& type) const;

  // The end of a message: ", where past is 3 and tokens is 5", or nothing for a formula of no sizes.
  std::string where_clause(Live live) const;

 private:
  [[noreturn]] static void fail_outside(int64_t value, int64_t capacity);

  const Program* program_;
  std::vector<int64_t> sizes_, values_;
  bool is_stale_ = true;
  uint64_t version_ = 0;
};

// The positions of the sizes that a formula depends on, in the order of their first use.
std::vector<size_t> sizes_in(const Program& program, Live live);

}  // namespace heddle
