// Finds the bytes behind an operand of an integer product. The operand may be written out in the product, or come
// through maps that subtract a zero point, move elements, or add zeros around them.
#pragma once

#include <optional>

#include "compiler/builder/builder.h"

namespace heddle {

// The operand is `select(condition, i32(byte) - zero, 0)`.
struct ByteOperand {
  Term condition;
  Term byte;  // A Read of a u8 or an i8.
  Term zero;  // An i32, which uses none of the condition's indices.

  // The operand plus its zero point. So where the operand is padded with zeros, this is padded with the zero point.
  Term uncentred() const { return select(condition, cast(byte, DType::I32), zero); }
};

// Where a map stored centred values in a new order or with padding, this adds one that stores the bytes so.
std::optional<ByteOperand> as_byte_operand(Builder& builder, Term operand);

// The same operand with bytes of the other sign: they and their zero point move by 128. It lists the copy that
// it makes of them.
ByteOperand with_other_sign(Builder& builder, const ByteOperand& operand, Values& copies);
// What a byte gains in such a copy, if the node makes one.
std::optional<int> sign_shift_of(const Node& node);
// If the value is such a copy of another that a statement makes, the other's readers take their bytes from the copy.
// The kernel that makes both then stores only one.
void share_flipped_bytes(Graph& graph, const Value* flipped);

}  // namespace heddle
