// The dtypes whose elements share bytes, in terms of integer arithmetic. An element's *code* is its bits, as an i32.
#pragma once

#include "compiler/builder/idioms.h"

namespace heddle {

// The number that a code stands for, in the widened dtype.
Term value_of_code(Term code, DType dtype);
// The code of any number, which is converted as Scalar::to does.
Term code_of_value(Term value, DType dtype);

// Where the codes of a tensor lie in its bytes. The bytes keep as many leading axes as they can, so `u4[8,64]` is
// `u8[8,32]`, but `u4[3,5]` is `u8[8]`.
class PackedLayout {
 public:
  explicit PackedLayout(const ValueType& type);

  ValueType bytes_type() const;
  Term code_at(const Value* bytes, const Terms& subscripts) const;
  // One element of the bytes. The bits past the last code are 0.
  Term byte_at(const Element& codes, const Terms& subscripts) const;

 private:
  Dim row_bits() const { return element_count(row_) * bits_; }

  int bits_;
  int unit_;            // The most bits that divide both a code and a byte.
  Dims leading_, row_;  // The tensor's axes. Each row starts a byte.
};

}  // namespace heddle
