#include "compiler/document/moving_slice.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "compiler/builder/idioms.h"
#include "compiler/builder/signature.h"
#include "compiler/ops/builtin/operands.h"
#include "compiler/ops/control/loops.h"
#include "compiler/ops/registry.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"

namespace heddle {
namespace {

using builtin::Integers;

// Spells out elements of values as terms. Index n is the iteration of the loop that is n regions further out.
class Speller {
 public:
  explicit Speller(const Nesting& nesting) : nesting_(nesting) {}

  // Nothing, unless each element of the list follows from constants, sizes and iterations alone.
  std::optional<Terms> list(const std::variant<Value*, Tensor>& operand) {
    const auto* tensor = std::get_if<Tensor>(&operand);
    const ValueType type = tensor ? ValueType::of(tensor->type()) : std::get<Value*>(operand)->type;
    if (type.rank() != 1 || !type.is_fixed() || type.size().fixed() > kMaxRank) return std::nullopt;
    Terms terms;
    for (int64_t n = 0; n < type.size().fixed(); ++n) {
      const Term term = tensor ? Term(tensor->at(n)) : in_region(&nesting_, 0, std::get<Value*>(operand), {n});
      terms.push_back(cast(term, DType::I64));
    }
    return has_failed_ ? std::nullopt : std::optional(terms);
  }

  bool has_met_iteration() const { return has_met_iteration_; }

 private:
  using Input = std::function<Term(const Value*, const Terms&)>;

  Term unknown(const Value* value) {
    has_failed_ = true;
    return Scalar::from_int(0, value->dtype());
  }

  Term in_region(const Nesting* region, int depth, const Value* value, const Terms& at) {
    return element(value, at, [&](const Value* input, const Terms& place) {
      if (!region) return unknown(input);
      if (input == region->iteration) {
        has_met_iteration_ = true;
        const Dim limit = region->limit().value_or(0);
        return limit.high() > 0 && limit.high() <= kMaxElements ? index(depth, maximum(limit, 0)) : unknown(input);
      }
      const auto outer = region->captured.find(input);
      if (outer == region->captured.end()) return unknown(input);
      return in_region(region->outer, depth + 1, outer->second, place);
    });
  }

  // `input` gives the elements of the inputs of the value's graph.
  Term element(const Value* value, const Terms& at, const Input& input) {
    if (has_failed_ || --steps_left_ < 0) return unknown(value);
    const Node* node = value->producer;
    if (!node) return input(value, at);
    if (const Tensor* tensor = constant_of(value)) {
      const int64_t offset = flatten(at, value->shape()).as_int().value_or(-1);
      return offset >= 0 && offset < tensor->size() ? Term(tensor->at(offset)) : unknown(value);
    }
    if (!node->is_pure() || node->awaits_gradients()) return unknown(value);
    const auto operand = [&](int position, const Terms& place) {
      return element(node->inputs[position], place, input);
    };
    if (const Call* call = node->as<Call>()) {
      return element(call->definition->outputs()[value->position].value, at,
                     [&](const Value* inner, const Terms& place) { return operand(inner->position, place); });
    }
    const auto* statement = node->as<Statement>();
    if (!statement || statement->reduction) return unknown(value);
    return transform_reads(substitute(statement->body, at), [&](Term part) {
      return operand(part.id(), Terms(part.operands().begin(), part.operands().end()));
    });
  }

  const Nesting& nesting_;
  int steps_left_ = 2000;
  bool has_failed_ = false, has_met_iteration_ = false;
};

// The bounds along one axis.
struct Cut {
  int axis;
  Term start, end;
  int64_t step;

  bool moves() const { return start.has(TermKind::Index) || end.has(TermKind::Index); }
};

// Nothing if no operand depends on an iteration, or if one is unknown or wrong. Slice's own definition then serves, or
// says what is amiss.
std::optional<std::vector<Cut>> cuts_of(const BoundRequest& bound, int rank, const Nesting& nesting) {
  Speller speller(nesting);
  const std::optional<Terms> starts = speller.list(bound.inputs[1]), ends = speller.list(bound.inputs[2]);
  if (!starts || !ends || starts->size() != ends->size()) return std::nullopt;
  Integers axes(starts->size()), steps(starts->size(), 1);
  std::iota(axes.begin(), axes.end(), 0);
  for (size_t parameter = 3, next = 3; Integers* numbers : {&axes, &steps}) {
    if (bound.call.input_counts[parameter++] == 0) continue;
    const std::optional<Terms> terms = speller.list(bound.inputs[next++]);
    if (!terms || terms->size() != starts->size()) return std::nullopt;
    for (size_t n = 0; n < terms->size(); ++n) {
      const std::optional<int64_t> number = (*terms)[n].as_int();
      if (!number) return std::nullopt;
      (*numbers)[n] = *number;
    }
  }
  if (!speller.has_met_iteration()) return std::nullopt;
  std::vector<Cut> cuts;
  for (size_t n = 0; const int axis : builtin::resolve_axes(axes, rank)) {
    cuts.push_back({axis, (*starts)[n], (*ends)[n], steps[n]});
    ++n;
  }
  return cuts;
}

// What a negative bound must have added to it, or 0. Nothing if the bound may be clamped, or may change its sign.
std::optional<Dim> shift_of(Term bound, Dim dim) {
  if (is_within(bound, dim + 1)) return 0;
  return is_bounded(bound) && is_within(bound + dim, dim) ? std::optional(dim) : std::nullopt;
}

// A map that makes the cuts which move, or null if one of them may change its length.
Value* add_moving_cuts(Builder& builder, const BoundRequest& bound, const std::vector<Cut>& cuts,
                       const Nesting& nesting) {
  const Value* x = std::get<Value*>(bound.inputs[0]);
  ValueType type = x->type;
  Terms starts(x->rank(), Term(0));
  Integers steps(x->rank(), 1);
  for (int n = 0; n < std::ssize(cuts); ++n) {
    const auto& [axis, start, end, step] = cuts[n];
    if (!cuts[n].moves()) continue;
    const Dim dim = x->shape()[axis];
    const std::optional<Dim> start_shift = shift_of(start, dim), end_shift = shift_of(end, dim);
    if (!start_shift || !end_shift || step < 1 || step > dim.high()) return nullptr;
    const Dim span = as_dim((end + *end_shift) - (start + *start_shift)).value_or(0);
    if (span.low() < 0 || span.high() < 1) return nullptr;
    // A start that is written in the loop's own iteration lets its gradient stack the slices (autodiff/slices.h).
    const bool is_own = nesting.iteration && std::ranges::none_of(subterms(start), [](Term part) {
                          return part.kind() == TermKind::Index && part.id() != 0;
                        });
    const Term found = is_own || !start.has(TermKind::Index)
                           ? substitute(start, {is_own ? read(nesting.iteration, {}) : Term()})
                           : cast(read(std::get<Value*>(bound.inputs[1]), {n}), DType::I64);
    starts[axis] = clamp(found + *start_shift, 0, dim - span);
    steps[axis] = step;
    type.shape[axis] = ceil_div(span, step);
  }
  return builder.map(type, [&](Terms i) {
    for (size_t axis = 0; axis < i.size(); ++axis) i[axis] = i[axis] * steps[axis] + starts[axis];
    return read(x, i);
  });
}

Value* add_fixed_cuts(Builder& builder, Value* x, const std::vector<Cut>& cuts) {
  Terms starts, ends;
  Integers axes, steps;
  for (const Cut& cut : cuts) {
    if (cut.moves()) continue;
    starts.push_back(cut.start);
    ends.push_back(cut.end);
    axes.push_back(cut.axis);
    steps.push_back(cut.step);
  }
  if (axes.empty()) return x;
  const auto list = [&](const Terms& terms) { return spelled_out(builder, {DType::I64, {std::ssize(terms)}}, terms); };
  return call_builtin(builder, "Slice", {x, list(starts), list(ends), Tensor::of_ints(axes), Tensor::of_ints(steps)});
}

}  // namespace

Value* add_moving_slice(Builder& builder, const Request& request, const Nesting& nesting) {
  if (request.op != Registry::builtins().get("Slice")) return nullptr;
  try {
    BoundRequest bound = bind_signature(request);
    const auto* literal = std::get_if<Tensor>(bound.inputs.data());
    const auto cuts =
        cuts_of(bound, literal ? literal->type().rank() : std::get<Value*>(bound.inputs[0])->rank(), nesting);
    if (!cuts) return nullptr;
    if (literal) bound.inputs[0] = builder.constant(*literal);
    Value* moved = add_moving_cuts(builder, bound, *cuts, nesting);
    return moved ? add_fixed_cuts(builder, moved, *cuts) : nullptr;
  } catch (const InputError&) {
    return nullptr;  // Slice's own definition reports any mistake.
  }
}

}  // namespace heddle
