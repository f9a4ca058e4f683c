// The order in which nodes run: phase by phase, and within a phase by ticks. Micro-batch m reaches the d-th stage on
// its way at tick m + d, so at each tick every stage has a micro-batch of its own, and gradients flow back between the
// forward passes of later ones. Otherwise nodes keep their order.
#pragma once

#include <vector>

#include "passes/placement/mesh.h"

namespace heddle::placement {

struct Timetable {
  static constexpr int kNoVisit = -1;

  std::vector<Node*> nodes;
  // By node. A visit is a stretch of one phase. Gradients visit the phases again, in reverse.
  std::vector<int> visits;
  int visit_count = 0;
};

// `micro_batches` has each node's, by id, or a negative number.
Timetable make_timetable(const Graph& graph, const std::vector<int>& micro_batches, ScopeTable& scopes);

}  // namespace heddle::placement
