#include "passes/placement/strategies.h"

#include <algorithm>

#include "passes/common/statements.h"
#include "passes/placement/pieces.h"
#include "runtime/support/messages.h"

namespace heddle::placement {
namespace {

// `reads` has the box that each position reads.
Layout layout_for(const Dims& shape, const std::vector<ValueBox>& reads, const Distribution& work) {
  Distribution found{work.mesh, work.mesh->replicated()};
  const auto serves_all = [&] {
    for (int position = 0; position < work.mesh->size(); ++position) {
      if (!found.box(shape, position).contains(reads[position])) return false;
    }
    return true;
  };
  for (int axis = 0; axis < work.mesh->rank(); ++axis) {
    int& entry = found.layout[axis];
    entry = std::min(work.layout[axis], 0);
    while (entry >= 0 && (entry == std::ssize(shape) || !shape[entry].is_fixed() || !serves_all())) {
      entry = entry == std::ssize(shape) ? kReplicate : entry + 1;
    }
  }
  return found.layout;
}

std::vector<Layout> operand_layouts(const Node& node, const Distribution& work) {
  const Dims domain = domain_of(node);
  std::vector<std::vector<ValueBox>> reads(node.inputs.size());
  for (int position = 0; position < work.mesh->size(); ++position) {
    for (size_t i = 0; ValueBox& box : boxes_read(node, work.box(domain, position)))
      reads[i++].push_back(std::move(box));
  }
  std::vector<Layout> layouts;
  for (size_t i = 0; i < reads.size(); ++i) layouts.push_back(layout_for(node.inputs[i]->shape(), reads[i], work));
  return layouts;
}

// All that a statement's layouts depend on, its body aside.
Shape key_of(const Node& node, const Distribution& work) {
  Shape key;
  const auto add = [&](const auto& numbers) {
    key.push_back(std::ssize(numbers));
    key.insert(key.end(), numbers.begin(), numbers.end());
  };
  // The body's indices have the ranged extents that matter.
  const auto add_dims = [&](const Dims& dims) {
    key.push_back(std::ssize(dims));
    for (const Dim dim : dims) key.push_back(dim.as_int().value_or(-1));
  };
  add(work.mesh->shape);
  add(work.layout);
  add_dims(domain_of(node));
  for (const Value* input : node.inputs) add_dims(input->shape());
  return key;
}

Layout layout_of(const Node& shard, const Mesh& mesh) {
  Layout layout = mesh.replicated();
  for (int axis = 0; axis < mesh.rank(); ++axis) {
    if (mesh.shape[axis] > 1) layout[axis] = shard.as<Shard>()->layout[axis];
    if (layout[axis] < 0) continue;
    blamed_on(shard.origin.location, shard.origin.label + ": ", [&] {
      require_fixed(shard.inputs[0]->shape()[layout[axis]],
                    fmt::format("devices split axis {}, so its length", layout[axis]));
    });
  }
  return layout;
}

Strategy share_lines(const Node& sweep, const Mesh* mesh, Layout indices) {
  std::vector operands(sweep.inputs.size(), mesh->replicated());
  for (int axis = 0; axis < mesh->rank(); ++axis) {
    const std::vector<int> along = indices[axis] >= 0 ? axes_along(sweep, indices[axis]) : std::vector<int>();
    if (along.empty()) indices[axis] = kReplicate;
    for (size_t i = 0; i < along.size(); ++i) operands[i][axis] = along[i] < 0 ? kReplicate : along[i];
  }
  return {indices, {mesh, indices}, operands};
}

}  // namespace

Strategy Strategies::get(const Node& node, const Mesh* mesh, const Layout& indices) {
  if (node.as<Sweep>()) return share_lines(node, mesh, indices);
  const auto* statement = node.as<Statement>();
  if (!statement || indices == mesh->replicated()) {
    const Layout layout = node.as<Shard>() ? layout_of(node, *mesh) : mesh->replicated();
    return {mesh->replicated(), {mesh, layout}, std::vector(node.inputs.size(), layout)};
  }
  const Distribution work{mesh, indices};
  const auto [entry, is_new] = known_[statement->body].try_emplace(key_of(node, work));
  if (is_new) entry->second = operand_layouts(node, work);
  Strategy strategy{indices, work, entry->second};
  std::ranges::replace_if(strategy.result.layout, [&](int id) { return id >= node.outputs[0]->rank(); }, kPartial);
  return strategy;
}

}  // namespace heddle::placement
