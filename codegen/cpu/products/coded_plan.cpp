#include "codegen/cpu/products/coded_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "codegen/cpu/tile.h"
#include "compiler/terms/linear.h"

namespace heddle::cpu {
namespace {

// Without VNNI, the sums of a run are kept in 16 bits. Those hold this many steps of codes of up to 4 bits.
constexpr int64_t kLongestShortRun = 32;

// A as i8 codes with no zero, if the target can multiply those by the weights' codes with no saturation.
std::optional<Codes> as_byte_operand(const CodedPlan& plan, const Target& target) {
  const bool has_byte_pairs = target.vector_bytes >= 32 && plan.layout.bits <= 4;
  if (target.cpu.dot_lanes != plan.lanes() || !(target.cpu.has_byte_dots || has_byte_pairs)) return std::nullopt;
  const std::optional<Codes> a = as_codes(plan.product.a, plan.product.k);
  if (!a || a->rounding || plan.product.b.rounding) return std::nullopt;
  const auto [low, high] = a->code.range();
  const bool suits = a->zero.as_int() == 0 && std::in_range<int8_t>(low) && std::in_range<int8_t>(high) &&
                     (a->block == plan.product.k || a->block % plan.run == 0);
  return suits ? a : std::nullopt;
}

// Whether a tile can take floats where they lie. Rows that are whole pages apart would share one set of L1.
bool reads_floats_in_place(const CodedPlan& plan) {
  constexpr int64_t kPageFloats = 1024;
  const Term a = plan.product.a;
  if (a.kind() != TermKind::Read || plan.product.k % plan.run != 0) return false;
  const std::optional<Dim> stride = stride_along(a.operand(0), ContractionKernel::kM);
  return stride_along(a.operand(0), ContractionKernel::kK) == 1 && stride &&
         (plan.has_few_rows() || known_factor(*stride) % kPageFloats != 0);
}

void cut_coded_product(CodedPlan& plan) {
  const CodedProduct& product = plan.product;
  const int64_t depth = round_up(product.k, plan.run);
  // With few rows, only a whole panel is one long stream. With many, a block of a panel should stay near.
  const int64_t deepest = plan.has_few_rows() ? 1 << 15 : plan.bytes ? 2048 : 512;
  plan.k = depth <= deepest
               ? Block{depth}
               : cut(depth, deepest, plan.bytes ? plan.run * plan.lanes() : std::max<int64_t>(plan.run, plan.width));
  const int64_t steps_per_line = kCacheLine * 8 / plan.layout.bits;
  if (plan.has_few_rows()) {
    // A core has about 64 lines on their way at once, and a task of 256 takes it half a microsecond.
    constexpr int64_t kTaskLines = 256, kLinesAhead = 96;
    const int64_t columns = kTaskLines * steps_per_line / depth;
    plan.m = {product.m};
    plan.n = cut(product.n, product.n < 3 * columns ? product.n + plan.width : columns, plan.width);
    plan.ahead = kLinesAhead * steps_per_line / plan.width;
    return;
  }
  // A task's rows share the unpacking of floats, and its panels share any copy of A.
  plan.m = cut(product.m, plan.bytes ? 72 : 144, plan.height);
  plan.n = cut(product.n, plan.width * (plan.bytes ? 4 : plan.copies_a ? 6 : 1), plan.width);
  plan.ahead = depth;
}

}  // namespace

std::shared_ptr<const CodeLayout> cpu_code_layout(const Target& target, const CodedProduct& product) {
  using Axis = ContractionKernel::Axis;
  constexpr int64_t kLongestRun = 128;
  CodeLayout layout{.bits = std::max<int>(2, std::bit_ceil<unsigned>(product.b.bits()))};
  const int64_t block = product.b.block == product.k ? round_up(product.k, kLongestShortRun) : product.b.block;
  const int64_t run = std::gcd(block, kLongestRun), steps = layout.codes_per_word();
  if (run < steps) return nullptr;
  layout.tile = {{Axis::kK, steps, run / steps},
                 {Axis::kN, 1, panel_width(target, DType::F32)},
                 {Axis::kK, 1, kBytesPerLane},
                 {Axis::kK, kBytesPerLane, steps / kBytesPerLane}};
  layout.narrows_scales = true;
  return std::make_shared<const CodeLayout>(std::move(layout));
}

std::optional<CodedPlan> plan_coded_product(const ContractionKernel& kernel, const Target& target) {
  const std::optional<CodedProduct> product = as_coded_product(kernel);
  const auto layout = product ? cpu_code_layout(target, *product) : nullptr;
  const Term words = layout ? words_of(*product, *layout) : Term();
  if (!words) return std::nullopt;
  CodedPlan plan{*product, *layout, words};
  plan.run = layout->extent(ContractionKernel::kK);
  plan.width = static_cast<int>(layout->extent(ContractionKernel::kN));
  plan.bytes = as_byte_operand(plan, target);
  if (plan.bytes && !target.cpu.has_byte_dots) plan.run = std::min(plan.run, kLongestShortRun);
  plan.stages = !plan.bytes && !plan.has_few_rows();
  plan.copies_a = plan.bytes || !reads_floats_in_place(plan);
  // A tile of bytes has two sets of sums, the run's and the totals. With sixteen registers the totals stay in memory.
  const int64_t tallest = target.cpu.vector_registers > 16 ? 5 : 4;
  plan.height = plan.bytes ? static_cast<int>(std::min(product->m.high(), tallest)) : tile_height(target, product->m);
  cut_coded_product(plan);
  return plan;
}

}  // namespace heddle::cpu
