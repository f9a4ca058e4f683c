#include "passes/convolution/channels_last.h"

#include <algorithm>
#include <deque>

#include "compiler/builder/builder.h"
#include "passes/common/axes.h"
#include "passes/convolution/convolution.h"

namespace heddle {
namespace {

// Fewer fill no vector, and a convolution is then better off with its places last.
constexpr int64_t kFewestFilters = 8;

bool is_movable(const Value* value) { return value->producer && value->producer->as<Statement>() && !value->is_const; }

// The indices in the subscripts of some of a read's axes.
IndexSet indices_along(Term read, IndexSet axes) {
  IndexSet used = 0;
  for (int axis = 0; axis < std::ssize(read.operands()); ++axis) {
    if ((axes & only(axis)) != 0) used |= indices_in(read.operand(axis));
  }
  return used;
}

// For a sum of a read times a weight, which share no result axis but channels: the result axes of the weight alone.
IndexSet filters_of(const Node& node, Term read, IndexSet channels) {
  if (!is_sum_of_products(node)) return 0;
  const IndexSet results = only(node.outputs[0]->rank()) - 1, own = indices_in(read);
  for (const Term factor : node.as<Statement>()->body.operands()) {
    const IndexSet used = indices_in(factor) & results;
    if ((used & ~own) != 0 && (used & own & ~channels) == 0) return used & ~own;
  }
  return 0;
}

bool wants_channels_last(const Graph& graph, const Node& node, const Convolution& convolution) {
  const Dims& shape = node.outputs[0]->shape();
  if (extent_of(shape, convolution.filters).usual() < kFewestFilters) return false;
  // It does too little work to repay a transposition of its own.
  if (convolution.is_depthwise()) return is_movable(convolution.image);
  // The gradient of a weight has the same form, with an image for a window and the batch for channels.
  const int64_t taps = extent_of(node.as<Statement>()->reduced, convolution.taps >> shape.size()).usual();
  return graph.source_of(read_behind(convolution.weight))->is_const ||
         taps <= extent_of(shape, convolution.places).usual();
}

// Finds the channel axes of each value. The first finding for a value stands.
class ChannelFinder {
 public:
  explicit ChannelFinder(const Graph& graph) : graph_(graph), channels_(graph.value_limit()) {}

  std::vector<IndexSet> find(const std::vector<Node*>& nodes) && {
    for (const Node* node : nodes) {
      const auto convolution = as_convolution(graph_, *node);
      if (!convolution || !wants_channels_last(graph_, *node, *convolution)) continue;
      note(node->outputs[0], convolution->filters);
      note(convolution->image, convolution->channels);
    }
    for (; !pending_.empty(); pending_.pop_front()) {
      const Value* value = pending_.front();
      spread_to_inputs(*value->producer);
      std::vector<Use> uses = value->uses;
      std::ranges::sort(uses, {}, [](const Use& use) { return use.node->id; });
      for (const Use& use : uses) spread_to_result(*use.node, value);
    }
    return std::move(channels_);
  }

 private:
  // A value whose channels are last already is where an image ends, so nothing spreads from it.
  void note(const Value* value, IndexSet channels) {
    if (channels == 0 || channels_[value->id] != 0 || !is_movable(value)) return;
    channels_[value->id] = channels;
    if (!are_last(value->shape(), channels)) pending_.push_back(value);
  }

  void spread_to_inputs(const Node& node) {
    const IndexSet channels = channels_[node.outputs[0]->id], reduced = ~IndexSet{0} << node.outputs[0]->rank();
    for (const Term read : reads_of(node.as<Statement>()->body)) {
      const IndexSet allowed = channels | ((filters_of(node, read, channels) & channels) != 0 ? reduced : 0);
      IndexSet axes = 0;
      for (int axis = 0; axis < std::ssize(read.operands()); ++axis) {
        const IndexSet used = indices_in(read.operand(axis));
        if (used != 0 && (used & ~allowed) == 0) axes |= only(axis);
      }
      if ((indices_along(read, ~axes) & channels) == 0) note(node.inputs[read.id()], axes);
    }
  }

  void spread_to_result(const Node& node, const Value* input) {
    if (!node.as<Statement>() || channels_[node.outputs[0]->id] != 0) return;
    const IndexSet axes = channels_[input->id], results = only(node.outputs[0]->rank()) - 1;
    for (const Term read : reads_of(node.as<Statement>()->body)) {
      const IndexSet used = indices_along(read, axes);
      if (node.inputs[read.id()] != input || (used & indices_along(read, ~axes)) != 0) continue;
      note(node.outputs[0], (used & results) | ((used & ~results) != 0 ? filters_of(node, read, used) : 0));
    }
  }

  const Graph& graph_;
  std::vector<IndexSet> channels_;  // By value.
  std::deque<const Value*> pending_;
};

// A statement's new orders: of its result's axes, and of its reduced ones.
struct Move {
  Node* node;
  IndexSet channels, reduced_channels;
};

// Sums run in the order of memory too.
IndexSet reduced_channels_of(const Graph& graph, const Node& node, const std::vector<IndexSet>& channels) {
  const int rank = node.outputs[0]->rank();
  if (const auto convolution = as_convolution(graph, node); convolution && channels[node.outputs[0]->id] != 0) {
    return ~convolution->taps >> rank;
  }
  for (const Term read : reads_of(node.as<Statement>()->body)) {
    if (const IndexSet axes = channels[node.inputs[read.id()]->id]) return indices_along(read, axes) >> rank;
  }
  return 0;
}

void reorder(Graph& graph, const Move& move) {
  const Statement& statement = *move.node->as<Statement>();
  const ValueType type = move.node->outputs[0]->type;
  const std::vector<int> order = order_with_last(type.rank(), move.channels);
  const std::vector<int> steps = order_with_last(static_cast<int>(statement.reduced.size()), move.reduced_channels);
  Terms renamed(order.size() + steps.size());
  int id = 0;
  for (const int axis : order) renamed[axis] = index(id++, type.shape[axis]);
  for (const int axis : steps) renamed[type.rank() + axis] = index(id++, statement.reduced[axis]);

  Builder builder(graph, move.node->origin);
  const Value* moved = builder.statement(
      {type.dtype, pick(type.shape, order)},
      {substitute(body_of(*move.node), renamed), statement.reduction, pick(statement.reduced, steps)});
  replace_node(graph, move.node, builder.map(type, [&](const Terms& i) { return read(moved, pick(i, order)); }));
}

}  // namespace

void move_channels_last(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  const std::vector<IndexSet> channels = ChannelFinder(graph).find(nodes);
  if (std::ranges::count(channels, 0) == std::ssize(channels)) return;
  std::vector<Move> moves;
  for (Node* node : nodes) {
    const auto* statement = node->as<Statement>();
    if (!statement) continue;
    const Move move{node, channels[node->outputs[0]->id], reduced_channels_of(graph, *node, channels)};
    const bool stays =
        are_last(node->outputs[0]->shape(), move.channels) && are_last(statement->reduced, move.reduced_channels);
    if (!stays) moves.push_back(move);
  }
  for (const Move& move : moves) reorder(graph, move);
}

}  // namespace heddle
