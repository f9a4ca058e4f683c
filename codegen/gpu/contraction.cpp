// Matrix products on any GPU, with mma.sync or with plain FMAs.
//
// A block sums one tile of the result, and each of its warps a part of that. The operands' tiles pass through a ring of
// stages in shared memory, so that later ones arrive while this one is multiplied.
//
//                      B  | stage 0     |  being multiplied
//                         | stage 1     |  arriving
//                         | stage 2     |  being fetched
//     A                   +------+------+
//   | 0 | 1 | 2 |         |warp 0|warp 1|
//   |   |   |   |  tile_m +------+------+
//   |   |   |   |         |warp 2|warp 3|
//    tile_k               +------+------+
//                             tile_n
//
// Then the sums take the ring's place, and the block runs the epilogue over them as a map would: in a loop, row by
// row, 16 bytes a thread. So its stores are wide and its code is short, however the multiplier holds its sums.

#include <algorithm>
#include <functional>
#include <string>

#include <fmt/core.h>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/multiplier.h"
#include "codegen/gpu/parts/product.h"
#include "codegen/gpu/parts/staged_epilogue.h"
#include "codegen/gpu/parts/tensor_cores.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

enum class Unit : uint8_t { TensorCores, Fma };

struct TileConfig {
  Unit unit;
  int64_t tile_m, tile_n, tile_k_bytes;
  int64_t warps_m, warps_n;
  int64_t stages;  // When both operands are copied. Computed ones get two.
};

// A row of these tables has the unit; the tile's m, n and bytes of k; warps down and across; and stages.
constexpr Named<TileConfig> kMmaConfigs[] = {
    {"mma-32x32", {Unit::TensorCores, 32, 32, 128, 2, 2, 4}},
    {"mma-64x64", {Unit::TensorCores, 64, 64, 64, 2, 2, 4}},
    {"mma-128x64", {Unit::TensorCores, 128, 64, 64, 4, 2, 4}},
    {"mma-128x128", {Unit::TensorCores, 128, 128, 64, 2, 2, 4}},
    {"mma-128x256", {Unit::TensorCores, 128, 256, 64, 2, 4, 4}},
};
constexpr Named<TileConfig> kFmaConfigs[] = {
    {"fma-32x32", {Unit::Fma, 32, 32, 64, 2, 1, 3}},
    {"fma-64x64", {Unit::Fma, 64, 64, 64, 4, 2, 3}},
    {"fma-128x64", {Unit::Fma, 128, 64, 64, 4, 2, 3}},
    {"fma-128x128", {Unit::Fma, 128, 128, 64, 4, 2, 3}},
};

// A thread with more sums than this has no registers left in which to compute operands.
constexpr int64_t kFewSums = 32;

// A kernel as one config sees it.
struct Product {
  Product(const Job& job, const TileConfig& config)
      : result(job.kernel),
        form(*result.form),
        factors(config.unit == Unit::TensorCores ? factors_of(form, job.target)
                                                 : Factors{form.a.dtype(), form.a.dtype()}),
        order(result, config.tile_m, config.tile_n),
        a(unaligned(result.a(factors))),
        b(unaligned(result.b(factors))),
        is_plain(a.copy && b.copy),
        threads(config.warps_m * config.warps_n * kWarpSize) {
    // Without cp.async, the next tile waits in registers while this one is multiplied, as a computed one does.
    if (!job.target.gpu->has(Architecture::kCopyAsync)) a.copy = b.copy = std::nullopt;
    stages = a.copy && b.copy ? config.stages : 2;
  }

  // A group's run of the rows or of k starts anywhere, so no chunk along that axis can be copied.
  Operand unaligned(Operand operand) const {
    const Term contiguous = operand.is_k_major ? operand.k : operand.outer;
    if (form.segments && uses_index(contiguous, cuts_k() ? ContractionKernel::kK : ContractionKernel::kM))
      operand.copy.reset();
    return operand;
  }
  bool cuts_k() const { return form.segments && form.segments->axis == Segments::Axis::Terms; }

  Orientation result;
  const ContractionKernel& form;
  Factors factors;
  TileOrder order;
  Operand a, b;
  bool is_plain;  // Both operands are used as they lie.
  int64_t threads, stages;
};

class ContractionSchedule : InFrame {
 public:
  ContractionSchedule(Frame& frame, const TileConfig& config, const Product& product)
      : InFrame{frame}, config_(config), product_(product), tile_k_(config.tile_k_bytes / size_of(product_.a.dtype)) {}

  void build() {
    frame_.launch(product_.order.count(), product_.threads, [&](Term block, Term thread) {
      thread_ = thread;
      corner_ = product_.order.corner(frame_, block);
      lowering_.when(corner_.has_work(product_.result), [&] { build_block(); });
    });
  }

 private:
  void build_block() {
    const SharedTile a = allocate(product_.a, config_.tile_m), b = allocate(product_.b, config_.tile_n);
    const Terms place = unflatten(thread_, {config_.warps_m, config_.warps_n, kWarpSize});
    const int64_t warp_m = config_.tile_m / config_.warps_m, warp_n = config_.tile_n / config_.warps_n;
    const auto make_multiplier = config_.unit == Unit::TensorCores ? make_mma_multiplier : make_fma_multiplier;
    const std::unique_ptr<Multiplier> multiplier =
        make_multiplier(frame_, {a, product_.a.is_k_major, frame_.opaque(place[0]) * warp_m, warp_m},
                        {b, product_.b.is_k_major, frame_.opaque(place[1]) * warp_n, warp_n}, frame_.opaque(place[2]));
    const auto bound = [&](Term Segments::* end) {
      return product_.cuts_k() ? frame_.opaque(substitute((*product_.form.segments).*end, {corner_.batch})) : Term();
    };
    k_end_ = bound(&Segments::end);
    k_begin_ = k_end_ ? bound(&Segments::begin) : 0;
    is_warp_busy_ = corner_.has_work(product_.result, place[0] * warp_m, place[1] * warp_n);
    TileLoader loaders[] = {
        {frame_, product_.a, a, {corner_.batch, corner_.row, thread_, product_.threads, k_end_}},
        {frame_, product_.b, b, {corner_.batch, corner_.column, thread_, product_.threads, k_end_}}};
    prefetch_epilogue(frame_, product_.result, corner_, {config_.tile_m, config_.tile_n}, thread_, product_.threads);
    run_pipeline(loaders, *multiplier);
    wait_for_copies(0);
    builder_.release_shared();
    const int64_t area = config_.tile_m * config_.tile_n;
    const SharedTile sums{
        builder_.allocate(product_.form.a.dtype(), area, 128), config_.tile_m, config_.tile_n,
        config_.unit == Unit::Fma ? Swizzle::Pairs : swizzle_for_sums(product_.result, area / product_.threads)};
    multiplier->write(sums);
    builder_.run(Intrinsic::Barrier);
    run_epilogue(frame_, product_.result, {sums, 0, sums.rows, sums.columns}, corner_, thread_, product_.threads);
  }

  SharedTile allocate(const Operand& operand, int64_t outer) {
    const Array array = builder_.allocate(operand.dtype, product_.stages * outer * tile_k_, 128);
    if (operand.is_k_major) return {array, outer, tile_k_, Swizzle::Columns};
    if (config_.unit == Unit::Fma) return {array, tile_k_, outer, Swizzle::None};
    return {array, tile_k_, outer, tensor_core_shape(operand.dtype).transposes ? Swizzle::Columns : Swizzle::Pairs};
  }

  bool has_copies() const { return product_.a.copy || product_.b.copy; }

  void wait_for_copies(int64_t in_flight) {
    if (has_copies()) builder_.run(Intrinsic::WaitCopies, {i32(in_flight)});
    builder_.run(Intrinsic::Barrier);
  }

  // One barrier a tile does for both hazards. It comes after a thread's last load from this stage, so the next fetch
  // may overwrite the stage; and after the next stage has arrived, so that may be loaded.
  void run_pipeline(std::span<TileLoader> loaders, Multiplier& multiplier) {
    const Dim tiles = ceil_div(product_.form.k, tile_k_);
    const int64_t stages = product_.stages, depth = multiplier.depth();
    const auto stage_of = [&](Term tile) {
      return tile.as_int() ? floor_mod(tile, stages) : frame_.opaque(floor_mod(tile, stages));
    };
    const auto fetch = [&](Term tile) {
      if (tile.range().low < tiles.high()) {
        for (TileLoader& loader : loaders) loader.fetch(k_begin_ + tile * tile_k_, stage_of(tile));
      }
      if (has_copies()) builder_.run(Intrinsic::CommitCopies);
    };
    const auto await_next_tile = [&] {
      for (TileLoader& loader : loaders) loader.finish();
      wait_for_copies(stages - 2);
    };
    for (int64_t tile = 0; tile < stages - 1; ++tile) fetch(tile);
    await_next_tile();

    // Tensor cores get their fragments a step ahead. Register tiles have no room for that, and enough work without it.
    const int64_t lead = config_.unit == Unit::TensorCores ? depth : 0;
    Exprs ahead = lead > 0 ? multiplier.load(0, 0) : Exprs();
    for (Expr& fragment : ahead) fragment = builder_.variable(fragment, "fragment");
    const auto take_tile = [&](Term tile) {
      const Term stage = stage_of(tile);
      fetch(tile + (stages - 1));
      for (int64_t k = 0; k < tile_k_; k += depth) {
        Exprs loaded = k + lead < tile_k_ ? multiplier.load(stage, k + lead) : Exprs();
        if (k + depth == tile_k_) await_next_tile();
        if (loaded.empty()) loaded = multiplier.load(stage_of(tile + 1), 0);
        lowering_.when(is_warp_busy_, [&] { multiplier.multiply(lead > 0 ? ahead : loaded); });
        for (size_t i = 0; i < ahead.size(); ++i) builder_.assign(ahead[i], loaded[i]);
      }
    };
    if (!k_end_) return lowering_.loop(tiles, take_tile);
    const Expr count = lowering_.offset(floor_div(maximum(k_end_ - k_begin_, 0) + (tile_k_ - 1), tile_k_));
    builder_.loop(constant(0, count.type()), count, 1,
                  [&](const Expr& tile) { take_tile(lowering_.index(tile, tiles)); });
  }

  const TileConfig& config_;
  const Product& product_;
  const int64_t tile_k_;
  Term thread_;
  Corner corner_;
  Term k_begin_, k_end_, is_warp_busy_;  // The last two are null unless there are groups.
};

Answer judge_tiles(const TileConfig& config, const Job& job) {
  const auto& form = std::get<ContractionKernel>(job.kernel.form);
  const DType sums = form.a.dtype();
  const std::string objection = config.unit == Unit::TensorCores ? tensor_core_objection(form, job.target) : "";
  if (!objection.empty()) return refuse(objection);
  if (size_of(sums) < 4)
    return refuse(fmt::format("its sums are {}, which is narrower than a register", name_of(sums)));

  const Product product(job, config);
  const int64_t area = config.tile_m * config.tile_n, sides = config.tile_m + config.tile_n;
  if (std::max(area * size_of(sums), product.stages * sides * config.tile_k_bytes) > job.target.gpu->max_shared_bytes) {
    return refuse("its tiles would not fit in shared memory");
  }
  if (area * size_of(sums) / 4 / product.threads > kFewSums &&
      !(product.is_plain && (sums == DType::F32 || config.unit == Unit::TensorCores))) {
    return refuse("so large a tile has registers only for 32-bit sums of operands that are copied as they lie");
  }
  if (area / product.threads > kFewSums && config.unit == Unit::TensorCores &&
      tensor_core_shape(product.a.dtype).has_short_sums) {
    return refuse("its sums of 8-bit floats leave no registers for their totals");
  }
  // The time is a multiprocessor's tiles, times what one k costs in a tile: its products, and its loads at the rate
  // that makes a 128 x 128 tile spend as long on each.
  const double waves = time_over_range(product.order.busy_count(), [&](int64_t tiles) {
    return static_cast<double>(ceil_div(tiles, job.target.gpu->multiprocessors));
  });
  return {
      in_frame(job, [&config, product](Frame& frame) { ContractionSchedule(frame, config, product).build(); }),
      {config.unit == Unit::TensorCores ? Tier::General : Tier::Slow, waves * static_cast<double>(area + 64 * sides)},
      narrowness(form)};
}

Occupancy occupancy_of(int64_t multiprocessors, const ProductSizes& sizes) {
  // The side of the smallest tile that doesn't spend its time on loads, and how many k a tile of half floats takes.
  constexpr int64_t kSide = 64, kDepth = 64;
  const auto [few, many] = std::minmax(sizes.m, sizes.n);
  if (few > kNarrowProduct) {
    const int64_t blocks = sizes.batch * ceil_div(few, kSide) * ceil_div(many, kSide);
    // Threads gather a window's tile, which takes longer than a copy. So shorter pieces pay, if most of the GPU is
    // idle.
    return {blocks, multiprocessors, sizes.has_window && 4 * blocks <= multiprocessors ? 256 : 1024, kDepth};
  }
  // A narrow product is left to the row family, whose block takes one row along memory, or a strip of rows across it.
  if (sizes.is_k_contiguous) return {sizes.batch * many, 2 * multiprocessors, 4096, kDepth};
  return {sizes.batch * ceil_div(many, kSide), 4 * multiprocessors, 512, kDepth};
}

// The other tiled families for products want the same.
void advise_tiles(const Target& target, Advice& advice) {
  advice.rounds_operands = advice.pairs_columns = true;
  advice.multiplies_bytes = advice.wants_bytes_along_k = true;
  advice.run_bytes = kChunkBytes;
  advice.column_multiple = kChunkBytes;  // An epilogue's vector has the most columns when each is one byte.
  advice.occupancy_of = std::bind_front(occupancy_of, target.gpu->multiprocessors);
}

}  // namespace

ScheduleFamily mma_family() {
  return {is_one_of<ContractionKernel>, configs_of(judge_tiles, kMmaConfigs), advise_tiles, /*uses_tensor_cores=*/true};
}

ScheduleFamily fma_family() { return {is_one_of<ContractionKernel>, configs_of(judge_tiles, kFmaConfigs)}; }

}  // namespace heddle::gpu
