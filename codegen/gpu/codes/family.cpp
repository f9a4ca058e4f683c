// The configs for products with coded weights, which emit.cpp draws, and how each would take a product.
#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>
#include <optional>
#include <string>

#include "codegen/gpu/codes/ring.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/fragments.h"
#include "codegen/gpu/parts/tensor_cores.h"
#include "compiler/terms/linear.h"
#include "passes/common/bytes.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using Axis = ContractionKernel::Axis;

// A row of these tables says whether it uses tensor cores; then the tile's m and n; and the warps along m, n and k.
constexpr Named<CodesConfig> kTensorConfigs[] = {
    {"codes-mma-16x16", {true, 16, 16, 1, 1, 8}},     {"codes-mma-16x32", {true, 16, 32, 1, 1, 8}},
    {"codes-mma-16x64", {true, 16, 64, 1, 2, 4}},     {"codes-mma-16x128", {true, 16, 128, 1, 2, 4}},
    {"codes-mma-32x32", {true, 32, 32, 1, 2, 4}},     {"codes-mma-32x64", {true, 32, 64, 1, 2, 4}},
    {"codes-mma-32x128", {true, 32, 128, 1, 4, 2}},   {"codes-mma-64x128", {true, 64, 128, 1, 4, 2}},
    {"codes-mma-128x128", {true, 128, 128, 2, 4, 1}},
};
constexpr Named<CodesConfig> kPlainConfigs[] = {
    {"codes-fma-8x16", {false, 8, 16, 1, 1, 8}},
    {"codes-fma-16x64", {false, 16, 64, 1, 2, 4}},
    {"codes-fma-32x32", {false, 32, 32, 2, 1, 4}},
    {"codes-fma-64x64", {false, 64, 64, 4, 2, 1}},
};

// Two blocks of this size share an H100's multiprocessor, and one multiplies while the other waits at its barrier.
constexpr int64_t kRingBytes = int64_t{112} * 1024, kMostStages = 6;
// The largest zero that both half floats hold.
constexpr int64_t kLargestZero = 256;

// A ranged k, which split-products leaves where m is ranged, is a start of the longest.
std::optional<CodedProduct> coded_product_of(const Kernel& kernel) {
  Dims extents = extents_of(kernel);
  extents[Axis::kK] = extents[Axis::kK].high();
  return as_coded_product(std::get<ContractionKernel>(with_extents(kernel, extents).form));
}

// Whether a scale or a zero is a constant, or lies as the layout says.
bool is_laid_out(Term term, const CodeLayout& layout, int64_t n) {
  const Term table = table_of(term);
  if (!table) return term.kind() == TermKind::Constant;
  const Term column = index(Axis::kK + 1, std::min(kStripColumns, n));
  const Term strip = index(Axis::kN, ceil_div(n, kStripColumns));
  const Term start = substitute(table.operand(0), {Term(), Term(), strip * kStripColumns + column}) -
                     position_of(layout.columns, column, 0);
  return !uses_index(start, Axis::kK + 1) && known_divisor(start) % kStripColumns == 0;
}

Term as_whole_number(Term zero) {
  const Term whole = cast(zero, DType::I32);
  return zero.kind() == TermKind::Constant && cast(whole, zero.dtype()) == zero ? whole : zero;
}

// Tensor cores get the codes less their zeros, and their sums are scaled. That skips any rounding of the scaled values,
// which is right only where it is the precision's own.
std::optional<CodeUnit> tensor_unit_for(const ContractionKernel& form, const std::optional<Codes>& a, const Codes& b) {
  const DType dtype = dtype_of(form.precision);
  const auto is_unrounded = [&](const Codes& codes) { return codes.rounding.value_or(dtype) == dtype; };
  const Range zeros = b.zero.range();
  const bool is_whole = is_integer(b.zero.dtype()) && zeros.low >= -kLargestZero && zeros.high <= kLargestZero;
  if (!is_unrounded(b)) return std::nullopt;
  if (is_whole && a && is_unrounded(*a) && a->zero.as_int() == 0 && byte_dtype_of(a->code) &&
      (a->block % kStepDepth == 0 || a->block >= form.k.high())) {
    return CodeUnit::Bytes;
  }
  if (is_half(dtype) && (is_whole || cast(b.zero, dtype) == b.zero)) return CodeUnit::Halves;
  return is_whole && form.precision == Precision::Tf32 ? std::optional(CodeUnit::Tf32) : std::nullopt;
}

// The cycles that one k costs a block. In one, a multiprocessor gets about 14 bytes of memory and 48 of the L2 cache,
// and starts 128 threads' instructions.
double time_for_one_k(const CodesPlan& plan) {
  const auto rows = static_cast<double>(plan.config.tile_m), columns = static_cast<double>(plan.config.tile_n);
  const double weights = columns * plan.layout.bits / 8, activations = rows * size_of(plan.a.dtype);
  const double unpacking = plan.unit == CodeUnit::Fma ? 4 : 1.5, product = plan.unit == CodeUnit::Fma ? 1 : 0.08;
  const double instructions = columns * (unpacking * static_cast<double>(plan.config.warps_m) + product * rows);
  return std::max(weights / 14, instructions / 128) + activations / 48;
}

CodesPlan plan_for(CodesConfig config, const Job& job, const CodedProduct& product, CodeUnit unit) {
  const auto& form = std::get<ContractionKernel>(job.kernel.form);
  const auto needed = static_cast<int64_t>(std::bit_ceil<uint64_t>(form.m.high()));
  config.tile_m = std::clamp(needed, config.warps_m * kMatrixRows, config.tile_m);
  const auto span_of = [&](const Codes& codes) {
    return codes.block >= product.k ? config.tile_k() : std::gcd(codes.block, config.tile_k());
  };
  const std::optional<Codes> a = unit == CodeUnit::Bytes ? as_codes(product.a, product.k) : std::nullopt;
  const DType dtype = a ? *byte_dtype_of(a->code) : unit == CodeUnit::Halves ? dtype_of(form.precision) : DType::F32;
  const CodeLayout layout = fragment_layout(product.b.bits());
  CodesPlan plan{config,
                 Orientation(job.kernel),
                 unit,
                 {job.kernel, a ? a->code : form.a, index(Axis::kM, form.m), index(Axis::kK, form.k), dtype, true},
                 a ? a->scale : Term(),
                 product.b,
                 layout,
                 words_of(product, layout),
                 std::gcd(span_of(product.b), span_of(a.value_or(product.b)))};
  const int64_t room = std::min(kRingBytes, job.target.gpu->max_shared_bytes);
  const int64_t useful = std::min(kMostStages, ceil_div(product.k, config.tile_k()) + 1);
  plan.stages = std::clamp<int64_t>(room / CodeRing::stage_bytes(plan), 2, useful);
  return plan;
}

bool has_whole_steps(const CodedProduct& product) {
  return product.b.block % kStepDepth == 0 || product.b.block >= product.k;
}

Answer judge_codes(const CodesConfig& config, const Job& job) {
  const auto& form = std::get<ContractionKernel>(job.kernel.form);
  std::optional<CodedProduct> product = coded_product_of(job.kernel);
  const CodeLayout layout = fragment_layout(product ? product->b.bits() : 1);
  if (!product || !has_whole_steps(*product) || !words_of(*product, layout) ||
      !is_laid_out(product->b.scale, layout, product->n) || !is_laid_out(product->b.zero, layout, product->n)) {
    return refuse("its weights are not codes that were packed for it");
  }
  product->b.zero = as_whole_number(product->b.zero);
  const std::optional<CodeUnit> unit =
      config.uses_tensor_cores ? tensor_unit_for(form, as_codes(product->a, product->k), product->b) : CodeUnit::Fma;
  if (!unit) return refuse("tensor cores would round its operands more than its precision allows");
  if (*unit == CodeUnit::Halves || *unit == CodeUnit::Tf32) {
    if (std::string objection = tensor_core_objection(form.precision, job.target); !objection.empty())
      return refuse(objection);
  }
  const CodesPlan plan = plan_for(config, job, *product, *unit);
  if (plan.stages * CodeRing::stage_bytes(plan) > job.target.gpu->max_shared_bytes)
    return refuse("its tiles would not fit in shared memory");

  const double waves = time_over_range(plan.order().busy_count(), [&](int64_t tiles) {
    return static_cast<double>(ceil_div(tiles, job.target.gpu->multiprocessors));
  });
  const Tier tier = config.uses_tensor_cores ? Tier::Tailored : Tier::Staged;
  return {in_frame(job, [plan](Frame& frame) { emit_codes(frame, plan); }),
          {tier, waves * time_for_one_k(plan)},
          !form.segments && config.tile_m < std::min(form.m.high(), kRowsOfOnePass) ? kRereads : ""};
}

void advise_codes(const Target&, Advice& advice) {
  advice.code_layout_of = [](const CodedProduct& product) {
    return has_whole_steps(product) ? std::make_shared<const CodeLayout>(fragment_layout(product.b.bits())) : nullptr;
  };
}

}  // namespace

ScheduleFamily mma_codes_family() {
  return {is_one_of<ContractionKernel>, configs_of(judge_codes, kTensorConfigs), advise_codes,
          /*uses_tensor_cores=*/true};
}

ScheduleFamily fma_codes_family() { return {is_one_of<ContractionKernel>, configs_of(judge_codes, kPlainConfigs)}; }

}  // namespace heddle::gpu
