// A statement run over a box of its indices: what it reads, and the statement that does that much. Sharding and
// micro-batches both rest on this, and so work on any op, whatever its subscripts.
#pragma once

#include <span>
#include <vector>

#include "compiler/builder/builder.h"
#include "passes/placement/value_box.h"

namespace heddle::placement {

// For each input, a box that holds all that is read of it.
std::vector<ValueBox> boxes_read(const Node& statement, const ValueBox& domain);

// Whether running it on terms of its operands gives terms of its result.
bool is_linear(const Node& statement);

// A value that holds a box of another. It may be wider than a half float that it stands for.
struct Piece {
  Value* value = nullptr;
  Shape start;
};

// Each operand holds the box that is read of it.
Value* add_piece(Builder& builder, const Node& statement, const ValueBox& domain, std::span<const Piece> operands,
                 DType dtype);

// The axis of a sweep's operand that is cut along with this one of its result, so that whole lines stay together. It
// is negative for an operand that all pieces share. There are none if the axis can't be cut.
std::vector<int> axes_along(const Node& sweep, int axis);
// The sweep of the lines that give a piece of this shape.
Value* add_lines(Builder& builder, const Node& sweep, const Dims& shape, const Values& operands);

// An element, or a zero that no sum would notice if the subscripts are out of range.
Term read_or_zero(const Value* value, const Terms& subscripts);
// A box of a value, which may reach beyond it.
Value* window(Builder& builder, Value* value, const ValueBox& box, DType dtype);

}  // namespace heddle::placement
