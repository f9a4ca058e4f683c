#include "codegen/loop/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <optional>

#include "runtime/support/error.h"

namespace heddle::loop {
namespace {

struct Signature {
  std::string_view name;
  size_t arity;
  std::optional<Type> result;  // Else the first operand's type, if there is a result at all.
};

constexpr Type kFragment{DType::U32, 4}, kSums{DType::F32, 4};

constexpr std::array kIntrinsics = std::to_array<Signature>({
    {"task_begin", 0, Type{DType::I64}},
    {"task_end", 0, Type{DType::I64}},
    {"prefetch", 1},
    {"write_streaming", 2},
    {"fence_streaming", 0},
    {"multiply_pairs", 2, std::nullopt},
    {"multiply_byte_pairs", 2},
    {"add_byte_products", 3},
    {"add_bf16_products", 3},
    {"thread_index", 0, Type{DType::I32}},
    {"block_index", 1, Type{DType::I32}},
    {"block_count", 0, Type{DType::I32}},
    {"barrier", 0},
    {"shuffle_xor", 2},
    {"exp2", 1},
    {"divide", 2},
    {"reciprocal", 1},
    {"tanh", 1},
    {"copy_async", 3},
    {"commit_copies", 0},
    {"wait_copies", 1},
    {"load_matrices", 1, kFragment},
    {"load_matrices_transposed", 1, kFragment},
    {"mma_f16", 3, kSums},
    {"mma_bf16", 3, kSums},
    {"mma_tf32", 3, kSums},
    {"mma_bytes", 5},
    {"fma_halves", 4},
    {"permute_bytes", 3},
    {"round_to_tf32", 1},
    {"await_previous", 0},
    {"start_next", 0},
    {"sync_warp", 0},
    {"sync_named", 2},
    {"arrive_named", 2},
    {"first_lane", 1},
    {"elect", 0, Type{DType::Bool}},
    {"grow_registers", 1},
    {"shrink_registers", 1},
    {"shared_address", 1, Type{DType::U32}},
    {"store_matrices", 2},
    {"init_mbarrier", 2},
    {"arrive", 1},
    {"arrive_expecting", 2},
    {"arrive_after_copies", 1},
    {"arrive_in_cluster", 2},
    {"sync_cluster", 0},
    {"wait_mbarrier", 2},
    {"fence_async_proxy", 0},
    {"prefetch_map", 1},
    {"prefetch_box", 2},
    {"load_box", 5},
    {"store_box", 3},
    {"commit_boxes", 0},
    {"wait_boxes", 1},
    {"wgmma", 8},
    {"fence_wgmmas", 0},
    {"commit_wgmmas", 0},
    {"wait_wgmmas", 1},
    {"pin", 1},
});
static_assert(kIntrinsics.size() == static_cast<size_t>(Intrinsic::Pin) + 1);

// Broadcasts the scalars among the operands, which must then have one type.
Type unify(std::span<Expr> operands) {
  int lanes = 1;
  for (const Expr& operand : operands) lanes = std::max(lanes, operand.lanes());
  for (Expr& operand : operands) {
    operand = broadcast(operand, lanes);
    HEDDLE_ASSERT(operand.type() == operands.front().type());
  }
  return operands.front().type();
}

Expr arithmetic(ScalarOp op, Exprs operands) {
  ExprNode node = *apply(op, std::move(operands));
  node.no_overflow = is_signed_integer(node.type.dtype);
  return Expr(std::move(node));
}

}  // namespace

std::string_view name_of(Intrinsic intrinsic) { return kIntrinsics[static_cast<size_t>(intrinsic)].name; }

Expr::Expr(ExprNode node) : node_(std::make_shared<const ExprNode>(std::move(node))) {}

Expr constant(Scalar value, int lanes) {
  return Expr({.kind = ExprKind::Constant, .type = {value.dtype(), lanes}, .value = value});
}
Expr constant(double value, Type type) { return constant(Scalar::from_float(value, type.dtype), type.lanes); }
Expr i32(int64_t value) { return constant(Scalar::from_int(value, DType::I32)); }
Expr i64(int64_t value) { return constant(Scalar::from_int(value)); }

Expr cast(const Expr& value, DType dtype) {
  if (value.dtype() == dtype) return value;
  if (value->kind == ExprKind::Constant) return constant(value->value.to(dtype), value.lanes());
  return Expr({ExprKind::Cast, {dtype, value.lanes()}, {value}});
}

Expr bitcast(const Expr& value, DType dtype) {
  if (value.dtype() == dtype) return value;
  HEDDLE_ASSERT(value.dtype() != DType::Bool && dtype != DType::Bool && value.type().bytes() % size_of(dtype) == 0);
  return Expr({ExprKind::Bitcast, {dtype, value.type().bytes() / size_of(dtype)}, {value}});
}

Expr apply(ScalarOp op, Exprs operands) {
  HEDDLE_ASSERT(operands.size() == info(op).arity);
  if (op == ScalarOp::Select) return select(operands[0], operands[1], operands[2]);
  Type type = unify(operands);
  HEDDLE_ASSERT(!is_storage_only(type.dtype) && (is_float(type.dtype) || !is_float_only(op)));
  if (is_comparison(op)) type.dtype = DType::Bool;
  return Expr({.kind = ExprKind::Apply, .type = type, .operands = std::move(operands), .op = op});
}

Expr less(const Expr& a, const Expr& b) { return apply(ScalarOp::Lt, {a, b}); }

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  HEDDLE_ASSERT(condition.dtype() == DType::Bool);
  Exprs operands{condition, condition.lanes() > 1 ? broadcast(if_true, condition.lanes()) : if_true, if_false};
  const Type type = unify(std::span(operands).subspan(1));
  return Expr({.kind = ExprKind::Apply, .type = type, .operands = std::move(operands), .op = ScalarOp::Select});
}

Expr fma(const Expr& a, const Expr& b, const Expr& c) {
  Exprs operands{a, b, c};
  const Type type = unify(operands);
  HEDDLE_ASSERT(type.dtype == DType::F32 || type.dtype == DType::F64);
  return Expr({ExprKind::Fma, type, std::move(operands)});
}

Expr broadcast(const Expr& value, int lanes) {
  if (value.lanes() == lanes) return value;
  HEDDLE_ASSERT(value.lanes() == 1);
  if (value->kind == ExprKind::Constant) return constant(value->value, lanes);
  return Expr({ExprKind::Broadcast, {value.dtype(), lanes}, {value}});
}

Expr ramp(const Expr& base, int64_t stride, int lanes) {
  HEDDLE_ASSERT(base.lanes() == 1 && is_integer(base.dtype()));
  if (lanes == 1) return base;
  return Expr({ExprKind::Ramp, {base.dtype(), lanes}, {base, constant(Scalar::from_int(stride, base.dtype()))}});
}

Expr shuffle(Exprs sources, std::vector<int> picks) {
  HEDDLE_ASSERT(!sources.empty() && !picks.empty());
  int total = 0;
  for (const Expr& source : sources) {
    HEDDLE_ASSERT(source.dtype() == sources.front().dtype());
    total += source.lanes();
  }
  for (const int pick : picks) HEDDLE_ASSERT(pick >= 0 && pick < total);
  const Type type{sources.front().dtype(), static_cast<int>(picks.size())};
  return Expr({.kind = ExprKind::Shuffle, .type = type, .operands = std::move(sources), .picks = std::move(picks)});
}

Expr slice(const Expr& value, int first, int lanes) {
  if (first == 0 && lanes == value.lanes()) return value;
  std::vector<int> picks(lanes);
  std::iota(picks.begin(), picks.end(), first);
  return shuffle({value}, std::move(picks));
}

Expr concat(Exprs parts) {
  if (parts.size() == 1) return parts.front();
  std::vector<int> picks;
  for (const Expr& part : parts) picks.resize(picks.size() + part.lanes());
  std::iota(picks.begin(), picks.end(), 0);
  return shuffle(std::move(parts), std::move(picks));
}

Expr reduce(ReduceOp op, const Expr& value) {
  HEDDLE_ASSERT(!is_storage_only(value.dtype()));
  if (value.lanes() == 1) return value;
  const int missing = static_cast<int>(std::bit_ceil<unsigned>(value.lanes())) - value.lanes();
  const Expr padded = missing == 0 ? value : concat({value, constant(identity(op, value.dtype()), missing)});
  return Expr({.kind = ExprKind::Reduce, .type = {value.dtype()}, .operands = {padded}, .op = combiner(op)});
}

Expr address(const Array& array, const Expr& offset, int64_t multiple) {
  HEDDLE_ASSERT(offset.dtype() == DType::I32 || offset.dtype() == DType::I64);
  const int64_t alignment = std::gcd<int64_t>(array.alignment, multiple % array.alignment * size_of(array.dtype));
  return Expr({.kind = ExprKind::Address,
               .type = {array.dtype, offset.lanes()},
               .operands = {offset},
               .array = array,
               .alignment = static_cast<int>(alignment)});
}

Expr load(const Expr& address, int lanes, const Expr& mask) {
  HEDDLE_ASSERT(address->kind == ExprKind::Address && (address.lanes() == 1 || address.lanes() == lanes));
  HEDDLE_ASSERT(!mask || (mask.dtype() == DType::Bool && (mask.lanes() == 1 || mask.lanes() == lanes)));
  return Expr({ExprKind::Load, {address.dtype(), lanes}, mask ? Exprs{address, mask} : Exprs{address}});
}

Expr call(Intrinsic intrinsic, Exprs operands) {
  const Signature& signature = kIntrinsics[static_cast<size_t>(intrinsic)];
  HEDDLE_ASSERT(operands.size() == signature.arity);
  const Type type = signature.result.value_or(operands.empty() ? Type{} : operands.front().type());
  return Expr({.kind = ExprKind::Call, .type = type, .operands = std::move(operands), .intrinsic = intrinsic});
}

Expr operator+(const Expr& a, const Expr& b) { return arithmetic(ScalarOp::Add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return arithmetic(ScalarOp::Sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return arithmetic(ScalarOp::Mul, {a, b}); }
Expr operator+(const Expr& a, int64_t b) { return b == 0 ? a : a + constant(Scalar::from_int(b, a.dtype())); }
Expr operator*(const Expr& a, int64_t b) { return b == 1 ? a : a * constant(Scalar::from_int(b, a.dtype())); }

}  // namespace heddle::loop
