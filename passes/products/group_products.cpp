#include "passes/products/group_products.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/builder/idioms.h"
#include "compiler/ir/kernel.h"
#include "passes/common/axes.h"
#include "passes/common/bytes.h"
#include "passes/common/contractions.h"
#include "passes/common/group_tables.h"
#include "passes/common/half_floats.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/statements.h"
#include "passes/inlining/inline_views.h"
#include "passes/inlining/substitution.h"
#include "passes/products/match_groups.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

class ProductGrouper {
 public:
  ProductGrouper(Graph& graph, const Sites& sites) : graph_(graph), sites_(sites) {}

  void rewrite(Node* node, const GroupedProduct& match) {
    builder_.origin = node->origin;
    extents_ = domain_of(*node);
    const SortedRows sorted = table_for(*node, match);
    Value* result = match.axis == Segments::Axis::Rows ? by_rows(*node, match, sorted) : by_terms(*node, match, sorted);
    replace_node(graph_, node, result);
  }

 private:
  Dim extent_of(const std::vector<int>& axes) const { return element_count(pick(extents_, axes)); }

  // A term of the statement's, where some of its axes are the digits of other terms.
  Term placed(Term term, std::initializer_list<std::pair<const std::vector<int>*, Term>> digits) const {
    Terms at(extents_.size());
    for (const auto& [axes, whole] : digits) {
      for (size_t i = 0; const Term digit : unflatten(whole, pick(extents_, *axes))) at[(*axes)[i++]] = digit;
    }
    return substitute(term, at);
  }

  Term position_in(const Terms& i, const std::vector<int>& axes) const {
    return flatten(pick(i, axes), pick(extents_, axes));
  }

  // Equal keys are checked once, and the first statement takes the blame.
  SortedRows table_for(const Node& node, const GroupedProduct& match) {
    const GroupTable table{match.groups, extent_of(match.rows)};
    const Term key = placed(zero_unless(match.guard, match.key), {{&match.rows, index(0, table.rows)}});
    const Term unblamed = transform(key, [](Term term) {
      return term.kind() == TermKind::Checked ? checked(term.operand(0), term.extent()) : term;
    });
    for (const auto& [known, sorted] : tables_) {
      if (known == unblamed && sorted.table.groups == table.groups && sorted.table.rows == table.rows) return sorted;
    }
    const Node* call =
        add_kernel_call(graph_, {.form = GroupingKernel{table, key}}, {{DType::I32, {table.size()}}}, {&node}, sites_);
    return tables_.emplace_back(unblamed, SortedRows{call->outputs[0], table}).second;
  }

  // Whether a map follows, within a few steps, from results that were sorted before they were put back in order.
  bool was_sorted(const Value* value, int depth = 0) const {
    constexpr int kDeepest = 6;
    if (unsorted_.contains(value)) return true;
    const auto is_source = [&](const Value* input) {
      return same(input->type.size(), value->type.size()) || unsorted_.contains(input);
    };
    return depth < kDeepest && inlinable_map(value) &&
           std::ranges::any_of(
               value->producer->inputs,
               [&](const Value* input) { return is_source(input) && was_sorted(input, depth + 1); });
  }

  // A copy of a factor as [place, position along the other axes].
  const Value* sorted_copy(Term factor, const GroupedProduct& match, const SortedRows& sorted,
                           const std::vector<int>& others) {
    const Dims shape = {sorted.table.rows, extent_of(others)};
    const Term place = index(0, shape[0]), row = sorted.row_at(place);
    Term body = placed(zero_unless(match.guard, factor), {{&match.rows, row}, {&others, index(1, shape[1])}});
    while (subterms(body).size() <= kLargestInlined) {
      const Term next = inline_reads(graph_, body, [&](const Value* value) { return was_sorted(value); });
      if (std::exchange(body, next) == next) break;
    }
    body = transform(body, [&](Term term) { return term == sorted.place_of(row) ? place : term; });
    const ValueType type{half_dtype_of(body).value_or(byte_dtype_of(body).value_or(body.dtype())), shape};
    const Value*& copy = copies_[body];
    if (!copy || copy->type != type) copy = builder_.statement(type, {body});
    return copy;
  }

  Value* by_rows(const Node& node, const GroupedProduct& match, const SortedRows& sorted) {
    const ValueType& type = node.outputs[0]->type;
    Contraction product{match.groups, sorted.table.rows, extent_of(match.columns), extent_of(match.others)};
    const Term k = index(kK, product.k);
    product.a =
        cast(read(sorted_copy(match.a, match, sorted, match.others), {index(kM, product.m), k}), match.a.dtype());
    // The key stands for the group only once the statement's own indices, which it uses, are gone.
    const Term group = local(0, DType::I64);
    const Term b = transform(match.b, [&](Term term) { return term == match.key ? group : term; });
    product.b = transform(placed(b, {{&match.columns, index(kN, product.n)}, {&match.others, k}}),
                          [&](Term term) { return term == group ? index(kBatch, product.batch) : term; });
    product.segments = sorted.segments(Segments::Axis::Rows);

    // A sum over several keys, as over a token's experts, is made afterwards.
    Terms at = indices(extents_);
    Dims summed;
    for (const int axis : match.rows) {
      if (axis < type.rank()) continue;
      at[axis] = index(type.rank() + static_cast<int>(summed.size()), extents_[axis]);
      summed.push_back(extents_[axis]);
    }
    const Value* sums = add_contraction(builder_, summed.empty() ? type.dtype : product.a.dtype(), product);
    const Term sum = read(sums, {0, sorted.place_of(position_in(at, match.rows)), position_in(at, match.columns)});
    Value* result = builder_.statement(type, {zero_unless(substitute(match.guard, at), sum), ReduceOp::Sum, summed});
    unsorted_.insert(result);
    return result;
  }

  Value* by_terms(const Node& node, const GroupedProduct& match, const SortedRows& sorted) {
    const ValueType& type = node.outputs[0]->type;
    Contraction product{match.groups, extent_of(match.others), extent_of(match.columns), sorted.table.rows};
    const Term k = index(kK, product.k);
    product.a =
        cast(read(sorted_copy(match.a, match, sorted, match.others), {k, index(kM, product.m)}), match.a.dtype());
    product.b =
        cast(read(sorted_copy(match.b, match, sorted, match.columns), {k, index(kN, product.n)}), match.b.dtype());
    product.segments = sorted.segments(Segments::Axis::Terms);
    const Value* sums = add_contraction(builder_, type.dtype, product);
    return builder_.map(type, [&](const Terms& i) {
      return read(sums, {i[match.group_axis], position_in(i, match.others), position_in(i, match.columns)});
    });
  }

  Graph& graph_;
  const Sites& sites_;
  Builder builder_{graph_};
  Dims extents_;                                     // Of the statement at hand.
  std::vector<std::pair<Term, SortedRows>> tables_;  // By key.
  std::unordered_map<Term, const Value*> copies_;    // By body.
  std::unordered_set<const Value*> unsorted_;
};

}  // namespace

void group_products(Graph& graph, const Sites& sites) {
  ProductGrouper grouper(graph, sites);
  bool has_changed = false;
  for (Node* node : graph.nodes()) {
    const std::optional<GroupedProduct> match = match_grouped_product(graph, *node);
    if (match) grouper.rewrite(node, *match);
    has_changed = has_changed || match;
  }
  if (has_changed) inline_views(graph);
}

}  // namespace heddle
