#include "codegen/gpu/parts/math.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <ranges>

namespace heddle::gpu {
namespace {

using namespace loop;

// log2(erfc(x)) / x: a minimax fit of erf's relative error up to 4. Past that it goes on falling, and erf is 1.
constexpr std::array kErfc = {-1.62790704,    -0.918443441,   -0.148329884,   0.0278754719,
                              -0.00029696105, -0.00180576532, 0.000549625198, -5.87234572e-05};
// Below this, 1 - erfc(x) would lose more than leaving out the cubic term does.
constexpr double kLinearErf = 0x1p-7;
// The same for 1 - 2 / (exp(2x) + 1), and the quintic term.
constexpr double kCubicTanh = 0x1p-4;

// Exp2 flushes subnormal results, so this takes the root and squares it.
Expr short_exp(Builder& builder, const Expr& x) {
  const Expr root = builder.let(call(Intrinsic::Exp2, {x * f32(std::numbers::log2e / 2)}));
  return root * root;
}

Expr with_sign_of(const Expr& x, const Expr& magnitude) {
  const Expr sign = apply(ScalarOp::And, {bitcast(x, DType::I32), i32(INT32_MIN)});
  return bitcast(apply(ScalarOp::Or, {bitcast(magnitude, DType::I32), sign}), DType::F32);
}

Expr short_tanh(Builder& builder, const Expr& x) {
  const Expr size = builder.let(apply(ScalarOp::Abs, {x}));
  const Expr growth = call(Intrinsic::Exp2, {size * f32(2 * std::numbers::log2e)});
  const Expr magnitude = fma(call(Intrinsic::Reciprocal, {growth + f32(1)}), f32(-2), f32(1));
  return select(less(size, f32(kCubicTanh)), x * fma(x * x, f32(-1.0 / 3), f32(1)), with_sign_of(x, magnitude));
}

Expr short_erf(Builder& builder, const Expr& x) {
  const Expr size = builder.let(apply(ScalarOp::Abs, {x}));
  Expr slope = f32(kErfc.back());
  for (const double coefficient : kErfc | std::views::reverse | std::views::drop(1)) {
    slope = fma(slope, size, f32(coefficient));
  }
  const Expr magnitude = f32(1) - call(Intrinsic::Exp2, {slope * size});
  return select(less(size, f32(kLinearErf)), x * f32(2 * std::numbers::inv_sqrtpi), with_sign_of(x, magnitude));
}

bool has_tanh(Term term) {
  return std::ranges::any_of(subterms(term), [](Term each) { return each.is(ScalarOp::Tanh); });
}

bool has_tanh_only_as_factor(Term term) {
  if (term.is(ScalarOp::Tanh)) return !has_tanh(term.operand(0));
  if (!term.is(ScalarOp::Mul) && !term.is(ScalarOp::Neg)) return !has_tanh(term);
  const auto count = std::ranges::count_if(term.operands(), has_tanh);
  return count == 0 || (count == 1 && has_tanh_only_as_factor(*std::ranges::find_if(term.operands(), has_tanh)));
}

// Other divisions stay exact, since a program may count on 6 / 3 being 2.
bool is_inexact_sum(Term term) {
  return term.is(ScalarOp::Add) &&
         std::ranges::any_of(term.operands(), [](Term each) { return each.is(ScalarOp::Exp); });
}

}  // namespace

bool may_shorten_math(const Kernel& kernel) {
  return std::ranges::all_of(kernel.outputs, [](const Buffer& output) { return is_half(output.dtype); });
}

bool may_use_coarse_tanh(const Kernel& kernel) {
  const auto* map = std::get_if<PointwiseKernel>(&kernel.form);
  const auto* product = std::get_if<ContractionKernel>(&kernel.form);
  if (!map && (!product || has_tanh(product->a) || has_tanh(product->b))) return false;
  return std::ranges::all_of(map ? map->stores : product->stores, [&](const Store& store) {
    const bool is_rounded = store.value.kind() == TermKind::Cast && store.value.operand(0).kind() == TermKind::Cast;
    return kernel.outputs[store.output].dtype == DType::BF16 && !has_tanh(store.offset) &&
           has_tanh_only_as_factor(is_rounded ? store.value.operand(0).operand(0) : store.value);
  });
}

Expr short_math(Builder& builder, Term term, const Exprs& operands) {
  if (term.dtype() != DType::F32) return {};
  if (term.is(ScalarOp::Exp)) return short_exp(builder, operands[0]);
  if (term.is(ScalarOp::Tanh)) return short_tanh(builder, operands[0]);
  if (term.is(ScalarOp::Erf)) return short_erf(builder, operands[0]);
  if (!term.is(ScalarOp::Div) || !is_inexact_sum(term.operand(1))) return {};
  const int lanes = std::max(operands[0].lanes(), operands[1].lanes());
  return call(Intrinsic::Divide, {broadcast(operands[0], lanes), broadcast(operands[1], lanes)});
}

}  // namespace heddle::gpu
