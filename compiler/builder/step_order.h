// Finds the order in which statements that read each other in a cycle can be computed.
//
// Each statement needs an axis of steps along which no read looks ahead, given the selects around it. The reads that
// may stay at their own step must then form no cycle, and they put the statements in order within a step.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

struct StepOrder {
  struct Member {
    Node* node;
    int axis;
  };
  std::vector<Member> members;
  bool runs_backwards;
};

// If there is no such order, the InputError shows the cycle by the names of its values.
StepOrder order_steps(const std::vector<Node*>& cycle);

}  // namespace heddle
