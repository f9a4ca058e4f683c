#include "compiler/eval/statement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <deque>
#include <unordered_map>

#include "runtime/support/error.h"

namespace heddle {
namespace {

// Evaluates a term at one point after another. A subterm is computed when it is first wanted, so a select skips its
// other side, and is kept until an index that it uses moves.
class Interpreter {
 public:
  Interpreter(Term body, const Shape& extents, const std::vector<Tensor>& inputs, const LiveSizes& sizes)
      : extents_(extents), inputs_(inputs), point_(extents.size()), moved_(extents.size() + 1, 1) {
    const Terms terms = subterms(body);
    std::unordered_map<Term, Step*> steps;
    steps_.reserve(terms.size());
    for (const Term term : terms) {
      Step& step = steps_.emplace_back(Step{term, term.kind(), term.op(), term.id()});
      if (term.kind() == TermKind::Index) step.level = term.id() + 1;
      if (term.kind() == TermKind::Size) step.number = live_value(term, sizes);
      if (term.kind() == TermKind::Checked) step.number = live_value(term.extent(), sizes);
      for (const Term operand : term.operands()) {
        step.operands.push_back(steps.at(operand));
        step.level = std::max(step.level, step.operands.back()->level);
      }
      steps.emplace(term, &step);
    }
  }

  // Holds one index at a position, from the first point on. Its extent must have been given as 1.
  void restart(int axis, int64_t position) {
    held_ = {axis, position};
    std::ranges::fill(moved_, ++clock_);
  }

  // The term's value here. Then moves to the next point, in row-major order.
  Scalar next() {
    const Scalar value = get(steps_.back());
    advance();
    return value;
  }

  // Whether the term is a product of two f32 Reads, whose subscripts have the last index only by itself.
  bool is_plain_product() const {
    const Step& root = steps_.back();
    const auto is_plain = [&](const Step* subscript) {
      return subscript->level < std::ssize(extents_) || subscript->kind == TermKind::Index;
    };
    return root.term.is(ScalarOp::Mul) && root.term.dtype() == DType::F32 &&
           std::ranges::all_of(root.operands, [&](const Step* factor) {
             return factor->kind == TermKind::Read && factor->level == std::ssize(extents_) &&
                    !factor->term.has(TermKind::Checked) && std::ranges::all_of(factor->operands, is_plain);
           });
  }

  // For such a product: what summing `next` along the last index gives, bit for bit. Real models spend their time here.
  Scalar sum_along_last() {
    std::array<const std::byte*, 2> places{};
    std::array<int64_t, 2> strides{};
    for (const int side : {0, 1}) {
      const Step& factor = *steps_.back().operands[side];
      const Tensor& tensor = inputs_[factor.id];
      places[side] = tensor.bytes().span.data() + offset_of(factor) * sizeof(float);
      for (size_t axis = 0; const Step* subscript : factor.operands) {
        strides[side] = strides[side] * tensor.shape()[axis] + (subscript->level == factor.level ? sizeof(float) : 0);
        HEDDLE_ASSERT(subscript->level < factor.level || extents_.back() <= tensor.shape()[axis]);
        ++axis;
      }
    }
    double total = identity(ReduceOp::Sum, DType::F64).as_float();
    for (int64_t k = 0; k < extents_.back(); ++k) {
      std::array<float, 2> factors{};
      for (const int side : {0, 1}) std::memcpy(&factors[side], places[side] + k * strides[side], sizeof(float));
      total += factors[0] * factors[1];
    }
    point_.back() = extents_.back() - 1;
    advance();
    return Scalar::from_float(total, DType::F64);
  }

 private:
  void advance() {
    ++clock_;
    for (size_t axis = point_.size(); axis-- > 0;) {
      moved_[axis + 1] = clock_;
      if (++point_[axis] < extents_[axis]) break;
      point_[axis] = 0;
    }
  }

  struct Step {
    Term term;
    TermKind kind;
    ScalarOp op;
    int id;
    int level = 0;       // One more than the innermost index that it uses.
    int64_t number = 0;  // A Size's value, or the extent of a Checked.
    std::vector<Step*> operands;
    Scalar value;
    int64_t computed = 0;
  };

  Scalar get(Step& step) {
    if (step.computed < moved_[step.level]) {
      step.value = compute(step);
      step.computed = clock_;
    }
    return step.value;
  }

  Scalar compute(const Step& step) {
    switch (step.kind) {
      case TermKind::Constant: return step.term.value();
      case TermKind::Index: return Scalar::from_int(step.id == held_.first ? held_.second : point_[step.id]);
      case TermKind::Read: return inputs_[step.id].at(offset_of(step));
      case TermKind::Cast: return get(*step.operands[0]).to(step.term.dtype());
      case TermKind::Checked: return check(get(*step.operands[0]), step.number);
      case TermKind::Size: return Scalar::from_int(step.number);
      case TermKind::Apply: return apply(step);
      case TermKind::Local: break;
    }
    HEDDLE_UNREACHABLE();
  }

  Scalar apply(const Step& step) {
    const Scalar first = get(*step.operands[0]);
    if (step.op == ScalarOp::Select) return get(*step.operands[first.as_bool() ? 1 : 2]);
    const std::array operands = {first, get(*step.operands.back())};
    return evaluate(step.op, std::span(operands).first(step.operands.size()));
  }

  int64_t offset_of(const Step& step) {
    const Tensor& tensor = inputs_[step.id];
    int64_t offset = 0;
    for (size_t axis = 0; axis < step.operands.size(); ++axis) {
      const int64_t subscript = get(*step.operands[axis]).as_int();
      HEDDLE_ASSERT(subscript >= 0 && subscript < tensor.shape()[axis]);
      offset = offset * tensor.shape()[axis] + subscript;
    }
    return offset;
  }

  static Scalar check(Scalar subscript, int64_t extent) {
    if (subscript.as_int() >= 0 && subscript.as_int() < extent) return subscript;
    throw CheckError(fmt::format("an index is out of range: {} is not in [0, {})", subscript.as_int(), extent));
  }

  const Shape& extents_;
  const std::vector<Tensor>& inputs_;
  std::vector<Step> steps_;
  Shape point_;
  std::vector<int64_t> moved_;  // By level: when that index or one outside it last moved.
  int64_t clock_ = 1;
  std::pair<int, int64_t> held_{-1, 0};
};

// No dtype is wider than f64, so what each addition rounds away is summed apart (Neumaier).
Scalar sum_doubles(Interpreter& body, int64_t steps) {
  double total = identity(ReduceOp::Sum, DType::F64).as_float(), lost = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const double term = body.next().as_float(), next = total + term;
    lost += std::abs(total) >= std::abs(term) ? (total - next) + term : (term - next) + total;
    total = next;
  }
  return Scalar::from_float(std::isfinite(total) && lost != 0 ? total + lost : total, DType::F64);
}

Scalar reduce(Interpreter& body, ReduceOp op, int64_t steps, DType dtype) {
  if (op == ReduceOp::Sum && dtype == DType::F64) return sum_doubles(body, steps);
  const DType wide = is_float(dtype) ? DType::F64 : dtype;
  const ScalarOp combine = combiner(op);
  Scalar total = identity(op, wide);
  for (int64_t step = 0; step < steps; ++step) total = evaluate(combine, std::array{total, body.next().to(wide)});
  return total;
}

}  // namespace

Tensor evaluate(const Statement& statement, const TensorType& type, const std::vector<Tensor>& inputs,
                const LiveSizes& sizes) {
  Shape extents = type.shape;
  const Shape reduced = live_shape(statement.reduced, sizes);
  extents.insert(extents.end(), reduced.begin(), reduced.end());
  Interpreter body(statement.body, extents, inputs, sizes);
  Tensor result(type);
  const int64_t size = type.size(), steps = element_count(reduced);
  const bool is_product =
      statement.reduction == ReduceOp::Sum && reduced.size() == 1 && steps > 0 && body.is_plain_product();
  for (int64_t i = 0; i < size; ++i) {
    result.set(i, is_product            ? body.sum_along_last()
                  : statement.reduction ? reduce(body, *statement.reduction, steps, type.dtype)
                                        : body.next());
  }
  return result;
}

std::vector<Tensor> evaluate(const Recurrence& recurrence, const std::vector<TensorType>& types,
                             std::vector<Tensor> inputs, const LiveSizes& sizes) {
  const size_t first = inputs.size();
  for (const TensorType& type : types) inputs.emplace_back(type);
  std::deque<Shape> extents;
  std::deque<Interpreter> bodies;
  for (size_t i = 0; const auto& [statement, axis] : recurrence.members) {
    Shape& own = extents.emplace_back(types[i++].shape);
    own[axis] = 1;
    std::ranges::copy(live_shape(statement.reduced, sizes), std::back_inserter(own));
    bodies.emplace_back(statement.body, own, inputs, sizes);
  }
  const int64_t steps = types[0].shape[recurrence.members[0].axis];
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = recurrence.runs_backwards ? steps - 1 - done : done;
    for (size_t i = 0; i < types.size(); ++i) {
      const auto& [statement, axis] = recurrence.members[i];
      const int64_t inner = strides_of(types[i].shape)[axis];
      const int64_t terms = element_count(live_shape(statement.reduced, sizes));
      bodies[i].restart(axis, step);
      for (int64_t n = 0; n < types[i].size() / steps; ++n) {
        const Scalar value =
            statement.reduction ? reduce(bodies[i], *statement.reduction, terms, types[i].dtype) : bodies[i].next();
        inputs[first + i].set((n / inner * steps + step) * inner + n % inner, value);
      }
    }
  }
  return {inputs.begin() + static_cast<std::ptrdiff_t>(first), inputs.end()};
}

}  // namespace heddle
