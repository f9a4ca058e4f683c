#include "compiler/ops/custom/compute/emit.h"

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/builder/casts.h"
#include "compiler/builder/idioms.h"
#include "compiler/expr/arithmetic.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"
#include "compiler/terms/subscripts.h"
#include "runtime/support/messages.h"

namespace heddle::compute {
namespace {

using expr::as_computed, expr::fold, expr::truth, expr::unify;
using Kind = Formula::Kind;

Term never() { return Scalar::from_bool(false); }

ReduceOp reduce_op(Reducer reducer) {
  switch (reducer) {
    case Reducer::Sum:
    case Reducer::Mean: return ReduceOp::Sum;
    case Reducer::Prod: return ReduceOp::Prod;
    case Reducer::Max:
    case Reducer::ArgMax: return ReduceOp::Max;
    case Reducer::Min:
    case Reducer::ArgMin: return ReduceOp::Min;
  }
  HEDDLE_UNREACHABLE();
}

// As in NumPy, a NaN is both the largest and the smallest.
Term beats(Term value, Term best, ReduceOp op) {
  return (op == ReduceOp::Max ? gt(value, best) : lt(value, best)) | (is_nan(value) & ~is_nan(best));
}

class Emitter {
 public:
  Emitter(Builder& builder, const Equation& equation)
      : builder_(builder), equation_(equation), indices_(equation.extents.size()) {}

  Value* tensor(const Storage& storage) {
    const Dims shape = open(equation_.variables);
    rank_ = shape.size();
    const Term body = term(equation_.value, storage.dtype.value_or(storage.if_float.value_or(DType::F32)));
    const DType unstated = is_float(body.dtype()) ? storage.if_float.value_or(body.dtype()) : body.dtype();
    const ValueType type{storage.dtype.value_or(unstated), shape};
    if (last_ && last_->type == type && body == read(last_, axes_)) return last_;
    return builder_.statement(type, {.body = body});
  }

 private:
  // Runs `make` for the points where a condition holds.
  template <class Make>
  Term guarded(Term condition, Make make) {
    guards_.push_back(condition);
    const Term result = make();
    guards_.pop_back();
    return result;
  }

  // Code that no point reaches is still built, for its dtype, but it reads nothing.
  bool is_dead() const { return std::ranges::count(guards_, never()) > 0 || std::ranges::count(extents_, 0) > 0; }

  // Brings variables into scope as the next indices, and returns their extents.
  Dims open(std::span<const int> variables) {
    Dims extents;
    for (const int variable : variables) {
      indices_[variable].clear();
      for (const Dim extent : equation_.extents[variable]) {
        extents.push_back(extent);
        check_shape(extents);
        axes_.push_back(index(static_cast<int>(axes_.size()), extent == 0 ? 1 : extent));
        extents_.push_back(extent);
        indices_[variable].push_back(axes_.back());
      }
    }
    return extents;
  }

  void close(size_t count) {
    axes_.resize(axes_.size() - count);
    extents_.resize(axes_.size());
  }

  // `around` is the dtype of the floats that this one will meet.
  Term term(const Formula& formula, DType around) {
    const DType real = formula.real.value_or(around == DType::F64 ? DType::F64 : DType::F32);
    switch (formula.kind) {
      case Kind::Known: return number(formula.known, real);
      case Kind::Index: return indices_[formula.variables[0]][0];
      case Kind::Read: return element(formula, real);
      case Kind::Operation: return operation(formula, real);
      case Kind::Call:
        if (formula.source->function == Function::Select) return choice(formula, real);
        return expr::call(formula.source->function, operands(formula, real), real_among(formula, real));
      case Kind::Cast: return as_computed(user_cast(term(formula.operands[0], real), formula.source->dtype));
      case Kind::Reduction: return reduction(formula, real_among(formula, real));
      case Kind::Loop: break;
    }
    HEDDLE_UNREACHABLE();
  }

  static Term number(const Datum& known, DType real) {
    if (const auto* fixed = known.as<Scalar>()) return as_computed(*fixed, real);
    const Term ranged = to_term(known);
    return is_float(ranged.dtype()) ? cast(ranged, real) : as_computed(ranged);
  }

  // It differs from the formula's own where its result is not a float, as a comparison's is not.
  static DType real_among(const Formula& formula, DType real) { return widest_real(formula.operands).value_or(real); }

  Terms operands(const Formula& formula, DType real) {
    Terms terms;
    const DType among = real_among(formula, real);
    for (const Formula& operand : formula.operands) terms.push_back(term(operand, among));
    return terms;
  }

  Term operation(const Formula& formula, DType real) {
    const Operator op = formula.source->op;
    if (op != Operator::And && op != Operator::Or) {
      const Terms terms = operands(formula, real);
      const DType among = real_among(formula, real);
      if (op == Operator::In) return expr::is_among(terms[0], std::span(terms).subspan(1), among);
      return expr::operate(op, terms, among, formula.source->location);
    }
    const Term left = truth(term(formula.operands[0], real));
    const Term right =
        guarded(op == Operator::And ? left : ~left, [&] { return truth(term(formula.operands[1], real)); });
    if (!right.has(TermKind::Read)) return op == Operator::And ? left & right : left | right;
    return op == Operator::And ? select(left, right, never()) : select(left, ~never(), right);
  }

  Term choice(const Formula& formula, DType real) {
    const Term condition = truth(term(formula.operands[0], real));
    std::array sides = {guarded(condition, [&] { return term(formula.operands[1], real); }),
                        guarded(~condition, [&] { return term(formula.operands[2], real); })};
    unify(sides, real);
    return select(condition, sides[0], sides[1]);
  }

  // The guards that sizes alone decide, and whether those are all.
  std::pair<Term, bool> size_guards() const {
    std::pair result(always(), true);
    for (const Term guard : guards_) {
      const std::optional<Dim> holds = as_dim(guard);
      result = {holds ? result.first & ne(*holds, 0) : result.first, result.second && holds};
    }
    return result;
  }

  // The sizes at which some guard's indices can only be 0, and it is false there. With fixed dims that code is dead.
  Term is_guarded_away() const {
    Term any = never();
    for (const Term guard : guards_) {
      const std::optional<Dim> holds = as_dim(substitute(guard, Terms(extents_.size(), 0)));
      if (!holds) continue;
      Term is_false = eq(*holds, 0);
      for (size_t id = 0; id < extents_.size(); ++id) {
        if (uses_index(guard, static_cast<int>(id))) is_false = is_false & le(extents_[id], 1);
      }
      any = any | is_false;
    }
    return any;
  }

  // The sizes at which each index in scope has values.
  Term has_points() const {
    Term all = always();
    for (const Dim extent : extents_) all = all & lt(0, extent);
    return all;
  }

  // Proofs about subscripts take a dim that divides to be positive. That is so wherever an index's extent is a multiple
  // of it. Elsewhere this spells out that dividing by 0 gives 0.
  Term with_positive_divisors(Term position) const {
    return transform(position, [&](Term part) {
      const bool is_mod = part.is(ScalarOp::FloorMod);
      const std::optional<Dim> divisor = divisor_of(part, is_mod ? ScalarOp::FloorMod : ScalarOp::FloorDiv);
      if (!divisor || divisor->low() > 0) return part;
      for (size_t id = 0; id < extents_.size(); ++id) {
        if (uses_index(part, static_cast<int>(id)) && is_multiple(extents_[id], *divisor)) return part;
      }
      const Term result = apply(part.op(), part.operand(0), maximum(*divisor, 1));
      return is_mod ? result : zero_unless(lt(0, *divisor), result);
    });
  }

  Term subscript(const Formula& formula, const Formula& owner, size_t axis) {
    Term position = term(formula, DType::F32);
    const bool is_whole = position.kind() == TermKind::Constant &&
                          position.value().to(DType::I64).to(position.dtype()) == position.value();
    if (is_float(position.dtype()) && !is_whole) {
      fail_input(formula.source->location, "a subscript must be an integer; // divides to one, and i64() casts to one");
    }
    position = with_positive_divisors(cast(position, DType::I64));
    const Dim extent = shape_read(owner)[axis];
    if (is_dead() || is_within(position, extent)) return position;
    ++guarded_subscripts_;
    if (formula.spans_axis) return position;
    const Verdict verdict = judge_subscript(position, extent, guards_);
    const auto reaching = [&](Dim value) {
      return fmt::format("the subscript {} reaches {}, but axis {} of {} has size {}", to_string(*formula.source),
                         value, axis, to_string(owner.source->operands[0]), extent);
    };
    if (verdict.bad_value) throw InputError(reaching(*verdict.bad_value), formula.source->location);
    if (verdict.is_safe) return position;

    // Where the sizes alone decide, one check of them spares the kernel a check of each element.
    const auto [is_chosen, is_exact] = size_guards();
    const bool is_ranged = position.is_ranged() || !extent.is_fixed() || is_chosen.is_ranged();
    const auto ends = is_exact && is_ranged ? exact_ends(position) : std::nullopt;
    if (!ends) return checked(position, extent);
    const Term is_skipped = ~(is_chosen & has_points());
    blamed_on(formula.source->location, "", [&] {
      builder_.require(is_skipped | le(0, ends->front()), [&] { return reaching(ends->front()); });
      builder_.require(is_skipped | lt(ends->back(), extent), [&] { return reaching(ends->back()); });
    });
    return position;
  }

  Value* table(const Data& list, DType real) {
    Terms items;
    for (const Datum& item : list) items.push_back(to_term(item));
    const bool has_float = std::ranges::any_of(items, is_float, &Term::dtype);
    const bool has_u64 = std::ranges::count(items, DType::U64, &Term::dtype) > 0;
    return spelled_out(builder_, {has_float ? real : has_u64 ? DType::U64 : DType::I64, {std::ssize(list)}}, items);
  }

  Term element(const Formula& formula, DType real) {
    const auto* list = formula.known.as<Data>();
    const Value* tensor = list ? table(*list, real) : *formula.known.as<Value*>();
    Terms subscripts;
    for (const Formula& operand : formula.operands) {
      if (operand.source->kind != Expression::Kind::Ellipsis) {
        subscripts.push_back(subscript(operand, formula, subscripts.size()));
        continue;
      }
      for (size_t left = tensor->rank() + 1 - formula.operands.size(); left > 0; --left) {
        const bool broadcasts = tensor->shape()[subscripts.size()].high() == 1;
        subscripts.push_back(broadcasts ? Term(0) : indices_[operand.variables[0]].end()[-static_cast<int>(left)]);
      }
    }
    return as_computed(is_dead() ? Term(Scalar::from_int(0, tensor->dtype())) : read(tensor, subscripts));
  }

  // Makes a statement that reduces over the last `count` indices, and reads it at the others that it depends on.
  Term materialise(Term body, ReduceOp op, size_t count, bool keeps_guards) {
    const Term nothing = identity(op, body.dtype());
    if (is_dead()) return nothing;
    if (count == 0) return body;
    for (size_t i = guards_.size(); keeps_guards && i-- > 0;) body = select(guards_[i], body, nothing);
    const size_t outer = axes_.size() - count;
    // The new statement runs even where an index that it ignores has no values, and its subscripts may then be bad.
    for (size_t id = 0; keeps_guards && id < outer; ++id) {
      if (!uses_index(body, static_cast<int>(id))) body = select(lt(0, extents_[id]), body, nothing);
    }
    ValueType type{body.dtype()};
    Terms subscripts, renumbered(axes_.size());
    for (size_t id = 0; id < outer; ++id) {
      // Keeping the tensor's own axes of size 1 lets a statement that is one reduction be just that.
      if (!uses_index(body, static_cast<int>(id)) && (id >= rank_ || extents_[id] != 1)) continue;
      renumbered[id] = index(type.rank(), extents_[id]);
      type.shape.push_back(extents_[id]);
      subscripts.push_back(axes_[id]);
    }
    const Dims reduced(extents_.end() - static_cast<int>(count), extents_.end());
    std::ranges::copy(indices(reduced, type.rank()), renumbered.end() - static_cast<int>(count));
    last_ = builder_.statement(type, {substitute(body, renumbered), op, reduced});
    return read(last_, subscripts);
  }

  // The first position that holds the extreme. It is in range even if nothing compares equal.
  Term position_of_extreme(Term body, ReduceOp op, const Dims& extents, bool keeps_guards) {
    const Term best = materialise(body, op, extents.size(), keeps_guards);
    if (is_dead()) return 0;
    const Term position = flatten(Terms(axes_.end() - std::ssize(extents), axes_.end()), extents);
    const Term is_best = (op == ReduceOp::Max ? ge(body, best) : le(body, best)) | is_nan(body);
    return materialise(select(is_best, position, element_count(extents) - 1), ReduceOp::Min, extents.size(),
                       keeps_guards);
  }

  static Term position_among(const Terms& values, ReduceOp op) {
    const Term best = fold(combiner(op), values);
    Terms positions;
    for (const Term value : values) {
      positions.push_back(select(beats(best, value, op), std::ssize(values) - 1, std::ssize(positions)));
    }
    return fold(ScalarOp::Min, positions);
  }

  Term reduction(const Formula& formula, DType real) {
    const Reducer reducer = formula.source->reducer;
    const ReduceOp op = reduce_op(reducer);
    const bool gives_position = reducer == Reducer::ArgMax || reducer == Reducer::ArgMin;
    const bool keeps_bools = reducer == Reducer::Max || reducer == Reducer::Min;
    Terms parts;
    Dim count = 0;
    for (const Formula& loop : formula.operands) {
      const int64_t guarded_before = guarded_subscripts_;
      const Dims extents = open(loop.variables);
      Term body = term(loop.operands[0], real);
      if (body.dtype() == DType::Bool && !keeps_bools) body = cast(body, DType::I64);
      const bool keeps_guards = guarded_subscripts_ > guarded_before;
      parts.push_back(gives_position && !loop.variables.empty() ? position_of_extreme(body, op, extents, keeps_guards)
                                                                : materialise(body, op, extents.size(), keeps_guards));
      close(extents.size());
      count += element_count(extents);
    }
    if (gives_position && count.low() == 0 && !is_dead()) {
      const Term is_skipped = is_guarded_away() | ~has_points();
      const auto message = [&] { return fmt::format("{} of nothing has no value", name_of(reducer)); };
      blamed_on(formula.source->location, "", [&] { builder_.require(is_skipped | lt(0, count), message); });
    }
    if (parts.empty()) parts.emplace_back(identity(op, keeps_bools ? real : DType::I64));
    unify(parts, real);
    if (gives_position)
      return formula.operands.size() == 1 && !formula.operands[0].variables.empty() ? parts[0]
                                                                                    : position_among(parts, op);
    const Term total = fold(combiner(op), parts);
    return reducer == Reducer::Mean ? cast(total, real) / cast(count, real) : total;
  }

  Builder& builder_;
  const Equation& equation_;
  std::vector<Terms> indices_;  // Of each variable.
  // The indices in scope by id, the first `rank_` being the tensor's own.
  Terms axes_;
  Dims extents_;
  size_t rank_ = 0;
  Terms guards_;                    // The conditions of the selects around, outermost first.
  int64_t guarded_subscripts_ = 0;  // So far: those that may rely on the guards.
  Value* last_ = nullptr;           // The latest reduction.
};

}  // namespace

Value* emit(Builder& builder, const Equation& equation, const Storage& storage) {
  return Emitter(builder, equation).tensor(storage);
}

}  // namespace heddle::compute
