#include "passes/placement/micro_batches.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "compiler/builder/idioms.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/terms/sizes.h"
#include "passes/common/statements.h"
#include "passes/placement/pieces.h"
#include "runtime/support/text.h"

namespace heddle::placement {
namespace {

constexpr int kWhole = -1;

// Unrolls the nodes that have one count of micro-batches, so that slices pass between their scopes.
class Unroller {
 public:
  Unroller(Graph& graph, ScopeTable& scopes, int count) : graph_(graph), scopes_(scopes), count_(count) {}

  void run(std::vector<int>& micro_batches) {
    if (!find_batch()) return;
    follow_batch();
    slice_for_readers();
    for (Node* node : nodes_) {
      if (indices_[node->id] != kWhole) unroll(*node, micro_batches);
    }
    // Only now, so that sliced readers have found the slices.
    for (const auto& [old, whole] : wholes_) graph_.replace_uses(old, whole);
    remove_dead_nodes(graph_);
  }

 private:
  bool is_inside(const Node* node) const { return node && scopes_.settings(*node).micro_batches == count_; }
  bool is_sliced(const Value* value) const { return is_inside(value->producer) && axes_[value->id] != kWhole; }

  template <class... Args>
  [[noreturn]] void refuse(const Node& node, fmt::format_string<Args...> reason, Args&&... args) const {
    fail_input(node.origin.location, "{}: the scope {} can't run in {} micro-batches: {}", node.origin.label,
               quote(node.origin.scope), count_, fmt::format(reason, std::forward<Args>(args)...));
  }

  // Gives axis 0 to the values that bring the batch in.
  bool find_batch() {
    const int none = static_cast<int>(graph_.arguments().size());
    std::vector<int> sources(graph_.value_limit(), none);  // The first input that each value depends on.
    for (const Value* input : graph_.arguments()) sources[input->id] = input->rank() > 0 ? input->position : none;
    std::vector<Use> entries;
    for (Node* node : nodes_) {
      for (int i = 0; i < std::ssize(node->inputs); ++i) {
        const Value* input = node->inputs[i];
        for (const Value* output : node->outputs)
          sources[output->id] = std::min(sources[output->id], sources[input->id]);
        if (is_inside(node) && !is_inside(input->producer) && input->rank() > 0 && sources[input->id] != none) {
          entries.push_back({node, i});
        }
      }
    }
    if (entries.empty()) return false;
    const auto value_of = [](Use use) { return use.node->inputs[use.position]; };
    const Use first = std::ranges::min(entries, {}, [&](Use use) { return sources[value_of(use)->id]; });
    const Dim rows = value_of(first)->shape()[0];
    const std::string input = quote(graph_.arguments()[sources[value_of(first)->id]]->name);
    if (!rows.is_fixed()) {
      refuse(*first.node, "its batch, from the input {}, must be fixed, and is {}{}", input, rows,
             how_to_fix(sizes_in(rows)));
    }
    batch_ = rows.fixed();
    if (batch_ < count_) refuse(*first.node, "its batch, from the input {}, has only {}", input, plural(batch_, "row"));
    for (const Use entry : entries) {
      const Value* value = value_of(entry);
      if (sources[value->id] == sources[value_of(first)->id] && value->shape()[0] == batch_) axes_[value->id] = 0;
    }
    return true;
  }

  // An axis may hold the batch merged with another, if the slices still begin at whole positions.
  bool can_slice(Dim extent) const {
    return extent.is_fixed() && std::ranges::all_of(std::views::iota(0, count_), [&](int m) {
             return __int128{extent.fixed()} * row(m) % batch_ == 0;
           });
  }
  int64_t row(int m) const { return batch_ * m / count_; }
  ValueBox slice(const Dims& shape, int axis, int m) const {
    const auto position = [&](int64_t row) {
      return static_cast<int64_t>(__int128{shape[axis].fixed()} * row / batch_);
    };
    ValueBox box = ValueBox::whole(shape);
    box.start[axis] = position(row(m));
    box.shape[axis] = position(row(m + 1)) - box.start[axis];
    return box;
  }

  // Whether each slice of a node, along one of its indices, reads only the same slice of an operand.
  bool stays_in_slice(const Node& node, int index, size_t operand, int axis) const {
    if (node.as<Shard>()) return index == axis;
    const Dims& shape = node.inputs[operand]->shape();
    return std::ranges::all_of(std::views::iota(0, count_), [&](int m) {
      return slice(shape, axis, m).contains(boxes_read(node, slice(domain_of(node), index, m))[operand]);
    });
  }

  int index_along_batch(const Node& node) const {
    const Dims domain = node.as<Shard>() ? node.outputs[0]->shape() : domain_of(node);
    for (int index = 0; index < std::ssize(domain); ++index) {
      const auto fits = [&](size_t i) {
        const int axis = axes_[node.inputs[i]->id];
        return axis == kWhole || stays_in_slice(node, index, i, axis);
      };
      if (can_slice(domain[index]) && std::ranges::all_of(std::views::iota(size_t{0}, node.inputs.size()), fits))
        return index;
    }
    return kWhole;
  }

  [[noreturn]] void refuse_to_slice(const Node& node) const {
    for (const Dim dim : node.outputs[0]->shape()) {
      const auto has_it = [&](const Value* input) { return std::ranges::count(input->shape(), dim) > 0; };
      if (dim.is_fixed() || !is_multiple(dim, batch_) || std::ranges::any_of(node.inputs, has_it)) continue;
      refuse(node, "it merges the batch into an axis that must then be fixed, and is {}{}", dim,
             how_to_fix(sizes_in(dim)));
    }
    refuse(node, "it mixes rows of the batch");
  }

  void follow_batch() {
    std::vector<const Node*> counts;
    // What comes of integer inputs alone, as labels and masks do.
    std::vector<bool> labels(graph_.value_limit());
    const auto is_label = [&](const Value* value) -> bool {
      return is_inside(value->producer) ? labels[value->id] : !is_float(value->dtype());
    };
    std::vector<const Node*> totals(graph_.value_limit());  // A reduction over the batch that a value depends on.
    for (const Node* node : nodes_) {
      if (!is_inside(node)) continue;
      const Node* total = nullptr;
      for (const Value* input : node->inputs) total = total ? total : totals[input->id];
      const auto has_batch = [&](const Value* input) { return axes_[input->id] != kWhole; };
      if ((node->as<Statement>() || node->as<Shard>()) && std::ranges::any_of(node->inputs, has_batch)) {
        const int index = indices_[node->id] = index_along_batch(*node);
        // What only came in with the batch may be read in any way.
        if (index == kWhole && std::ranges::none_of(node->inputs, [&](const Value* input) { return is_sliced(input); }))
          continue;
        if (index == kWhole) refuse_to_slice(*node);
        if (total) refuse(*node, "each row needs what {} reduces over the whole batch", total->origin.label);
        const Value* result = node->outputs[0];
        const auto is_label_or_shared = [&](const Value* input) { return is_label(input) || !has_batch(input); };
        if (index < result->rank()) {
          axes_[result->id] = index;
        } else if (result->rank() == 0 && std::ranges::all_of(node->inputs, is_label_or_shared)) {
          // A count of labels needs none of the model, so it is taken whole, and a mean's gradient may divide by it.
          counts.push_back(node);
        } else {
          total = node;
        }
      }
      const bool gives_labels =
          std::ranges::all_of(node->inputs, [&](const Value* input) { return is_label(input) || input->rank() == 0; });
      for (const Value* output : node->outputs) {
        totals[output->id] = total;
        labels[output->id] = gives_labels;
      }
    }
    keep_whole(std::move(counts));
  }

  // Also what they read, or they would wait for the last slice.
  void keep_whole(std::vector<const Node*> pending) {
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      if (std::exchange(indices_[node->id], kWhole) == kWhole) continue;
      axes_[node->outputs[0]->id] = kWhole;
      for (const Value* input : node->inputs) {
        if (is_sliced(input)) pending.push_back(input->producer);
      }
    }
  }

  // What doesn't depend on the batch but is read slice by slice, as labels and a loss's gradient are, is made so too.
  void slice_for_readers() {
    for (const Node* node : std::views::reverse(nodes_)) {
      if (!is_inside(node) || indices_[node->id] != kWhole || !(node->as<Statement>() || node->as<Shard>())) continue;
      const Value* value = node->outputs[0];
      const auto has_slices = [&](const Value* input) { return is_sliced(input); };
      if (value->output_uses > 0 || std::ranges::any_of(node->inputs, has_slices)) continue;
      for (int axis = 0; axis < value->rank() && indices_[node->id] == kWhole; ++axis) {
        const auto wants_slices = [&](Use use) {
          const int index = indices_[use.node->id];
          return index != kWhole && stays_in_slice(*use.node, index, use.position, axis);
        };
        if (!can_slice(value->shape()[axis]) || !std::ranges::all_of(value->uses, wants_slices)) continue;
        indices_[node->id] = axes_[value->id] = axis;
      }
    }
  }

  Value* add_slice(Builder& builder, const Node& node, int m, DType dtype) const {
    const int index = indices_[node.id];
    std::vector<Piece> operands;
    for (Value* input : node.inputs) {
      operands.push_back(is_sliced(input)
                             ? Piece{slices_[input->id][m], slice(input->shape(), axes_[input->id], m).start}
                             : Piece{input, Shape(input->rank())});
    }
    if (node.as<Statement>()) return add_piece(builder, node, slice(domain_of(node), index, m), operands, dtype);
    Value* input = operands[0].value;
    if (!is_sliced(node.inputs[0])) input = window(builder, input, slice(input->shape(), index, m), dtype);
    return graph_.add_node(node.operation, {input}, {input->type}, node.origin)->outputs[0];
  }

  void unroll(const Node& node, std::vector<int>& micro_batches) {
    Builder builder(graph_, node.origin);
    Value* old = node.outputs[0];
    const bool accumulates = !is_sliced(old);
    Values& slices = slices_[old->id];
    micro_batches.resize(graph_.node_limit(), kWhole);
    for (int m = 0; m < count_; ++m) {
      Value* next = add_slice(builder, node, m, accumulates ? widened(old->dtype()) : old->dtype());
      if (accumulates && m > 0) {
        next = builder.map(next->type, [&](const Terms& i) {
          return apply(combiner(*node.as<Statement>()->reduction), read(slices.back(), i), read(next, i));
        });
      }
      slices.push_back(next);
      micro_batches.resize(graph_.node_limit(), m);
    }
    Value* whole = accumulates ? converted(builder, slices.back(), old->dtype())
                               : builtin::concatenated(builder, slices, axes_[old->id]);
    whole->name = old->name;
    wholes_.emplace_back(old, whole);
  }

  Graph& graph_;
  ScopeTable& scopes_;
  const int count_;
  const std::vector<Node*> nodes_ = graph_.nodes();
  int64_t batch_ = 0;
  std::vector<int> indices_ =
      std::vector(graph_.node_limit(), kWhole);                        // By node: the index that runs along the batch.
  std::vector<int> axes_ = std::vector(graph_.value_limit(), kWhole);  // By value.
  std::vector<Values> slices_ = std::vector<Values>(graph_.value_limit());  // By value.
  std::vector<std::pair<Value*, Value*>> wholes_;
};

}  // namespace

std::vector<int> unroll_micro_batches(Graph& graph, ScopeTable& scopes) {
  std::set<int64_t> counts;
  for (const Node* node : graph.nodes()) counts.insert(scopes.settings(*node).micro_batches.value_or(1));
  counts.erase(1);
  std::vector<int> micro_batches;
  for (const int64_t count : counts) Unroller(graph, scopes, static_cast<int>(count)).run(micro_batches);
  micro_batches.resize(graph.node_limit(), kWhole);
  return micro_batches;
}

}  // namespace heddle::placement
