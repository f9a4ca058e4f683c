#include "passes/attention/match.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/builder/idioms.h"
#include "compiler/ir/kernel.h"
#include "compiler/terms/linear.h"
#include "passes/common/equalities.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"

namespace heddle {
namespace {

using enum ScalarOp;
using Nodes = std::vector<Node*>;

// Bounds on the search, and on the score function's code.
constexpr size_t kMostNodes = 48, kMostTerms = 400;

bool is_reduction(const Node* node, ReduceOp op) {
  const auto* statement = node ? node->as<Statement>() : nullptr;
  return statement && statement->reduction == op && statement->body.dtype() == DType::F32;
}

bool any_value(const Value*) { return true; }
Dim result_size(const Node* node) { return node->outputs[0]->type.size(); }
Dim steps_of(const Node* node) { return element_count(node->as<Statement>()->reduced); }
bool contains(const Nodes& nodes, const Node* node) { return std::ranges::count(nodes, node) > 0; }

void add(Nodes& nodes, Node* node) {
  if (nodes.size() < kMostNodes && !contains(nodes, node)) nodes.push_back(node);
}

// What a Cast rounds to a half float, or null.
Term before_rounding(Term term) {
  const Term half = term.kind() == TermKind::Cast ? term.operand(0) : term;
  return half.kind() == TermKind::Cast && is_half(half.dtype()) ? half.operand(0) : Term();
}

// x, if the term is `x == special ? stand_in : x`. Else null.
Term before_replacing(Term term, double special, double stand_in) {
  if (!term.is(Select)) return {};
  const Term x = term.operand(2);
  return term == select(eq(x, constant_like(x, special)), constant_like(x, stand_in), x) ? x : Term();
}

// A condition that holds at a key if the given one does for any query. `queries` are the indices that only they have.
// One that moves evenly with such an index holds at an end of it, if anywhere. Any other stays as it is.
Term for_any_query(Term condition, IndexSet queries) {
  Term all = always();
  for (Term part : conjuncts_of(condition)) {
    for (const Term query : subterms(part)) {
      if (query.kind() != TermKind::Index || (queries & only(query.id())) == 0 || (!part.is(Lt) && !part.is(Le)))
        continue;
      if (!is_signed_integer(part.operand(0).dtype()) || !stride_along(part.operand(1) - part.operand(0), query.id()))
        continue;
      const auto at = [&](Term end) { return substitute(part, with(Terms(query.id() + 1), query.id(), end)); };
      part = at(0) | at(query.extent() - 1);
    }
    all = all & part;
  }
  return all;
}

// Tries one choice of the products, the largest score and the output.
class Matcher {
 public:
  Matcher(const Graph& graph, const Equalities& equalities, const Nodes& region, Node* products, Node* top,
          Node* output)
      : graph_(graph),
        equalities_(equalities),
        region_(region),
        match_{.products = products, .top = top, .output = output} {
    match_.key = index(output->outputs[0]->rank(), equalities.resolved(steps_of(top)));
    match_.depth = index(output->outputs[0]->rank() + 1, steps_of(products));
  }

  std::optional<AttentionMatch> run() {
    Term body = body_at(match_.output, indices(match_.output->outputs[0]->shape()), match_.key);
    body = body ? without_total(body) : body;
    if (!body || !body.is(Mul)) return std::nullopt;
    const int side = is_in_region(body.operand(0)) ? 0 : 1;
    const Scaled v = bare_operand(graph_, body.operand(1 - side));
    match_.v = v.scale == 1 ? v.term : body.operand(1 - side);
    const Term weight = bare_weight(body.operand(side));
    if (weight && !total_) find_division();
    if (is_in_region(match_.v) || !weight || !match_softmax(weight) || !match_products()) return std::nullopt;
    share_values();
    for (const Value* input : match_.output->inputs) {
      if (is_half(input->dtype()) && contains(region_, input->producer)) match_.weight_dtype = input->dtype();
    }
    return match_;
  }

 private:
  Node* source(Term term) const {
    const Term read = as_read(term);
    return read ? graph_.source_of(read)->producer : nullptr;
  }

  bool is_in_region(Term term) const {
    return std::ranges::any_of(reads_of(term), [&](Term read) { return contains(region_, source(read)); });
  }

  // A reduction's term at one step, with the region's maps written out. Null if that is too large.
  Term body_at(const Node* node, Terms at, Term step) {
    for (const Term digit : unflatten(step, node->as<Statement>()->reduced)) at.push_back(digit);
    const auto is_chosen = [&](const Value* value) {
      if (contains(region_, value->producer)) add(match_.maps, value->producer);
      return contains(region_, value->producer);
    };
    for (Term body = substitute(body_of(*node), at); subterms(body).size() <= kMostTerms;) {
      const Term next = inline_reads(graph_, body, is_chosen, any_value);
      if (next == body) return body;
      body = next;
    }
    return {};
  }

  // x, if the term is x / total or x * (1 / total). Else the term.
  Term without_total(Term term) {
    const auto takes_total = [&](Term written) {
      const Term guarded = before_replacing(written, 0, 1), divisor = guarded ? guarded : written;
      Node* node = source(divisor);
      if (total_ || node == match_.products || !is_reduction(node, ReduceOp::Sum) || !contains(region_, node))
        return false;
      total_ = divisor;
      match_.zeroes_masked_rows = static_cast<bool>(guarded);
      return true;
    };
    if (term.is(Div) && takes_total(term.operand(1))) return term.operand(0);
    for (int side = 0; term.is(Mul) && side < 2; ++side) {
      const Term factor = term.operand(side);
      if (factor.is(Div) && factor.operand(0) == constant_like(term, 1) && takes_total(factor.operand(1))) {
        return term.operand(1 - side);
      }
    }
    return term;
  }

  void find_division() {
    const Value* sums = match_.output->outputs[0];
    Node* reader = sums->is_used_once() ? sums->uses[0].node : nullptr;
    if (!as_map(reader) || !same(result_size(reader), sums->type.size())) return;
    const Term body = body_of(*reader);
    for (const Term quotient : subterms(body)) {
      const Term dividend = quotient.is(Div) ? as_read(quotient.operand(0)) : Term();
      if (!dividend || !is_read_of(dividend, sums)) continue;
      const auto at = invert_permutation(offset_of(graph_, dividend), sums->type.size(),
                                         flatten(indices(sums->shape()), sums->shape()));
      const Term rest = transform(body, [&](Term term) { return term == quotient ? local(0, DType::F32) : term; });
      const auto is_divided = [&](Term read) {
        return is_read_of(read, sums) || source(read) == source(quotient.operand(1));
      };
      if (!at || std::ranges::any_of(reads_of(rest), is_divided)) return;
      without_total(local(0, DType::F32) / substitute(quotient.operand(1), *at));
      if (!total_) return;
      match_.division = reader;
      match_.after_division = transform(body, [&](Term term) { return term == quotient ? quotient.operand(0) : term; });
    }
  }

  IndexSet query_indices(Term operand) const {
    return indices_in(match_.q) & ~indices_in(operand) & ~only(match_.depth.id());
  }

  // A guard that keeps a query from the values of keys that it doesn't see would leave each query values of its own.
  void share_values() {
    const Term v = match_.v, score = match_.score;
    if (!v.is(Select) || v.operand(2) != constant_like(v, 0) || !score.is(Select) || score.operand(0) != v.operand(0) ||
        score.operand(2) != constant_like(score, -INFINITY)) {
      return;
    }
    match_.v = zero_unless(for_any_query(v.operand(0), query_indices(v.operand(1))), v.operand(1));
  }

  // What is left of a probability without its roundings, its guard against NaN and its division. Null if those come in
  // an order that a kernel doesn't have.
  Term bare_weight(Term weight) {
    const bool was_divided = static_cast<bool>(total_);
    while (true) {
      if (const Term wide = before_rounding(weight)) {
        match_.weight_dtype = weight.operand(0).dtype();
        weight = wide;
      } else if (weight.is(Select) && weight.operand(0) == is_nan(weight.operand(2)) &&
                 weight.operand(1) == constant_like(weight, 0)) {
        match_.drops_nan = true;
        weight = weight.operand(2);
      } else {
        break;
      }
    }
    weight = without_total(weight);
    return match_.drops_nan && (was_divided || !total_) ? Term() : weight;
  }

  bool match_softmax(Term weight) {
    if (!weight.is(Exp) || !weight.operand(0).is(Sub)) return false;
    const Term shift = weight.operand(0).operand(1);
    const Term top = match_.zeroes_masked_rows ? before_replacing(shift, -INFINITY, 0) : shift;
    match_.score = weight.operand(0).operand(0);
    if (!top || source(top) != match_.top) return false;
    match_.top_offset = offset_of(graph_, as_read(top));
    if (body_at(match_.top, subscripts_of(as_read(top)), match_.key) != match_.score) return false;
    // Where the graph divides later, the total has the largest score's subscripts.
    const auto sums_weights = [&](const Node* node) {
      return is_reduction(node, ReduceOp::Sum) && node != match_.products &&
             equalities_.hold(steps_of(node), steps_of(match_.top)) &&
             (total_ ? node == source(total_) : same(node->outputs[0]->shape(), match_.top->outputs[0]->shape())) &&
             body_at(node, subscripts_of(as_read(total_ ? total_ : top)), match_.key) == weight;
    };
    const auto total = std::ranges::find_if(region_, sums_weights);
    if (total == region_.end()) return false;
    match_.total = *total;
    if (!total_) return true;
    match_.total_read = as_read(total_);
    match_.total_offset = offset_of(graph_, match_.total_read);
    return true;
  }

  bool match_products() {
    Terms reads = reads_of(match_.score);
    std::erase_if(reads, [&](Term read) { return !contains(region_, source(read)); });
    if (reads.size() != 1 || source(reads[0]) != match_.products) return false;
    match_.product_offset = offset_of(graph_, reads[0]);
    Term written = body_at(match_.products, subscripts_of(reads[0]), match_.depth), guard = always();
    // A product has a guard where that keeps the keys' subscripts in range.
    if (written && written.is(Select) && written.operand(2) == constant_like(written, 0) &&
        !uses_index(written.operand(0), match_.depth.id())) {
      guard = written.operand(0);
      written = written.operand(1);
    }
    if (!written) return false;
    const Scaled body = without_scale({written});
    if (!body.term.is(Mul)) return false;
    const int side = uses_index(body.term.operand(0), match_.key.id()) ? 1 : 0;
    const Scaled q = bare_operand(graph_, body.term.operand(side)),
                 k = bare_operand(graph_, body.term.operand(1 - side));
    match_.q = q.term;
    match_.k = zero_unless(for_any_query(guard, query_indices(k.term)), k.term);
    if (!is_certain(guard) && (q.term.has(TermKind::Checked) || !reads_safely(graph_, q.term))) return false;

    const Term product = local(AttentionKernel::kProduct, DType::F32);
    const double scale = body.scale * q.scale * k.scale;
    match_.score = transform(match_.score, [&](Term term) {
      if (term == reads[0]) return zero_unless(guard, product * constant_like(product, scale));
      const Scaled scaled = without_scale({term});
      return scaled.term == product ? product * constant_like(product, scaled.scale) : term;
    });
    return std::isnormal(static_cast<float>(scale)) && !uses_index(match_.q, match_.key.id());
  }

  const Graph& graph_;
  const Equalities& equalities_;
  const Nodes& region_;
  AttentionMatch match_;
  Term total_;  // As the output reads it.
};

// The sums that `top` reads through maps, and that have an element for each of its steps.
Nodes find_products(const Equalities& equalities, Node* top) {
  Nodes met{top}, products;
  for (size_t i = 0; i < met.size(); ++i) {
    for (const Value* input : met[i]->inputs) {
      if (!equalities.hold(input->type.size(), result_size(top) * steps_of(top))) continue;
      if (as_map(input->producer)) add(met, input->producer);
      if (is_reduction(input->producer, ReduceOp::Sum)) add(products, input->producer);
    }
  }
  return products;
}

// What follows from the products and has an element for each score or each row, and the sums that may end that.
std::array<Nodes, 2> find_region_and_outputs(const Equalities& equalities, Node* products, const Node* top) {
  Nodes region{products}, outputs;
  for (size_t i = 0; i < region.size(); ++i) {
    Nodes readers;
    for (const Use& use : region[i]->outputs[0]->uses) readers.push_back(use.node);
    std::ranges::sort(readers, {}, &Node::id);
    for (Node* node : readers) {
      const bool is_sum = is_reduction(node, ReduceOp::Sum) && equalities.hold(steps_of(node), steps_of(top));
      if (node == top || (as_map(node) && equalities.hold(result_size(node), result_size(products)))) {
        add(region, node);
      } else if (is_sum || as_map(node)) {
        const Dim size = equalities.resolved(result_size(node)), rows = equalities.resolved(result_size(top));
        if (same(size, rows)) add(region, node);
        if (size.high() > rows.high() && is_sum) add(outputs, node);
      }
    }
  }
  return {region, outputs};
}

}  // namespace

Scaled without_scale(Scaled given) {
  for (Term& term = given.term; term.is(Mul) || term.is(Div);) {
    const int side = term.is(Mul) && term.operand(0).kind() == TermKind::Constant ? 0 : 1;
    if (term.operand(side).kind() != TermKind::Constant) break;
    const double factor = term.operand(side).value().as_float();
    const double scale = term.is(Mul) ? given.scale * factor : given.scale / factor;
    if (!std::isnormal(static_cast<float>(scale))) break;
    given = {term.operand(1 - side), scale};
  }
  return given;
}

Scaled bare_operand(const Graph& graph, Term operand) {
  Scaled source = without_scale({operand});
  // Such a map of half floats may have been inlined, with its rounding.
  if (const Term wide = before_rounding(source.term)) {
    const Scaled inner = without_scale({wide, source.scale});
    if (as_read(inner.term) && as_read(inner.term).dtype() == source.term.operand(0).dtype()) source = inner;
  }
  while (as_read(source.term) && !source.term.has(TermKind::Checked)) {
    const Value* value = graph.source_of(as_read(source.term));
    const bool gathers = inlinable_map(value) && is_lookup(value) && value->is_used_once();
    const Term inlined = inline_reads(graph, source.term, any_value, any_value);
    const Scaled next = without_scale({inlined, source.scale});
    if (inlined == source.term || !as_read(next.term) || (reads_of(next.term).size() > 1 && !gathers)) break;
    if (const DType dtype = as_read(source.term).dtype(); is_half(dtype) && as_read(next.term).dtype() != dtype) break;
    source = next;
  }
  return source;
}

std::optional<AttentionMatch> match_attention(const Graph& graph, Node* top) {
  if (!is_reduction(top, ReduceOp::Max)) return std::nullopt;
  const Equalities equalities(graph);
  for (Node* products : find_products(equalities, top)) {
    const auto [region, outputs] = find_region_and_outputs(equalities, products, top);
    for (Node* output : outputs) {
      if (auto match = Matcher(graph, equalities, region, products, top, output).run()) return match;
    }
  }
  return std::nullopt;
}

}  // namespace heddle
