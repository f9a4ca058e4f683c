// The one kind of sweep that is left when a graph has been lowered to kernels.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

// A Reinterpret to or from a dtype whose elements share bytes. Its output is its input's memory, or else a plain copy.
inline bool is_relabelling(const Node& node) {
  const auto* sweep = node.as<Sweep>();
  return sweep && sweep->kind == Sweep::Kind::Reinterpret &&
         (shares_bytes(node.inputs[0]->dtype()) || shares_bytes(node.outputs[0]->dtype()));
}

}  // namespace heddle
