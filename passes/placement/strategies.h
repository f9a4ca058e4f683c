// The ways in which the devices of a mesh can share a node's work.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "passes/placement/mesh.h"

namespace heddle::placement {

struct Strategy {
  // For each axis of the mesh: the statement's index that it splits, kReplicate if each device does it all, or kPartial
  // if each works on its own term of a sum.
  Layout indices;
  Distribution result;  // Of every output. It is partial where a reduced index is split.
  std::vector<Layout> operands;

  Distribution operand(size_t position) const { return {result.mesh, operands[position]}; }
};

// A model's layers repeat, so this remembers what it has worked out.
class Strategies {
 public:
  // An operand is split where every device reads only its own piece, and else replicated. Statements and the lines
  // of sweeps can be shared: any other node runs whole, and a Shard does as it says. One that splits a ranged axis is
  // an InputError.
  Strategy get(const Node& node, const Mesh* mesh, const Layout& indices);

 private:
  std::unordered_map<Term, std::map<Shape, std::vector<Layout>>> known_;
};

}  // namespace heddle::placement
