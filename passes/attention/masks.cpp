#include "passes/attention/masks.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <unordered_set>

#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"

namespace heddle {
namespace {

using enum ScalarOp;

// What a mask may cost for each score, in additions, and how many maps deep it may be.
constexpr int64_t kCheapMask = 16;
constexpr int kLongestChain = 16;
// Past any position, and small enough to add up.
constexpr int64_t kFar = int64_t{1} << 50;

// Whole numbers that step evenly along each axis, as positions do.
Term as_progression(const Tensor& tensor) {
  if (tensor.dtype() != DType::I64 && tensor.dtype() != DType::I32) return {};
  const auto at = [&](int64_t offset) { return std::clamp(tensor.at(offset).as_int(), -kFar, kFar); };
  const Shape &shape = tensor.shape(), strides = strides_of(shape);
  for (int64_t offset = 0; offset < tensor.size(); ++offset) {
    if (std::abs(at(offset)) == kFar) return {};
    size_t axis = shape.size() - 1;
    while (offset > 0 && offset / strides[axis] % shape[axis] == 0) --axis;
    if (offset > 0 && at(offset) - at(offset - strides[axis]) != at(strides[axis]) - at(0)) return {};
  }
  Term term = at(0);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) term = term + index(axis, shape[axis]) * (at(strides[axis]) - at(0));
  }
  return cast(term, tensor.dtype());
}

// Equal matrices that are a few stripes along the diagonal, as a triangle is.
Term as_stripes(const Tensor& tensor) {
  constexpr int kMostEdges = 2;
  const int rank = tensor.type().rank();
  const int64_t columns = tensor.shape().back(), rows = rank > 1 ? tensor.shape()[rank - 2] : 1;
  const auto on = [&](int64_t diagonal) { return tensor.at(diagonal < 0 ? -diagonal * columns : diagonal); };
  const Term own = index(rank - 1, columns) - index(rank - 2, rows);
  Term term = on(columns - 1);
  for (int64_t diagonal = columns - 1, edges = 0; diagonal > 1 - rows; --diagonal) {
    if (on(diagonal - 1) == on(diagonal)) continue;
    if (++edges > kMostEdges) return {};
    term = select(lt(own, diagonal), on(diagonal - 1), term);
  }
  for (int64_t row = 0; row < tensor.size() / columns; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      if (tensor.at(row * columns + column) != on(column - row % rows)) return {};
    }
  }
  return term;
}

// A comparison that is `key < bound`, or its opposite.
struct Edge {
  Term bound;
  bool holds_below;
};

std::optional<Edge> as_edge(const Graph& graph, Term comparison, Term key, Term position) {
  if (!comparison.is(Lt) && !comparison.is(Le)) return std::nullopt;
  if (!is_signed_integer(comparison.operand(0).dtype())) return std::nullopt;
  // A bound is computed before the product, and whatever the Selects around it say.
  if (comparison.has(TermKind::Local) || !reads_safely(graph, comparison)) return std::nullopt;
  const auto side = [&](int i) { return clamp(cast(comparison.operand(i), DType::I64), -kFar, kFar); };
  const Term excess = side(1) - side(0) + (comparison.is(Le) ? 1 : 0);  // The comparison is 0 < excess.
  const Dim stride = stride_along(excess, key.id()).value_or(0);
  if (stride != 1 && stride != -1) return std::nullopt;
  const Term bound = stride == -1 ? excess + key : key + 1 - excess;
  if (position.kind() == TermKind::Index && stride_along(bound, position.id()).value_or(-1).low() < 0)
    return std::nullopt;
  return Edge{bound, stride == -1};
}

// What exporters write where they mean -inf. That of f16 is an ordinary number to wider operands.
bool is_lowest_finite(double value, DType dtype) {
  return value == std::numeric_limits<float>::lowest() || value == -0x1.fep127 ||
         (dtype == DType::F16 && value == -0x1.ffcp15);
}

// Whether a score is -inf, or the lowest finite number for operands of that dtype, if what it is made of is finite.
bool is_hidden(Term score, std::optional<DType> lowest_of) {
  std::unordered_set<Term> hidden;
  const auto holds = [&](Term term) {
    const auto has = [&](int operand) { return hidden.contains(term.operand(operand)); };
    if (!is_float(term.dtype())) return false;
    if (term.kind() == TermKind::Constant) {
      return term.value().as_float() == -INFINITY ||
             (lowest_of && is_lowest_finite(term.value().as_float(), *lowest_of));
    }
    if (term.kind() == TermKind::Cast || term.is(Sub)) return has(0);
    if (term.is(Add) || term.is(Min)) return has(0) || has(1);
    if (term.is(Select) || term.is(Max)) return has(1) && has(term.is(Max) ? 0 : 2);
    return (term.is(Mul) || term.is(Div)) && !lowest_of && has(0) && term.operand(1).kind() == TermKind::Constant &&
           term.operand(1).value().as_float() > 0;
  };
  for (const Term term : subterms(score)) {
    if (holds(term)) hidden.insert(term);
  }
  return hidden.contains(score);
}

Term assume(Term score, Term comparison, bool holds) {
  return transform(score, [&](Term term) { return term == comparison ? Term(Scalar::from_bool(holds)) : term; });
}

// Moves each edge that has only hidden scores on one side out of the score, and into the bounds.
Band tightened(const Graph& graph, Band band, Term key, Term position, std::optional<DType> lowest_of) {
  for (const Term comparison : subterms(band.score)) {
    const auto edge = as_edge(graph, comparison, key, position);
    for (const bool is_begin : {false, true}) {
      if (!edge || !is_hidden(assume(band.score, comparison, edge->holds_below == is_begin), lowest_of)) continue;
      const Term bound = clamp(edge->bound, 0, key.extent());
      (is_begin ? band.begin : band.end) = is_begin ? maximum(band.begin, bound) : minimum(band.end, bound);
      // Scores are computed past the band too, so an edge that guards a Read must stay.
      if (reads_safely(graph, band.score)) band.score = assume(band.score, comparison, edge->holds_below != is_begin);
      break;
    }
  }
  // An additive mask leaves this, and exp doesn't tell the zeros apart.
  while (band.score.is(Add) && band.score.operand(1) == constant_like(band.score, 0))
    band.score = band.score.operand(0);
  return band;
}

// Whether it is constant, or a map of constants and sizes, as a mask that is cut to the number of tokens is.
bool follows_from_constants(const Value* map) {
  return map->is_const ||
         (!map->producer->sizes.empty() && std::ranges::all_of(map->producer->inputs, &Value::is_const));
}

// What a mask of bools asks of the indices alone. A mask that is causal, and also gathers from an input, must stay in
// memory for the sake of the gather's check, but the causal part can still become the band.
Term condition_on_indices(const Graph& graph, Term mask) {
  const auto is_bool = [](const Value* value) { return value->dtype() == DType::Bool; };
  for (int step = 0; step < kLongestChain && cost_of(mask) <= 4 * kCheapMask; ++step)
    mask = inline_reads(graph, mask, is_bool);
  Term condition = Scalar::from_bool(true);
  for (const Term part : mask.has(TermKind::Checked) ? conjuncts_of(mask) : Terms()) {
    if (!part.has(TermKind::Read) && !part.has(TermKind::Checked)) condition = condition & part;
  }
  return condition;
}

// Whether every row has a key, as it does if the first and the last have.
bool leaves_no_row_empty(const Band& band, Term position) {
  const auto has_key = [&](Term row) {
    const auto at = [&](Term bound) {
      return transform(bound,
                       [&](Term term) { return term.kind() == TermKind::Index && term == position ? row : term; });
    };
    return is_certain(lt(at(band.begin), at(band.end)));
  };
  // The proof for any row may take it that the row exists, which helps where there may be no queries.
  return (has_key(0) && has_key(upper_bound(position))) || has_key(position);
}

}  // namespace

Term MaskExpander::expand_constants(Term term) {
  return transform_reads(term, [&](Term part) {
    const Tensor* tensor = constant_of(graph_.source_of(part));
    if (!tensor || tensor->shape().empty() || part.has(TermKind::Checked)) return part;
    const auto [entry, is_new] = constants_.try_emplace(part.value_id());
    if (is_new) entry->second = as_progression(*tensor);
    if (is_new && !entry->second) entry->second = as_stripes(*tensor);
    return entry->second ? substitute(entry->second, subscripts_of(part)) : part;
  });
}

Term MaskExpander::expand(Term score, Dim least_size) {
  const auto is_chosen = [&](const Value* value) {
    return follows_from_constants(value) || value->type.size().usual() >= least_size.usual();
  };
  return transform_reads(score, [&](Term read) {
    Term best = expand_constants(read), expanded = best;
    for (int step = 0; step < kLongestChain && cost_of(expanded) <= 4 * kCheapMask; ++step) {
      const Term next = expand_constants(inline_reads(graph_, expanded, is_chosen));
      if (next == expanded) break;
      expanded = next;
      if (cost_of(expanded) <= kCheapMask && !expanded.has(TermKind::Checked)) best = expanded;
    }
    return transform_reads(best, [&](Term part) {
      return part.dtype() == DType::Bool ? condition_on_indices(graph_, part) & part : part;
    });
  });
}

bool is_ordinary(Term score) {
  constexpr double kModerate = 1e3;
  return std::ranges::all_of(subterms(score), [](Term term) {
    if (term.kind() == TermKind::Constant) return std::abs(term.value().to(DType::F64).as_float()) <= kModerate;
    if (term.is(Div)) return term.operand(1).kind() == TermKind::Constant;
    return term.kind() == TermKind::Local || term.kind() == TermKind::Cast || term.is(Add) || term.is(Sub) ||
           term.is(Mul) || term.is(Tanh);
  });
}

Band extract_band(const Graph& graph, Term score, Term key, Term position, std::optional<DType> dtype) {
  const Band strict = tightened(graph, {0, key.extent(), score}, key, position, std::nullopt);
  // The lowest finite number hides a key only beside an ordinary score. So it counts if no other mask is left, and
  // every row has a key.
  const Band loose = tightened(graph, strict, key, position, dtype);
  return is_ordinary(loose.score) && leaves_no_row_empty(loose, position) ? loose : strict;
}

}  // namespace heddle
