// The configs of Hopper's schedule for products, which matmul.cpp draws, and how each would take a product.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "codegen/gpu/hopper/matmul.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/tensor_cores.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using enum WgmmaConfig::Form;

// A row has the tile's rows and columns; warpgroups; stages; and how it differs from the plain form.
constexpr Named<WgmmaConfig> kConfigs[] = {
    {"wgmma-64x16", {64, 16, 1, 8}},
    {"wgmma-64x32", {64, 32, 1, 8}},
    {"wgmma-64x64", {64, 64, 1, 8}},
    {"wgmma-64x128", {64, 128, 1, 8}},
    {"wgmma-128x16", {128, 16, 2, 8}},
    {"wgmma-128x32", {128, 32, 2, 8}},
    {"wgmma-128x64", {128, 64, 2, 8}},
    {"wgmma-128x128", {128, 128, 2, 6}},
    {"wgmma-128x128-turns", {128, 128, 2, 6, kTurns}},
    {"wgmma-128x128-turns-pair", {128, 128, 2, 6, kTurns | kPair}},
    {"wgmma-128x192", {128, 192, 2, 4}},
    {"wgmma-128x256", {128, 256, 2, 4}},
    {"wgmma-128x256-pair", {128, 256, 2, 4, kPair}},
    {"gather-64x64", {64, 64, 1, 8, kGather}},
    {"gather-64x128", {64, 128, 1, 8, kGather}},
    {"gather-128x64", {128, 64, 2, 8, kGather}},
    {"gather-128x128", {128, 128, 2, 6, kGather}},
    {"gather-128x256", {128, 256, 2, 4, kGather}},
};

// How many bytes of k one stage holds.
constexpr int64_t kStageBytes = 128;
constexpr int64_t kFewRows = 128;
// A product in a decoder's attention has a row for each head that shares its keys.
constexpr int64_t kDecodingRows = 16;
// A gathering thread keeps the place of each of its rows in registers.
constexpr int64_t kMostGatheredRows = 128;
// How many matrices an epilogue may read through the ring. Where groups take turns, all of a tile's must fit beside its
// last step.
constexpr int64_t kMostMatrices = 2;
constexpr int64_t kMostSumRegisters = 192;
// A block counts its stages in 32 bits.
constexpr int64_t kMostSteps = int64_t{1} << 30;

// A config that gathers does so for whichever operands need it, or else for A.
std::optional<std::pair<Supply, Supply>> find_supplies(const WgmmaConfig& config, const Orientation& result,
                                                       Factors factors, int64_t depth) {
  auto a = as_boxes(*result.kernel, result.a(factors), config.tile_rows, depth);
  auto b = as_boxes(*result.kernel, result.b(factors), config.tile_columns, depth, config.has(kPair) ? 2 : 1);
  if (config.has(kGather)) {
    if (!a || b) a = as_runs(result.a(factors));
    if (!b && config.tile_columns <= kMostGatheredRows) b = as_runs(result.b(factors));
  }
  return a && b ? std::optional(std::pair(*a, *b)) : std::nullopt;
}

// A product with few rows is taken the other way round if that needs fewer tiles.
Orientation orient(const WgmmaConfig& config, const Kernel& kernel) {
  const auto tiles = [&](const Orientation& each) {
    return TileOrder(each, config.tile_rows, config.tile_columns).busy_count().usual();
  };
  const Orientation stored(kernel);
  const int64_t groups = stored.form->segments ? stored.form->batch.fixed() : 1;
  return stored.rows.usual() <= kFewRows * groups / (groups > 1 ? 2 : 1) && tiles(stored.flipped()) < tiles(stored)
             ? stored.flipped()
             : stored;
}

// The cycles of the busiest multiprocessor. The L2 cache gives it about 48 bytes in one.
double estimate_time(const WgmmaConfig& config, const MatmulPlan& plan, const Target& target, int64_t tiles) {
  constexpr double kBytesPerCycle = 48;
  const auto turns = static_cast<double>(ceil_div(tiles, target.gpu->multiprocessors));
  const auto sums = static_cast<double>(config.tile_rows * config.tile_columns);
  // A box's row costs the same however short it is.
  const int64_t b_rows = plan.b.operand.is_k_major ? config.tile_columns : std::max(config.tile_columns, plan.depth);
  const auto bytes = static_cast<double>((config.tile_rows + b_rows) * kStageBytes);
  const double products =
      static_cast<double>(plan.steps.usual()) * std::max(sums / kSumsPerCycle, bytes / kBytesPerCycle);
  // What one warpgroup stores in a cycle. All the groups share the instructions that can start in one.
  const double rate = plan.boxes ? 8 : 3;
  const ContractionKernel& form = *plan.result.form;
  const double points = sums / form.sums_per_point();
  const double stores = points * static_cast<double>(form.stores.size()) / rate;
  const double arithmetic = points * static_cast<double>(epilogue_instructions(form)) / kGroupThreads;
  if (!config.has(kTurns)) return turns * (products + arithmetic + stores / static_cast<double>(config.groups));
  const double whole = products + arithmetic + stores;
  return whole + (turns - 1) * std::max({products, arithmetic, whole / 2});
}

// The copy engine beats a row kernel from two rows on. Even then, widening and multiplying each weight would take
// threads most of the time that the weight takes to arrive.
std::string objection_to(const WgmmaConfig& config, const MatmulPlan& plan) {
  const ContractionKernel& form = *plan.result.form;
  const int64_t tile_m = plan.result.is_transposed ? config.tile_columns : config.tile_rows;
  if (size_of(plan.a.operand.dtype) == 1 && form.m.high() <= kRowsOfOnePass && tile_m < form.m.high()) return kRereads;
  const std::string narrow = narrowness(form, config.has(kGather) ? kNarrowProduct : 1);
  const bool decodes = is_decoding(form.m, kDecodingRows, form.n) || is_decoding(form.m, kDecodingRows, form.k);
  return narrow.empty() && decodes ? kDecoding : narrow;
}

Answer judge(const WgmmaConfig& config, const Job& job) {
  const auto& form = std::get<ContractionKernel>(job.kernel.form);
  for (const std::string& objection : {hopper_objection(job), tensor_core_objection(form, job.target)}) {
    if (!objection.empty()) return refuse(objection);
  }
  if (form.segments && form.segments->axis == Segments::Axis::Terms)
    return refuse("the copy engine can't stop at the end of a group's run of k");
  if (form.segments && config.forms != 0)
    return refuse("its rows are sorted into groups, so some of its tiles have no work");
  const Orientation result = orient(config, job.kernel);
  TileOrder order(result, config.tile_rows, config.tile_columns);
  // With an even number, neighbours in the order are always one below the other. Where a ranged number is odd, the
  // last pair's second tile lies past the edge, so it loads zeros and stores nothing.
  if (config.has(kPair) && !order.down.is_fixed()) order.down = round_up(order.down, 2);
  if (config.has(kPair) && !is_multiple(order.down, 2))
    return refuse("it has an odd number of tiles down, which can't be paired");
  const Factors factors = factors_of(form, job.target);
  const int64_t depth = kStageBytes / size_of(factors.a);
  const Dim steps = ceil_div(form.k, depth);
  const auto supplies = find_supplies(config, result, factors, depth);
  if (!supplies) {
    return refuse(config.has(kGather)
                      ? "its operands are not half floats or bytes in runs of 16 bytes that this tile can gather"
                      : "its operands are not strided views that the copy engine can load");
  }
  // The copy engine starts a box only at a whole chunk along the axis that is contiguous.
  if (form.segments && !(result.is_transposed ? supplies->second : supplies->first).operand.is_k_major)
    return refuse("its sorted rows are not contiguous along k");
  if (order.count().high() > kMostSteps / (steps.high() + config.stages * kMostMatrices))
    return refuse("it has too many steps to count in 32 bits");
  const auto boxes =
      plan_boxes(result, factors.a, {config.tile_rows, config.tile_columns, config.sums()}, kMostMatrices);
  const MatmulPlan plan{result, order, supplies->first, supplies->second, boxes, depth, steps};
  if (plan.registers(config) > kMostSumRegisters)
    return refuse("its sums of 8-bit floats leave no registers for their totals");
  const double time = time_over_range(order.busy_count(),
                                      [&](int64_t tiles) { return estimate_time(config, plan, job.target, tiles); });
  const bool is_flipped =
      !sizes_of(job.kernel).empty() && result.is_transposed != Orientation(job.kernel).is_transposed;
  return {in_frame(job, [&config, plan](Frame& frame) { emit_matmul(frame, config, plan); }),
          {config.has(kGather) ? Tier::Staged : Tier::Tailored, time},
          objection_to(config, plan),
          is_flipped ? "flipped" : ""};
}

// wgmma can't transpose tf32. Copying an element takes about as long as this many products with it lose on mma.sync.
void advise(const Target& target, Advice& advice) {
  if (target.gpu->has(Architecture::kWgmma)) advice.tf32_copy_reuse = 1024;
}

}  // namespace

ScheduleFamily wgmma_family() {
  return {is_one_of<ContractionKernel>, configs_of(judge, kConfigs), advise, /*uses_tensor_cores=*/true};
}

}  // namespace heddle::gpu
