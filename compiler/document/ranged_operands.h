// Operands that a `$` expression computes from ranged dims, as in Mul(x, "$1 / dim(x, 0)").
//
// Fixed numbers become a constant whose dtype the op's signature chooses. Ranged ones must become a value before the
// node is made, and this gives that value the dtype that the constant would have had.
#pragma once

#include <functional>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/expr/evaluate.h"

namespace heddle {

// Fills in the request's operands, and the rest of it must be there already. `operands` gives them, using its argument
// for those that are ranged. It is called again if there are such, and must give the same each time.
void set_operands(Builder& builder, Request& request,
                  const std::function<std::vector<Operand>(const RangedOperand&)>& operands);

}  // namespace heddle
