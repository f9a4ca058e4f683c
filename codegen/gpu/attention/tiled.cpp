// Attention on any GPU, with mma.sync or with plain FMAs.
//
// A block takes a tile of queries, and each warp some rows of it. The keys and values of the band pass through shared
// memory a tile at a time, and each arrives while the other is multiplied.
//
//                   K tile              V tile
//     Q          | tile_keys |        |    n    |
//   | warp 0 |   |  scores   |  --->  |  sums   |        fetch V  |  Q K           | barrier
//   | warp 1 |   |  scores   |  --->  |  sums   |        fetch K  |  softmax, P V  | barrier
//                         softmax, in registers
//
// A warp has whole rows, so warps never exchange a score or a sum.

#include <algorithm>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "codegen/gpu/attention/operands.h"
#include "codegen/gpu/attention/products.h"
#include "codegen/gpu/attention/softmax.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/tensor_cores.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

// How many scores and sums a thread may hold: usually, and if it has little else to keep.
constexpr int64_t kUsualSums = 144, kMostSums = 160;

struct AttentionConfig {
  bool uses_tensor_cores;
  int64_t tile_queries, tile_keys;
  int64_t warps;
};

// A row of these tables says whether it uses tensor cores, and has the tile's queries and keys, and the warps.
constexpr Named<AttentionConfig> kMmaConfigs[] = {
    {"attention-mma-16x64", {true, 16, 64, 1}},   {"attention-mma-64x32", {true, 64, 32, 4}},
    {"attention-mma-64x64", {true, 64, 64, 4}},   {"attention-mma-128x32", {true, 128, 32, 4}},
    {"attention-mma-128x64", {true, 128, 64, 4}},
};
constexpr Named<AttentionConfig> kFmaConfigs[] = {
    {"attention-fma-16x32", {false, 16, 32, 1}},
    {"attention-fma-32x32", {false, 32, 32, 2}},
    {"attention-fma-64x32", {false, 64, 32, 4}},
    {"attention-fma-128x32", {false, 128, 32, 4}},
};

DType tile_dtype(const AttentionConfig& config, const AttentionKernel& form) {
  return config.uses_tensor_cores ? dtype_of(form.precision) : DType::F32;
}

// A kernel as one config sees it.
struct Plan {
  Plan(const Kernel& kernel, const AttentionConfig& config)
      : form(std::get<AttentionKernel>(kernel.form)),
        dtype(tile_dtype(config, form)),
        operands(kernel, dtype),
        q(operands.q, true, config.tile_queries),
        k(operands.k, true, config.tile_keys),
        v(operands.v, false, config.tile_keys),
        warp_rows(config.tile_queries / config.warps) {}

  const AttentionKernel& form;
  DType dtype;
  AttentionOperands operands;
  HeadTile q, k, v;
  int64_t warp_rows;
};

class AttentionSchedule : InFrame {
 public:
  AttentionSchedule(Frame& frame, const AttentionConfig& config, const Plan& plan)
      : InFrame{frame},
        config_(config),
        plan_(plan),
        q_(allocate(plan_.q)),
        k_(allocate(plan_.k)),
        v_(allocate(plan_.v)) {}

  void build() {
    frame_.launch(count_query_tiles(plan_.form, config_.tile_queries), config_.warps * kWarpSize,
                  [&](Term block, Term thread) {
                    thread_ = thread;
                    queries_ = query_tile(frame_, plan_.form, config_.tile_queries, block);
                    build_block();
                  });
  }

 private:
  SharedTile allocate(const HeadTile& side) {
    return {builder_.allocate(plan_.dtype, side.rows * side.columns, 128), side.rows, side.columns, Swizzle::Columns};
  }

  void fetch(const HeadTile& side, const SharedTile& tile, Term first_outer, Term first_k) {
    TileLoader loader(frame_, side.operand, tile, {queries_.batch, first_outer, thread_, config_.warps * kWarpSize});
    loader.fetch(first_k, 0);
    loader.finish();
    if (side.operand.copy) builder_.run(Intrinsic::CommitCopies);
  }

  // What was fetched has then arrived, and every warp is done with the other tile.
  void await() {
    if (plan_.q.operand.copy || plan_.k.operand.copy || plan_.v.operand.copy)
      builder_.run(Intrinsic::WaitCopies, {i32(0)});
    builder_.run(Intrinsic::Barrier);
  }

  void build_block() {
    const int64_t tile_keys = config_.tile_keys, columns = padded_head(plan_.form.n);
    const KeyTiles tiles(frame_, plan_.form, queries_, tile_keys);
    fetch(plan_.q, q_, queries_.first, 0);
    fetch(plan_.k, k_, tiles.first * tile_keys, 0);

    const Term first_row = frame_.opaque(floor_div(thread_, kWarpSize)) * plan_.warp_rows;
    const Term lane = frame_.opaque(floor_mod(thread_, kWarpSize));
    const auto make_products = config_.uses_tensor_cores ? make_mma_products : make_fma_products;
    const auto products = make_products(frame_, {{q_, plan_.q.operand.is_k_major, first_row, plan_.warp_rows},
                                                 {k_, plan_.k.operand.is_k_major, 0, tile_keys},
                                                 {v_, plan_.v.operand.is_k_major, 0, columns},
                                                 padded_head(plan_.form.depth),
                                                 lane,
                                                 config_.warps});
    Softmax softmax(frame_, {queries_.batch, queries_.first + first_row, plan_.warp_rows}, lane);
    Exprs sums(plan_.warp_rows * columns / kWarpSize / products->piece_lanes());
    for (Expr& sum : sums) sum = builder_.variable(constant(0, {DType::F32, products->piece_lanes()}));

    await();
    builder_.loop(lowering_.offset(tiles.first), lowering_.offset(tiles.end), 1, [&](const Expr& variable) {
      const Term tile = lowering_.index(variable, tiles.all);
      fetch(plan_.v, v_, 0, tile * tile_keys);
      const Exprs scores = products->score();
      await();
      lowering_.when(lt(tile + 1, tiles.end), [&] {
        fetch(plan_.k, k_, lowering_.index(lowering_.offset(tile + 1), tiles.all) * tile_keys, 0);
      });
      const auto [weights, rescales] = softmax.absorb(scores, tile * tile_keys);
      Exprs rescaled;
      for (size_t i = 0; i < sums.size(); ++i)
        rescaled.push_back(builder_.let(sums[i] * rescales[i % rescales.size()]));
      for (size_t i = 0; const Expr& sum : products->add_values(rescaled, weights)) builder_.assign(sums[i++], sum);
      await();
    });
    softmax.finish(sums);
  }

  const AttentionConfig& config_;
  const Plan& plan_;
  const SharedTile q_, k_, v_;
  Term thread_;
  QueryTile queries_{};
};

// A multiprocessor runs four warps at a time. For each key a warp multiplies its rows, loads its fragments and its
// share of the tile; and each tile has barriers and a rescaling.
double estimate_time(const AttentionConfig& config, const AttentionKernel& form, const Target& target) {
  const int64_t warps = count_query_tiles(form, config.tile_queries).usual() * config.warps;
  const int64_t per_key = config.tile_queries / config.warps + 16 + 16 / config.warps;
  return static_cast<double>(ceil_div(warps, 4 * target.gpu->multiprocessors)) *
         static_cast<double>(per_key * ceil_div(form.keys.usual(), config.tile_keys) * (config.tile_keys + 16));
}

Answer judge_tiled(const AttentionConfig& config, const Job& job) {
  const auto& form = std::get<AttentionKernel>(job.kernel.form);
  const std::string objection = config.uses_tensor_cores ? tensor_core_objection(form, job.target) : "";
  if (!objection.empty()) return refuse(objection);

  const Plan plan(job.kernel, config);
  int64_t bytes = config.uses_tensor_cores ? 0 : config.tile_queries * config.tile_keys * size_of(DType::F32);
  for (const HeadTile* side : {&plan.q, &plan.k, &plan.v}) bytes += side->rows * side->columns * size_of(plan.dtype);
  const bool is_copied = plan.k.operand.copy && plan.v.operand.copy;
  const bool is_lean = is_copied && is_half(plan.dtype) && !form.score.has(TermKind::Read);
  const int64_t sums = plan.warp_rows * (padded_head(form.n) + config.tile_keys) / kWarpSize;
  if (bytes > job.target.gpu->max_shared_bytes || sums > (is_lean ? kMostSums : kUsualSums)) {
    return refuse(fmt::format("a tile of {} queries and {} keys has no room for heads of {} in {}", config.tile_queries,
                              config.tile_keys, std::max(form.depth.high(), form.n.high()),
                              name_of(config.uses_tensor_cores ? form.precision : Precision::F32)));
  }
  if (!is_copied && config.warps == 1) return refuse("its keys or values are computed, which is too much for one warp");
  return {in_frame(job, [&config, plan](Frame& frame) { AttentionSchedule(frame, config, plan).build(); }),
          {config.uses_tensor_cores ? Tier::General : Tier::Slow, estimate_time(config, form, job.target)},
          config.uses_tensor_cores ? padding_objection(form) : "",
          head_choices(job.kernel)};
}

// Few queries fill a GPU only if the keys are cut into pieces. Up to 16 queries get the tile of one warp, and more get
// tiles of 64 queries and four warps. A piece is whole tiles of keys. Its length follows the live sizes, so one program
// cuts the keys finely to decode a token, and leaves them whole for a long prompt.
Dim piece_length(const AttentionKernel& form) {
  constexpr int64_t kShortestPiece = 256, kEnoughWarps = 512, kTileKeys = 64;
  constexpr int64_t kMostPartialSums = int64_t{1} << 26;
  const Dim warps(select(le(form.m, 16), form.batch, 4 * count_query_tiles(form, 64)));
  const Dim pieces =
      maximum(minimum(floor_div(form.keys, kShortestPiece), floor_div(kEnoughWarps, maximum(warps, 1))), 1);
  // An encoder's keys are many only when its queries are too, which the range of `pieces` doesn't show.
  const bool grows_with_queries = !form.keys.is_fixed() && !grows_apart_from(form.keys, form.m);
  if ((grows_with_queries ? pieces.usual() : pieces.high()) == 1) return form.keys;
  // Memory is reserved for the most pieces of the most queries, though they never come together.
  const int64_t sums = std::max<int64_t>(form.batch.high() * form.m.high() * form.n.high(), 1);
  if (2 * sums > kMostPartialSums) return form.keys;
  const int64_t shortest = std::max(kShortestPiece, ceil_div(form.keys.high(), kMostPartialSums / sums));
  return maximum(ceil_div(ceil_div(form.keys, pieces), kTileKeys), ceil_div(shortest, kTileKeys)) * kTileKeys;
}

void advise_tiled(const Target& target, Advice& advice) {
  // A block holds whole heads, in registers and shared memory. The smallest tiles of f32 have 80 of them.
  const bool fits_wide_heads = 80 * 256 * size_of(DType::F32) < target.gpu->max_shared_bytes;
  advice.attention_objection = [fits_wide_heads](const AttentionKernel& form) {
    const int64_t widest = std::max(form.depth.high(), form.n.high());
    if (widest > 256) return "attention's heads are wider than 256";
    return widest > 128 && !fits_wide_heads ? "attention's heads are wider than 128" : "";
  };
  advice.attention_piece = piece_length;
}

}  // namespace

ScheduleFamily mma_attention_family() {
  return {is_one_of<AttentionKernel>, configs_of(judge_tiled, kMmaConfigs), advise_tiled, /*uses_tensor_cores=*/true};
}

ScheduleFamily fma_attention_family() { return {is_one_of<AttentionKernel>, configs_of(judge_tiled, kFmaConfigs)}; }

}  // namespace heddle::gpu
