// Follows a NaN or an infinity back through the values of one step, to where it began.
//
// Only values that lead to the bad one are looked at, and a NaN is followed before an infinity. So a mask's -inf is
// passed over wherever it does no harm.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/tensor/finite.h"

namespace heddle::cli {

struct Culprit {
  const Value* value;  // A node's result, a constant, an input or a variable.
  NonFinite element;
  // If the node made it from an infinity that no arithmetic gave, as a softmax does of a row that is wholly masked.
  const Value* mask = nullptr;
};

// `tensors` has the graph's outputs, by name, and every value with a name should be one. This gives nothing if the
// value with that name is finite.
std::optional<Culprit> find_culprit(const Graph& graph, const std::vector<NamedTensor>& tensors,
                                    const std::string& name);

}  // namespace heddle::cli
