#include "codegen/loop/lowering.h"

#include <algorithm>
#include <limits>

#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "runtime/support/error.h"

namespace heddle::loop {
namespace {

// The ids of a schedule's terms are clear of a kernel's own. The lane of width w has the id kLaneIds + w.
constexpr int kLaneIds = 1 << 20;
constexpr int kFreshIds = 1 << 21;

bool is_lane(Term term) { return term.kind() == TermKind::Index && term.id() > kLaneIds && term.id() < kFreshIds; }

bool fits_i32(Term term) {
  const Range range = term.range();
  return range.low >= std::numeric_limits<int32_t>::min() && range.high <= std::numeric_limits<int32_t>::max();
}

bool is_sum(Term term) { return (term.is(ScalarOp::Add) || term.is(ScalarOp::Sub)) && is_bounded(term); }

// An index as the part that is the same in every lane, the part that is not, and a constant.
struct Parts {
  Term uniform = 0, varying = 0;
  int64_t constant = 0;
  std::optional<int64_t> stride;  // If `varying` is that multiple of the lane.
};

Parts split(Lowering& lowering, Term term) {
  const Linear linear = to_linear(term);
  Parts parts{.constant = linear.constant};
  for (const auto& [atom, coefficient] : linear.parts) {
    if (lowering.lanes_of(atom) == 1) {
      parts.uniform = parts.uniform + atom * coefficient;
    } else {
      parts.stride = is_lane(atom) && parts.varying == Term(0) ? std::optional(coefficient) : std::nullopt;
      parts.varying = parts.varying + atom * coefficient;
    }
  }
  return parts;
}

// Whether what was computed under one guard serves under another, as it does inside the Selects that narrow the first.
bool covers(Term wide, Term narrow) {
  while (narrow && narrow != wide && narrow.is(ScalarOp::And)) narrow = narrow.operand(0);
  return !wide || narrow == wide;
}

Expr as_unsigned(const Expr& value) { return cast(value, value.dtype() == DType::I32 ? DType::U32 : DType::U64); }

// Whether a load can do without its guard. A GPU's idle thread must also keep off a buffer that the kernel updates in
// place, where it would race with the thread that owns the element.
bool may_always_read(const Array& array, Term offset, bool is_gpu) {
  return is_within(offset, array.size) && !(is_gpu && array.space == Space::Global && !array.read_only);
}

// The f32 that has the same value as this f64, or null if that isn't sure to be one.
Term exactly_f32(Term wide) {
  if (wide.kind() == TermKind::Constant)
    return cast(cast(wide, DType::F32), DType::F64) == wide ? cast(wide, DType::F32) : Term();
  if (wide.kind() != TermKind::Cast) return {};
  const Term from = wide.operand(0);
  return from.dtype() == DType::F32 || size_of(from.dtype()) <= 2 ? cast(from, DType::F32) : Term();
}

// The a, b and c of f32(f64(a) * f64(b) + f64(c)), or nothing. That is how a graph spells a fused multiply-add, since
// the product is exact in f64.
Terms fused_operands(Term term) {
  const Term sum = term.operand(0);
  if (term.dtype() != DType::F32 || sum.dtype() != DType::F64 || !sum.is(ScalarOp::Add)) return {};
  const int side = sum.operand(0).is(ScalarOp::Mul) ? 0 : 1;
  const Term product = sum.operand(side);
  if (!product.is(ScalarOp::Mul)) return {};
  const Terms operands = {exactly_f32(product.operand(0)), exactly_f32(product.operand(1)),
                          exactly_f32(sum.operand(1 - side))};
  return std::ranges::count(operands, Term()) == 0 ? operands : Terms();
}

}  // namespace

Term Point::operator()(Term term) const {
  return transform(term, [&](Term part) {
    if (part.kind() != TermKind::Index && part.kind() != TermKind::Local) return part;
    const Terms& replacements = part.kind() == TermKind::Index ? indices : locals;
    return part.id() < replacements.size() && replacements[part.id()] ? replacements[part.id()] : part;
  });
}

Term both(Term a, Term b) {
  if (a && b) return a & b;
  return a ? a : b;
}

Lowering::Lowering(Builder& builder, const Kernel& kernel, const Target& target)
    : builder_(builder), is_gpu_(target.is_gpu()), next_id_(kFreshIds) {
  for (const auto& [dtype, size] : kernel.inputs) {
    const bool stays = std::ranges::count(kernel.in_place, std::optional<int>(inputs_.size())) == 0;
    inputs_.push_back(builder.parameter(dtype, size, is_gpu_ ? kBufferAlignment : 1, stays));
  }
  for (const auto& [dtype, size] : kernel.outputs) {
    outputs_.push_back(builder.parameter(dtype, size, kBufferAlignment, false));
  }
  if (kernel.site_count > 0) status_ = builder.parameter(DType::U32, kernel.site_count, size_of(DType::U32), false);
  const Terms sizes = sizes_of(kernel);
  if (sizes.empty()) return;
  const Array values = builder.parameter(DType::I64, sizes.size(), size_of(DType::I64), true);
  for (int i = 0; const Term size : sizes) {
    const Expr value = cast(loop::load(loop::address(values, i32(i++))), index_dtype(size));
    known_[size].push_back({{}, builder_.let(value, "size")});
  }
}

Term Lowering::index(const Expr& value, Dim extent) {
  const Term term = heddle::index(next_id_++, extent);
  if (term.kind() == TermKind::Index) known_[term].push_back({{}, builder_.let(cast(value, index_dtype(term)), "i")});
  return term;
}

Term Lowering::lane(int lanes) { return heddle::index(kLaneIds + lanes, lanes); }

Term Lowering::local(const Expr& value) {
  const Term term = heddle::local(next_id_++, widened(value.dtype()));
  facts_[term] = {.lanes = value.lanes()};
  known_[term].push_back({{}, builder_.let(cast(value, term.dtype()))});
  return term;
}

void Lowering::bind(Term term, const Expr& value, Term guard) {
  HEDDLE_ASSERT(value.type() == (Type{term.dtype(), lanes_of(term)}));
  known_[term].push_back({facts(term).needs_guard ? guard : Term(), builder_.define(cast(value, index_dtype(term)))});
}

void Lowering::loop(Dim extent, const std::function<void(Term)>& body) {
  if (extent == 1) return body(0);
  if (extent.high() < 1) return;
  const Expr end = offset(extent);
  builder_.loop(cast(i64(0), end.dtype()), end, 1, [&](const Expr& variable) { body(index(variable, extent)); });
}

void Lowering::when(Term guard, const std::function<void()>& body) { builder_.when(mask(guard, 1), body); }

int Lowering::lanes_of(Term term) { return facts(term).lanes; }

Expr Lowering::value(Term term, Term guard) { return cast(evaluate(term, guard), term.dtype()); }

Expr Lowering::value_as(DType dtype, Term term, Term guard) {
  const bool was_widened = is_storage_only(dtype) && term.kind() == TermKind::Cast && term.operand(0).dtype() == dtype;
  return cast(evaluate(was_widened ? term.operand(0) : term, guard), dtype);
}

Expr Lowering::offset(Term term, Term guard) { return evaluate(term, guard); }

Expr Lowering::address(const Array& array, Term offset, Term guard) {
  const Parts parts = split(*this, offset);
  const int lanes = lanes_of(offset);
  if (lanes > 1 && !parts.stride) return loop::address(array, evaluate(offset, guard));
  // The constant stays in sight, to become the instruction's displacement.
  const Expr uniform = evaluate(parts.uniform, guard);
  const Expr first = (fits_i32(offset) ? uniform : cast(uniform, DType::I64)) + parts.constant;
  if (lanes > 1 && parts.stride != 1) return loop::address(array, ramp(first, *parts.stride, lanes));
  return loop::address(array, first, known_divisor(parts.uniform + parts.constant));
}

Expr Lowering::load(const Array& array, Term offset, Term guard) {
  const int lanes = lanes_of(offset);
  const Expr place = address(array, offset, guard);
  return loop::load(place, lanes, may_always_read(array, offset, is_gpu_) ? Expr() : mask(guard, lanes));
}

void Lowering::write(const Array& array, Term offset, const Expr& value, Term guard) {
  const int lanes = lanes_of(offset);
  const Expr place = address(array, offset, guard);
  builder_.write(place, broadcast(cast(value, array.dtype), lanes), mask(guard, lanes));
}

void Lowering::store(const Store& store, const Point& point, Term guard) {
  const Array& array = outputs_[store.output];
  write(array, point(store.offset), value_as(array.dtype, point(store.value), guard), guard);
}

Lowering::Facts Lowering::facts(Term term) {
  if (const auto found = facts_.find(term); found != facts_.end()) return found->second;
  Facts result{
      .lanes = is_lane(term) ? static_cast<int>(term.extent().fixed()) : 1,
      .needs_guard = term.kind() == TermKind::Checked ||
                     (term.kind() == TermKind::Read && !may_always_read(inputs_[term.id()], term.operand(0), is_gpu_)),
  };
  for (const Term operand : term.operands()) {
    const Facts inner = facts(operand);
    HEDDLE_ASSERT(inner.lanes == 1 || result.lanes == 1 || inner.lanes == result.lanes);
    result = {std::max(result.lanes, inner.lanes), result.needs_guard || inner.needs_guard};
  }
  return facts_[term] = result;
}

Expr Lowering::find(Term term, Term guard) const {
  const auto found = known_.find(term);
  if (found == known_.end()) return {};
  for (auto known = found->second.rbegin(); known != found->second.rend(); ++known) {
    if (covers(known->guard, guard) && builder_.in_scope(known->value)) return known->value;
  }
  return {};
}

// The result has the dtype index_dtype(term).
Expr Lowering::evaluate(Term term, Term guard) {
  if (!facts(term).needs_guard) guard = {};
  if (Expr known = find(term, guard)) return known;
  Expr result = builder_.let(cast(compute(term, guard), index_dtype(term)));
  known_[term].push_back({guard, result});
  return result;
}

Expr Lowering::compute(Term term, Term guard) {
  switch (term.kind()) {
    case TermKind::Constant: return constant(term.value());
    case TermKind::Index:
    case TermKind::Local:
      if (!is_lane(term)) fail_internal("the schedule gave no value to {}", heddle::to_string(term));
      return ramp(i32(0), 1, lanes_of(term));
    case TermKind::Size:
      if (term.operands().empty()) fail_internal("the kernel has no size {}", heddle::to_string(term));
      return evaluate(term.operand(0), {});
    case TermKind::Read: return load(inputs_[term.id()], term.operand(0), guard);
    case TermKind::Cast:
      if (const Terms fused = fused_operands(term); !fused.empty()) {
        Exprs operands;
        for (const Term operand : fused) operands.push_back(evaluate(operand, guard));
        return fma(operands[0], operands[1], operands[2]);
      }
      return cast(evaluate(term.operand(0), guard), term.dtype());
    case TermKind::Apply:
      if (term.is(ScalarOp::Select)) return compute_select(term, guard);
      return is_sum(term) ? compute_sum(term, guard) : compute_apply(term, guard);
    case TermKind::Checked: return compute_checked(term, guard);
  }
  HEDDLE_UNREACHABLE();
}

Expr Lowering::compute_apply(Term term, Term guard) {
  const ScalarOp op = term.op();
  const DType dtype = common_dtype(term);
  Exprs operands;
  for (const Term operand : term.operands()) operands.push_back(cast(evaluate(operand, guard), dtype));
  if (Expr own = own_arithmetic ? own_arithmetic(term, operands) : Expr()) return own;
  if (is_bounded(term)) {
    if (op == ScalarOp::Add) return operands[0] + operands[1];
    if (op == ScalarOp::Sub) return operands[0] - operands[1];
    if (op == ScalarOp::Mul) return operands[0] * operands[1];
    const bool floors = op == ScalarOp::FloorDiv || op == ScalarOp::FloorMod;
    if (floors && term.operand(0).range().low >= 0 && term.operand(1).range().low >= 0) {
      return apply(op == ScalarOp::FloorDiv ? ScalarOp::Div : ScalarOp::Rem,
                   {as_unsigned(operands[0]), as_unsigned(operands[1])});
    }
  }
  return apply(op, std::move(operands));
}

// Regroups the sum so that what is uniform is added up as scalars, and shared by sums that differ in their constant.
Expr Lowering::compute_sum(Term term, Term guard) {
  const Parts parts = split(*this, term);
  const Term first = lanes_of(term) == 1 ? parts.uniform : parts.uniform + parts.constant;
  const Term second = lanes_of(term) == 1 ? parts.constant : parts.varying;
  if (first == term || second == term) return compute_apply(term, guard);
  const DType dtype = fits_i32(first) && fits_i32(second) ? index_dtype(term) : DType::I64;
  const Expr left = cast(evaluate(first, guard), dtype);
  return left + cast(evaluate(second, guard), dtype);
}

Expr Lowering::compute_select(Term term, Term guard) {
  Term condition = term.operand(0);
  const Expr chosen = evaluate(condition, guard);
  if (facts(condition).needs_guard) condition = local(chosen);
  const Expr if_true = evaluate(term.operand(1), both(guard, condition));
  const Expr if_false = evaluate(term.operand(2), both(guard, ~condition));
  return select(chosen, cast(if_true, index_dtype(term)), cast(if_false, index_dtype(term)));
}

Expr Lowering::compute_checked(Term term, Term guard) {
  const Expr subscript = value(term.operand(0), guard);
  const Expr extent = cast(value(term.extent()), DType::U64);
  const Expr outside = builder_.let(apply(ScalarOp::Le, {extent, cast(subscript, DType::U64)}), "outside");
  const Expr active = mask(guard, outside.lanes());
  builder_.check(loop::address(status_, i32(term.id())),
                 reduce(ReduceOp::Max, active ? apply(ScalarOp::And, {outside, active}) : outside));
  return select(outside, i64(0), subscript);
}

DType Lowering::index_dtype(Term term) {
  const bool narrows = term.dtype() == DType::I64 && fits_i32(term) && (is_gpu_ || lanes_of(term) > 1);
  return narrows ? DType::I32 : term.dtype();
}

// What an Apply's operands are brought to. Where they and the result fit 32 bits, every op gives the same in 32 as
// in 64.
DType Lowering::common_dtype(Term term) {
  const DType dtype = term.operand(0).dtype();
  const bool narrows = dtype == DType::I64 && (is_gpu_ || lanes_of(term) > 1) && fits_i32(term) &&
                       std::ranges::all_of(term.operands(), fits_i32);
  return narrows ? DType::I32 : dtype;
}

// Null where the guard always holds. A scalar is accessed if any lane wants it.
Expr Lowering::mask(Term guard, int lanes) {
  if (!guard || guard.as_int() == 1) return {};
  const Expr holds = evaluate(guard, {});
  return lanes == 1 ? reduce(ReduceOp::Max, holds) : holds;
}

}  // namespace heddle::loop
