// Finds the ranged types that a function of fixed types stands for, as a plugin's callbacks are.
//
// The function is asked at every size that the node's requirements allow. Each dim of its answers must then be a
// number, or a multiple of some of an operand's dims plus a number, so the result is proved and not guessed:
//
//   x: [n,m]    [1,2] -> [3]   [1,3] -> [4]   [2,2] -> [5]   ...   gives [n*m+1]
//
// The sizes that it refuses become requirements, if they lie at the ends of their ranges.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/ops/custom/op_spec.h"

namespace heddle {

struct TypeAnswer {
  std::vector<PartialType> types;  // They are fixed.
  std::optional<std::string> refusal;
};

// `ask` takes the shapes of the inputs of the node's definition. If no ranged types agree with its answers, or there
// are too many sizes to try, the NotStaticError says which sizes to fix.
std::vector<PartialType> survey_types(Expansion& node, const std::function<TypeAnswer(const std::vector<Shape>&)>& ask);

}  // namespace heddle
