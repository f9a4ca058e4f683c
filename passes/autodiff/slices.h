// A loop that reads one slice of a tensor in each iteration, as Scan does, would add a gradient of the whole tensor's
// size in each. So such slices become inputs of the body, whose gradients are stacked, and spread over the tensor once.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle::autodiff {

struct LoopSlice {
  ValueType type;
  Term read;  // Of a value outside the loop. Index 0 is the iteration, and the slice's own follow.
};

// `body` is a flat copy of the loop's region. It gets one more input for each slice of a wanted input.
std::vector<LoopSlice> lift_slices(Graph& body, const Node& loop, Dim trips, const std::vector<bool>& wanted);

}  // namespace heddle::autodiff
