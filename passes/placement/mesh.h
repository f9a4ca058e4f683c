// Devices as a grid, and how a tensor lies on one.
#pragma once

#include <deque>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/scopes.h"
#include "passes/placement/value_box.h"

namespace heddle::placement {

inline constexpr int kReplicate = Shard::kReplicate, kPartial = Shard::kPartial;

// As Shard::layout. Along an axis of one device it is always kReplicate.
using Layout = std::vector<int>;

struct Mesh {
  std::vector<int32_t> devices;  // Row-major and ascending. A position is an index into them.
  Shape shape;

  int size() const { return static_cast<int>(devices.size()); }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t coordinate(int position, int axis) const;
  // The positions that differ from this one on that axis alone, in order.
  std::vector<int> line(int position, int axis) const;
  Layout replicated() const { return Layout(shape.size(), kReplicate); }
  bool operator==(const Mesh&) const = default;
};

struct Distribution {
  const Mesh* mesh = nullptr;
  Layout layout;

  // A position's piece. Each axis of the mesh in turn cuts what the earlier ones left into pieces of ceildiv(length,
  // devices), so the last may be short or empty. The axes that are cut must be fixed.
  ValueBox box(const Dims& shape, int position) const;
  bool is_partial() const;
  Distribution summed() const;  // With kReplicate for each kPartial.
  bool operator==(const Distribution&) const = default;
};

// The settings of a graph's scopes. Equal meshes are one object, so they compare by address.
class ScopeTable {
 public:
  explicit ScopeTable(const Scopes& scopes) : scopes_(scopes) {}

  const ScopeSettings& settings(const Node& node) { return scopes_.of(node.origin.scope); }
  // A side effect happens once, so it has only the first of its scope's devices. Those that the host runs all share the
  // device of the first that is asked about, to keep their order.
  const Mesh* mesh_of(const Node& node);
  const Mesh* only(int32_t device) { return share({{device}, {1}}); }

 private:
  const Mesh* share(const Mesh& mesh);

  ResolvedScopes scopes_;
  std::deque<Mesh> meshes_;
  const Mesh* host_effects_ = nullptr;
};

}  // namespace heddle::placement
