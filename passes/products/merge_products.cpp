#include "passes/products/merge_products.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "compiler/builder/builder.h"
#include "compiler/terms/linear.h"
#include "passes/common/contractions.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"
#include "passes/convolution/convolution.h"
#include "passes/inlining/inline_views.h"
#include "passes/products/join_weights.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

// Every column's epilogue tests which product it is in, and computes a little of each.
constexpr size_t kMostMerged = 4, kLongestEpilogue = 4;

// A product and the maps that follow it, at the product's indices.
struct Branch : JoinableProduct {
  Value* last;
  Term position;  // In `last`.
  Term value;     // Of Local 0, the sum.
};

// The indices at which a map reads a position of a value, if it reads each once.
std::optional<Terms> reading_at(const Node& node, const Value* value, Term position) {
  if (!as_map(&node) || !same(node.outputs[0]->type.size(), value->type.size())) return std::nullopt;
  Terms reads = reads_of(body_of(node));
  std::erase_if(reads, [&](Term read) { return !is_read_of(read, value); });
  if (reads.size() != 1) return std::nullopt;
  return invert_permutation(flatten(subscripts_of(reads[0]), value->shape()), value->type.size(), position);
}

// Whether a value goes with an integer operand, as its scale, its zero point and the sums of its rows do. Such a value
// is known before any product of that operand.
bool goes_with(const Graph& graph, const Value* value, Term operand) {
  if (!is_integer(operand.dtype()) || !read_behind(operand)) return false;
  const Value* integers = graph.source_of(read_behind(operand));
  const Node* maker = value->producer;
  if (!maker || (integers->producer && std::ranges::count(integers->producer->inputs, value) > 0)) return true;
  return maker->inputs.size() == 1 && maker->inputs[0] == integers && maker->as<Statement>() && !as_contraction(*maker);
}

bool is_plain_epilogue(const Graph& graph, const Node& node, const Value* value, Term operand) {
  const Statement& statement = *node.as<Statement>();
  const auto is_at_hand = [&](const Value* input) {
    return input == value || input->is_const || goes_with(graph, input, operand);
  };
  // The merged result would be stored wide, and its readers could no longer tell that it holds half floats.
  if (is_half(value->dtype()) && !is_half(node.outputs[0]->dtype())) return false;
  return !statement.is_staged && !statement.body.has(TermKind::Checked) && std::ranges::all_of(node.inputs, is_at_hand);
}

// Whether a map uses a measured size that a product doesn't. That size may come from another of the merged products.
bool waits_longer(const Graph& graph, const Node& map, const Node& product) {
  return std::ranges::any_of(
      map.sizes, [&](Term size) { return graph.definer_of(size) && std::ranges::count(product.sizes, size) == 0; });
}

// Follows a product through the maps that would be its epilogue, up to a value whose readers can't join its kernel.
// Nothing if a reader that could join is not a plain epilogue, since merging would then cost it a kernel.
std::optional<Branch> as_branch(const Graph& graph, Node* node, const Advice& advice) {
  const std::optional<JoinableProduct> joinable = as_joinable(graph, node, advice);
  if (!joinable) return std::nullopt;
  const Term a = joinable->product.a;
  Value* result = node->outputs[0];
  const Dims& shape = result->shape();
  Branch branch{*joinable, result, flatten(indices(shape), shape), local(0, a.dtype())};
  for (size_t length = 0; branch.last->output_uses == 0; ++length) {
    if (!is_permutation(branch.position, branch.last->type.size())) break;
    const auto fuses = [&](const Use& use) { return reading_at(*use.node, branch.last, branch.position).has_value(); };
    if (branch.last->uses.empty() || !std::ranges::all_of(branch.last->uses, fuses)) return branch;
    const Node& next = *branch.last->uses[0].node;
    if (branch.last->uses.size() > 1 || length == kLongestEpilogue || !is_plain_epilogue(graph, next, branch.last, a))
      break;
    if (waits_longer(graph, next, *node)) break;
    const Terms at = *reading_at(next, branch.last, branch.position);
    if (!may_stay_wide(branch.last)) branch.value = cast(branch.value, branch.last->dtype());
    branch.value = transform(substitute(body_of(next), at),
                             [&](Term term) { return is_read_of(term, branch.last) ? branch.value : term; });
    branch.last = next.outputs[0];
    branch.position = substitute(flatten(indices(branch.last->shape()), branch.last->shape()), at);
  }
  return std::nullopt;
}

// The views that stand for the results of the products that have been merged so far.
using Views = std::unordered_map<ValueId, const Value*>;

class Merger {
 public:
  Merger(Graph& graph, std::vector<Branch> branches, Views& views)
      : graph_(graph), builder_(graph, branches[0].node->origin), branches_(std::move(branches)), views_(views) {
    for (Branch& branch : branches_) {
      starts_.push_back(starts_.back() + branch.product.n.fixed());
      // An epilogue may read such a result, as a residual connection around a quantised product does.
      branch.value = transform_reads(branch.value, [&](Term term) {
        const auto view = views.find(term.value_id());
        return view == views.end() ? term : read(view->second, subscripts_of(term));
      });
    }
  }

  void merge() {
    const Dims shape = {1, branches_[0].product.m, starts_.back()};
    const Term n = index(kN, starts_.back());
    std::vector<JoinableProduct> parts;
    for (const Branch& branch : branches_) parts.push_back({branch.node, *as_contraction(*branch.node), branch.codes});
    const Value* sums =
        add_joined_product(builder_, parts, starts_.back(), std::bind_front(&Merger::side_by_side, this));
    const Terms epilogues = join_constants(n);
    const Value* results = builder_.map({branches_[0].last->dtype(), shape}, [&](const Terms& i) {
      const Term value = side_by_side(n, [&](size_t part, Term) { return epilogues[part]; });
      return transform(value, [&](Term term) { return term.kind() == TermKind::Local ? read(sums, i) : term; });
    });
    for (size_t part = 0; part < branches_.size(); ++part) replace_by_view(part, results);
  }

 private:
  // Gives each column the term of its own branch, which counts its columns from 0.
  Term side_by_side(Term n, const PartTerm& term) const {
    Term chosen;
    for (size_t part = branches_.size(); part-- > 0;) {
      const Term own = term(part, n - starts_[part]);
      chosen = chosen ? select(lt(n, starts_[part + 1]), own, chosen) : own;
    }
    return chosen;
  }

  // The branches' epilogues at the merged columns. Their biases are joined as their weights are, and then equal
  // epilogues are one term.
  Terms join_constants(Term n) {
    std::vector<Terms> by_column;
    for (const Branch& branch : branches_) {
      Terms& reads = by_column.emplace_back(reads_of(branch.value));
      std::erase_if(reads, [&](Term read) {
        return indices_in(read) != only(kN) || read.is_ranged() || reads_of(read).size() > 1 ||
               !graph_.source_of(read)->is_const;
      });
    }
    const auto has_like = [&](size_t slot) {
      return std::ranges::all_of(by_column, [&](const Terms& reads) {
        return slot < reads.size() && reads[slot].dtype() == by_column[0][slot].dtype();
      });
    };
    Terms vectors;
    for (size_t slot = 0; has_like(slot); ++slot) {
      const Value* vector = builder_.map({by_column[0][slot].dtype(), {starts_.back()}}, [&](const Terms& i) {
        return side_by_side(i[0], [&](size_t part, Term column) {
          return cast(substitute(by_column[part][slot], {Term(), Term(), column}), widened(by_column[0][slot].dtype()));
        });
      });
      vectors.push_back(read(vector, {n}));
    }
    Terms epilogues;
    for (size_t part = 0; part < branches_.size(); ++part) {
      const Terms columns = {Term(), Term(), n - starts_[part]};
      Terms moved = by_column[part];
      for (Term& read : moved) read = substitute(read, columns);
      epilogues.push_back(transform(substitute(branches_[part].value, columns), [&](Term term) {
        const size_t slot = std::ranges::find(moved, term) - moved.begin();
        return slot < vectors.size() ? vectors[slot] : term;
      }));
    }
    return epilogues;
  }

  void replace_by_view(size_t part, const Value* results) {
    const Branch& branch = branches_[part];
    const ValueType type = branch.last->type;
    builder_.origin = branch.last->producer->origin;
    Value* view = builder_.map(type, [&](const Terms& i) {
      Terms at = *invert_permutation(branch.position, type.size(), flatten(i, type.shape));
      return read(results, {0, at[kM] ? at[kM] : Term(0), at[kN] + starts_[part]});
    });
    views_[ValueId{branch.last->id}] = view;
    replace_node(graph_, branch.last->producer, view);
  }

  Graph& graph_;
  Builder builder_;
  std::vector<Branch> branches_;
  Views& views_;
  std::vector<int64_t> starts_ = {0};  // Each branch's first column, and then the end.
};

}  // namespace

void merge_products(Graph& graph, const Advice& advice, const PrecisionOf& precision_of) {
  std::vector<std::vector<Branch>> sets;
  std::unordered_map<Term, size_t> latest;  // The set for each left operand.
  for (Node* node : graph.nodes()) {
    const auto branch = as_branch(graph, node, advice);
    if (!branch) continue;
    const auto [entry, is_new] = latest.try_emplace(branch->product.a, sets.size());
    if (is_new || sets[entry->second].size() == kMostMerged ||
        sets[entry->second][0].last->dtype() != branch->last->dtype() ||
        !can_join(sets[entry->second][0], *branch, precision_of)) {
      entry->second = sets.size();
      sets.emplace_back();
    }
    sets[entry->second].push_back(*branch);
  }
  std::erase_if(sets, [](const std::vector<Branch>& set) { return set.size() == 1; });
  if (sets.empty()) return;
  Views views;
  for (std::vector<Branch>& set : sets) Merger(graph, std::move(set), views).merge();
  remove_dead_nodes(graph);
  inline_views(graph);
}

}  // namespace heddle
