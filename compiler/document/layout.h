// A name in a graph file stands for a tensor, for a list of them, which is ONNX's sequence, or for nothing, which is
// ONNX's empty optional. A typed graph has only tensors. The *layout* of some names is which of those three each one
// is, and how long its list. It is what must be remembered to take their tensors apart and put them back:
//
//   [x, [a, b], absent]   is the tensors x, a, b   in the layout [tensor, [tensor, tensor], absent]
//
// Any Data serves as a layout. Its Values are not looked at, and may be null.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "compiler/builder/builder.h"
#include "compiler/builder/signature.h"
#include "compiler/expr/evaluate.h"

namespace heddle {

// The datum with each value in it replaced, at any depth of lists.
Datum map_values(const Datum& datum, const std::function<Value*(Value*)>& change);
// Whether it is one of those three, and not something else that a name may be in a body, such as a number.
bool has_only_tensors(const Datum& datum);
// Gives the name to those of its values that `is_own` chooses. An item of a list gets its position too: "pieces.0".
void name_values(const Datum& datum, std::string_view name, const std::function<bool(const Value*)>& is_own);

Data layout_of(std::span<const Operand> operands);
// The operands' tensors in order, with a constant added for each that was written as numbers.
Values input_values(Builder& builder, const BoundRequest& bound);

inline Data as_data(const Values& values) { return {values.begin(), values.end()}; }
Values flattened(const Data& data);
// Undoes `flattened`. Values that the layout has no place for follow as tensors.
Data laid_out(const Values& values, const Data& layout);
// Throws an InputError unless each is one tensor. `what` is "a scan output".
Values only_tensors(const Data& data, std::string_view what);

bool is_laid_out_alike(const Datum& a, const Datum& b);
std::string layout_text(const Datum& datum);  // "a sequence of 2 tensors".

}  // namespace heddle
