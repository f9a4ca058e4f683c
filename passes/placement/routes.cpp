#include "passes/placement/routes.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace heddle::placement {
namespace {

// What a ring sends when one axis of the mesh changes.
Cost cost_of_change(const ValueType& type, const Mesh& mesh, const Layout& from, const Layout& to) {
  const auto axis = std::ranges::mismatch(from, to).in1 - from.begin();
  if (from[axis] == kReplicate || to[axis] == kPartial) return {.waste = 1};
  const auto devices = static_cast<double>(mesh.shape[axis]);
  const DType dtype = std::ranges::count(from, kPartial) > 0 ? widened(type.dtype) : type.dtype;
  double bytes = static_cast<double>(type.size().usual()) * bits_of(dtype) / 8 * (devices - 1);
  for (int other = 0; other < mesh.rank(); ++other) {
    if (other != axis && from[other] < 0) bytes *= static_cast<double>(mesh.shape[other]);
  }
  if (from[axis] == kPartial) return {to[axis] == kReplicate ? 2 * bytes : bytes};
  return {to[axis] == kReplicate ? bytes : bytes / devices};
}

Cost cost_on_mesh(const ValueType& type, const Distribution& from, const Layout& to) {
  Cost cost;
  Layout last = from.layout;
  for (Layout& next : layouts_between(from.layout, to)) {
    cost += cost_of_change(type, *from.mesh, last, next);
    last = std::move(next);
  }
  return cost;
}

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  bytes += other.bytes;
  waste += other.waste;
  return *this;
}

std::vector<Layout> layouts_between(Layout from, const Layout& to) {
  std::vector<Layout> layouts;
  const auto change = [&](size_t axis, int entry) {
    from[axis] = entry;
    layouts.push_back(from);
  };
  // The pieces of a piece can't stay while the piece changes.
  for (size_t later = from.size(); later-- > 0;) {
    for (size_t axis = 0; axis < later && from[later] >= 0; ++axis) {
      if (from[axis] != to[axis] && (from[axis] == from[later] || to[axis] == from[later])) change(later, kReplicate);
    }
  }
  // Slices come first where nothing is in their way, so that the collectives move less.
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const bool is_alone = std::ranges::count(from, to[axis]) == 0 && std::ranges::count(to, to[axis]) == 1;
    if (from[axis] == kReplicate && to[axis] >= 0 && is_alone) change(axis, to[axis]);
  }
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != to[axis]) change(axis, to[axis]);
  }
  return layouts;
}

std::vector<Delivery> deliveries(const Dims& shape, const Distribution& from, const Distribution& to) {
  struct Source {
    ValueBox box;
    std::vector<int> holders;
  };
  std::map<Shape, Source> sources;  // By start.
  for (int position = 0; position < from.mesh->size(); ++position) {
    const ValueBox box = from.box(shape, position);
    if (!box.is_empty()) sources.try_emplace(box.start, Source{box}).first->second.holders.push_back(position);
  }
  std::vector<Delivery> all;
  for (int receiver = 0; receiver < to.mesh->size(); ++receiver) {
    const ValueBox wanted = to.box(shape, receiver);
    const auto is_itself = [&](int holder) { return from.mesh->devices[holder] == to.mesh->devices[receiver]; };
    for (const auto& [start, source] : sources) {
      const ValueBox box = intersection(wanted, source.box);
      if (box.is_empty()) continue;
      const auto own = std::ranges::find_if(source.holders, is_itself);
      all.push_back(
          {own != source.holders.end() ? *own : source.holders[receiver % source.holders.size()], receiver, box});
    }
  }
  return all;
}

Cost cost_of_move(const ValueType& type, const Distribution& from, const Distribution& to) {
  if (from.mesh == to.mesh) return cost_on_mesh(type, from, to.layout);
  Cost cost = cost_on_mesh(type, from, from.summed().layout);
  for (const auto& [sender, receiver, box] : deliveries(type.shape, from.summed(), to.summed())) {
    if (from.mesh->devices[sender] == to.mesh->devices[receiver]) continue;
    cost.bytes += static_cast<double>(element_count(box.shape).usual()) * bits_of(type.dtype) / 8;
  }
  return cost;
}

size_t cheapest_source(const ValueType& type, std::span<const Distribution> sources, const Distribution& to) {
  const auto cost = [&](const Distribution& from) { return cost_of_move(type, from, to); };
  return std::ranges::min_element(sources, {}, cost) - sources.begin();
}

void sort_fullest_first(std::vector<Distribution>& distributions) {
  std::ranges::sort(distributions, {}, [](const Distribution& each) {
    return std::tuple(each.mesh->rank() - std::ranges::count(each.layout, kReplicate), each.mesh->devices,
                      each.mesh->shape, each.layout);
  });
}

}  // namespace heddle::placement
