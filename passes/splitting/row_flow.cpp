#include "passes/splitting/row_flow.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/sizes.h"
#include "passes/common/axes.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"

namespace heddle {
namespace {

// The term, simplified as far as a guard such as `t < tokens - 1` allows. The gradient of a slice has such a guard.
Term within_guard(Term term, Term body) {
  for (const Term test :
       body.is(ScalarOp::Select) && !body.operand(2).has(TermKind::Read) ? conjuncts_of(body.operand(0)) : Terms()) {
    const Term own = test.is(ScalarOp::Lt) ? test.operand(0) : Term();
    const std::optional<Dim> bound = own && own.kind() == TermKind::Index ? as_dim(test.operand(1)) : std::nullopt;
    if (!bound || bound->high() < 2) continue;
    const Terms narrow = with(Terms(own.id() + 1), own.id(), index(own.id(), maximum(*bound, 0)));
    term = substitute(substitute(term, narrow), with(narrow, own.id(), own));
  }
  return term;
}

class RowFollower {
 public:
  RowFollower(const Graph& graph, const Node& product)
      : graph_(graph),
        shape_(product.outputs[0]->shape()),
        ready_(graph.node_limit()),
        flow_{shape_[Contraction::kM]} {}

  std::optional<RowFlow> run() {
    for (Node* node : graph_.nodes()) {
      if (!visit(node)) return std::nullopt;
    }
    return flow_;
  }

 private:
  bool has_large_size(const Value* value) const {
    return 2 * value->type.size().high() >= element_count(shape_).high();
  }
  bool is_large(const Value* value) const { return flow_.with_rows(value) && flow_.with_rows(value)->is_large; }

  bool visit(Node* node) {
    std::optional<RowStatement> found = node->as<Statement>() ? as_row_statement(node) : std::nullopt;
    if (!found && std::ranges::any_of(node->inputs, [&](const Value* input) { return is_large(input); })) return false;
    int& ready = ready_[node->id];
    for (const Node* earlier : graph_.predecessors(*node)) {
      if (!found || earlier->outputs.empty() || !earlier->defined_sizes.empty())
        ready = std::max(ready, ready_[earlier->id]);
    }
    if (!found) return true;
    for (const Term read : reads_of(found->body)) {
      const Value* source = graph_.source_of(read);
      const int pass = row_read(read, found->body) == found->row ? flow_.with_rows(source)->pass
                       : source->producer                        ? ready_[source->producer->id]
                                                                 : 0;
      ready = std::max(ready, pass);
    }
    found->pass = ready++;
    flow_.positions[node->outputs[0]] = flow_.statements.size();
    flow_.statements.push_back(*found);
    return !found->is_large || node->outputs[0]->output_uses == 0;
  }

  // The row whose element a Read reads. Null if it has none, or if a matrix product has made it small.
  Term row_read(Term read, Term body) const {
    const RowStatement* source = flow_.with_rows(graph_.source_of(read));
    if (!source || (!source->is_large && as_contraction(*source->node))) return {};
    return within_guard(substitute(source->row, subscripts_of(read)), body);
  }

  std::optional<RowStatement> as_row_statement(Node* node) const {
    const Statement& statement = *node->as<Statement>();
    const Value* value = node->outputs[0];
    const auto product = as_contraction(*node);
    if (value->is_const || (product && product->segments)) return std::nullopt;
    RowStatement result{node, body_of(*node)};
    const auto reads_large = [&](Term read) { return is_large(graph_.source_of(read)); };
    if (product && value->shape() == shape_ && std::ranges::none_of(reads_of(result.body), reads_large)) {
      result.row = index(Contraction::kM, flow_.rows);
      result.is_large = true;
      return result;
    }
    const bool is_reader = std::ranges::any_of(reads_of(result.body), reads_large);
    if (is_reader && !product) result.body = with_large_maps(result.body);
    for (const Term read : reads_of(result.body)) {
      if (is_reader && !reads_large(read)) continue;
      const Term row = row_read(read, result.body);
      if (row && result.row && row != result.row) return std::nullopt;
      if (row) result.row = row;
    }
    if (!result.row || !result.place_of(0) || (product && !is_reader)) return std::nullopt;
    const IndexSet own = only(value->rank()) - 1, used = indices_in(result.row);
    result.sums_rows = (used & own) == 0;
    result.is_large = !statement.reduction && has_large_size(value);
    if (!result.sums_rows) return (used & ~own) == 0 ? std::optional(result) : std::nullopt;
    return is_reader && statement.reduction != ReduceOp::Prod ? std::optional(result) : std::nullopt;
  }

  Term with_large_maps(Term body) const {
    const auto is_chosen = [&](const Value* value) {
      return !flow_.with_rows(value) && !value->is_const && has_large_size(value);
    };
    while (subterms(body).size() <= kLargestInlined) {
      const Term next = inline_reads(graph_, body, is_chosen);
      if (std::exchange(body, next) == next) break;
    }
    return body;
  }

  const Graph& graph_;
  const Dims shape_;
  std::vector<int> ready_;  // By node: the first pass before which its whole results can be there.
  RowFlow flow_;
};

}  // namespace

// The row must be like a number whose digits are those of the indices. It may leave gaps, as a slice does.
std::optional<RowStatement::Place> RowStatement::place_of(Term wanted) const {
  const Dims extents = domain_of(*node);
  Place place{Terms(extents.size()), always()};
  Terms own(extents.size());
  Term rest = wanted - fixed_part(row), lower = row - fixed_part(row);
  place.exists = ge(rest, 0);
  rest = maximum(rest, 0);
  for (const auto& [atom, stride] : parts_by_stride(row)) {
    const std::optional<Digit> digit = as_digit(atom);
    lower = lower - atom * stride;
    if (!digit || stride.low() < 0 || !is_within(lower, stride)) return std::nullopt;
    const int id = digit->index.id();
    const Dim unit = maximum(stride, 1);
    place.exists = place.exists & lt(floor_div(rest, unit), digit->extent);
    place.indices[id] = (place.indices[id] ? place.indices[id] : 0) + floor_div(rest, unit) * digit->below;
    own[id] = (own[id] ? own[id] : 0) + atom * digit->below;
    rest = floor_mod(rest, unit);
  }
  place.exists = place.exists & eq(rest, 0);
  for (int id = 0; id < std::ssize(extents); ++id) {
    if (!own[id]) continue;
    if (own[id] != index(id, extents[id])) return std::nullopt;
    place.exists = place.exists & lt(place.indices[id], extents[id]);
    place.indices[id] = minimum(place.indices[id], extents[id] - 1);
  }
  return indices_in(row) != 0 ? std::optional(place) : std::nullopt;
}

const RowStatement* RowFlow::with_rows(const Value* value) const {
  const auto found = positions.find(value);
  return found == positions.end() || statements[found->second].sums_rows ? nullptr : &statements[found->second];
}

std::optional<RowFlow> follow_rows(const Graph& graph, const Node& product) {
  return RowFollower(graph, product).run();
}

}  // namespace heddle
