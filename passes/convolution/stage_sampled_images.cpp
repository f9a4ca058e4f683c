#include "passes/convolution/stage_sampled_images.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/builder.h"
#include "passes/common/axes.h"
#include "passes/common/statements.h"
#include "passes/convolution/convolution.h"

namespace heddle {
namespace {

constexpr int64_t kLanes = 8;
// Vectors along the channels may have to scatter their stores, which costs what one gather does.
constexpr int64_t kFewestReads = 2;

bool comes_from_data(Term subscript) { return subscript.has(TermKind::Read); }

// Whether an axis of a read is subscripted by an index alone, and an aligned vector of that index has one place along
// the other axes. So the channels may come in groups, each with places of its own.
bool is_channel_axis(Term read, int axis) {
  const Term channel = read.operand(axis);
  if (channel.kind() != TermKind::Index || channel.extent().as_int().value_or(0) < kLanes) return false;
  constexpr int kLaneId = 2 * kMaxRank;
  Terms aligned(channel.id() + 1);
  aligned.back() = index(channel.id(), floor_div(channel.extent(), kLanes)) * kLanes + index(kLaneId, kLanes);
  return std::ranges::count_if(
             read.operands(), [&](Term subscript) { return uses_index(substitute(subscript, aligned), kLaneId); }) == 1;
}

// The axis of an image that the map would rather have last, if the copy would repay its cost.
std::optional<int> channel_axis(const Node& node, Term body, const Value* image) {
  Terms reads = reads_of(body);
  std::erase_if(reads, [&](Term read) { return !is_read_of(read, image); });
  if (std::ssize(reads) < kFewestReads ||
      std::ssize(reads) * node.outputs[0]->type.size().usual() < image->type.size().usual()) {
    return std::nullopt;
  }
  const auto is_gather = [](Term read) { return !read.operands().empty() && comes_from_data(read.operands().back()); };
  if (!std::ranges::all_of(reads, is_gather)) return std::nullopt;
  for (int axis = image->rank() - 2; axis >= 0; --axis) {
    const auto shares_channel = [&](Term read) { return read.operand(axis) == reads[0].operand(axis); };
    if (!std::ranges::all_of(reads, shares_channel)) continue;
    if (std::ranges::all_of(reads, [&](Term read) { return is_channel_axis(read, axis); })) return axis;
  }
  return std::nullopt;
}

Term read_from_copy(Builder& builder, Term body, const Value* image, int channels) {
  const std::vector<int> order = order_with_last(image->rank(), only(channels));
  Terms at(order.size());
  for (int id = 0; const int axis : order) at[axis] = index(id++, image->shape()[axis]);
  const Value* copy =
      builder.statement({image->dtype(), pick(image->shape(), order)}, {.body = read(image, at), .is_staged = true});
  return transform(
      body, [&](Term term) { return is_read_of(term, image) ? read(copy, pick(subscripts_of(term), order)) : term; });
}

}  // namespace

void stage_sampled_images(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (!as_map(node) || node->outputs[0]->is_const) continue;
    Builder builder(graph, node->origin);
    const Term given = body_of(*node);
    Term body = given;
    for (const Value* image : node->inputs) {
      if (const auto axis = channel_axis(*node, body, image)) body = read_from_copy(builder, body, image, *axis);
    }
    if (body != given) replace_body(graph, node, body);
  }
}

}  // namespace heddle
