#include "passes/placement/mesh.h"

#include <algorithm>

#include "compiler/ir/external.h"
#include "runtime/support/arithmetic.h"

namespace heddle::placement {

int64_t Mesh::coordinate(int position, int axis) const { return position / strides_of(shape)[axis] % shape[axis]; }

std::vector<int> Mesh::line(int position, int axis) const {
  const int64_t stride = strides_of(shape)[axis], first = position - coordinate(position, axis) * stride;
  std::vector<int> positions;
  for (int64_t step = 0; step < shape[axis]; ++step) positions.push_back(static_cast<int>(first + step * stride));
  return positions;
}

ValueBox Distribution::box(const Dims& shape, int position) const {
  ValueBox box = ValueBox::whole(shape);
  for (int axis = 0; axis < mesh->rank(); ++axis) {
    if (layout[axis] < 0) continue;
    const int64_t length = box.shape[layout[axis]].fixed();
    const int64_t full = ceil_div(length, mesh->shape[axis]);
    const int64_t skipped = std::min(length, full * mesh->coordinate(position, axis));
    box.start[layout[axis]] += skipped;
    box.shape[layout[axis]] = std::min(full, length - skipped);
  }
  return box;
}

bool Distribution::is_partial() const { return std::ranges::count(layout, kPartial) > 0; }

Distribution Distribution::summed() const {
  Distribution whole = *this;
  std::ranges::replace(whole.layout, kPartial, kReplicate);
  return whole;
}

const Mesh* ScopeTable::mesh_of(const Node& node) {
  const ScopeSettings& scope = settings(node);
  const int32_t first = scope.devices ? scope.devices->front() : 0;
  const auto* call = node.as<ExternalCall>();
  if (call && call->external->side_effect && !call->external->kernel) {
    return host_effects_ = host_effects_ ? host_effects_ : only(first);
  }
  if (!scope.devices || scope.devices->size() == 1 || node.has_side_effect()) return only(first);
  return share({*scope.devices, scope.mesh.value_or(Shape{std::ssize(*scope.devices)})});
}

const Mesh* ScopeTable::share(const Mesh& mesh) {
  const auto found = std::ranges::find(meshes_, mesh);
  return found != meshes_.end() ? &*found : &meshes_.emplace_back(mesh);
}

}  // namespace heddle::placement
