// One element of any dtype.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "runtime/tensor/dtype.h"

namespace heddle {

// Conversions are those of every device: floats round as in half.h; integers wrap; a float becomes an integer by
// truncating and saturating, NaN giving 0; anything but zero is true.
class Scalar {
 public:
  Scalar() = default;
  static Scalar from_int(int64_t value, DType dtype = DType::I64);
  static Scalar from_float(double value, DType dtype = DType::F64);
  static Scalar from_bool(bool value) { return {DType::Bool, value ? 1U : 0U}; }
  static Scalar lowest(DType dtype);   // -inf for a float that has it.
  static Scalar highest(DType dtype);  // +inf for a float that has it.
  // An element of the array that starts at the address.
  static Scalar load(DType dtype, const std::byte* array, int64_t offset = 0);

  void store(std::byte* array, int64_t offset = 0) const;
  Scalar to(DType dtype) const;

  DType dtype() const { return dtype_; }
  // A u64 keeps its bits.
  int64_t as_int() const { return static_cast<int64_t>(is_float(dtype_) ? to(DType::I64).bits_ : bits_); }
  double as_float() const;
  bool as_bool() const { return is_float(dtype_) ? std::bit_cast<double>(bits_) != 0 : bits_ != 0; }
  // An integer extended to 64 bits, or a float as a double.
  uint64_t bits() const { return bits_; }

  // Compares bits: +0 differs from -0, and a NaN equals itself.
  bool operator==(const Scalar&) const = default;

 private:
  Scalar(DType dtype, uint64_t bits) : dtype_(dtype), bits_(bits) {}

  DType dtype_ = DType::I64;
  uint64_t bits_ = 0;
};

// The shortest text that reads back as the same value: "true", "3", "0.1", "2.0", "nan".
std::string to_string(Scalar scalar);

}  // namespace heddle
