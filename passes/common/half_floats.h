// What passes need to know about f16 and bf16. Kernels compute in f32, so a term never has one of those dtypes: it
// widens what it reads, and rounds by casting down and up again.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace heddle {

class Builder;

// F16 or BF16, if every value of an f32 term is one, or of both operands of a product.
std::optional<DType> half_dtype_of(Term term);
std::optional<DType> half_dtype_of(Term a, Term b);

// Whether an f32 term widens a float of up to 8 bits that both half floats hold exactly, or is zero padding around one.
bool is_small_float(Term term);

// The term, cast to the dtype unless it holds only such half floats already.
Term rounded_to(Term term, DType dtype);
// The operand, rounded to a half float. One that is a Read then reads a rounded copy.
Term narrowed(Builder& builder, Term operand, DType dtype);

// Whether a half float may skip its rounding. Handing on the f32 is both faster and more accurate, but only while
// nothing can tell the extra digits from the rounded value:
//
//   a = x + y    stays f32: its only reader is arithmetic in the same dtype
//   b = a * z    is rounded: it has two readers
//   m = max(b)   is rounded: a comparison reads it
//   c = b == m
//
// So the value must be no output and have one reader, a statement that gives the same dtype and neither compares floats
// nor takes a whole part. That reader may see it unrounded if the two share a kernel.
bool may_stay_wide(const Value* value);

}  // namespace heddle
