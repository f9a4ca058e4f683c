// How a tensor gets from one distribution to another, and what that costs.
#pragma once

#include <span>
#include <vector>

#include "passes/placement/mesh.h"

namespace heddle::placement {

struct Cost {
  double bytes = 0;  // Sent by all devices together, at the usual sizes.
  int waste = 0;     // Of equal traffic, the way with the least work that is thrown away wins.

  Cost& operator+=(const Cost& other);
  auto operator<=>(const Cost&) const = default;
};

// The layouts on the way between two on one mesh, the last included. Each differs from the one before on one axis of
// the mesh, and no later axis splits what that one splits before or after. So each change is one collective along that
// axis, or is local.
std::vector<Layout> layouts_between(Layout from, const Layout& to);

// A box that one device gives another. Both are positions, each in its own mesh.
struct Delivery {
  int sender, receiver;
  ValueBox box;
};

// For different meshes, where neither side is partial. Each receiver's boxes are in row-major order.
std::vector<Delivery> deliveries(const Dims& shape, const Distribution& from, const Distribution& to);

Cost cost_of_move(const ValueType& type, const Distribution& from, const Distribution& to);
// The position of the first of the sources from which the move is cheapest.
size_t cheapest_source(const ValueType& type, std::span<const Distribution> sources, const Distribution& to);
// Puts first those that the others can be cut from.
void sort_fullest_first(std::vector<Distribution>& distributions);

}  // namespace heddle::placement
