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
#include "codegen/gpu/contraction.h"

#include <algorithm>
#include <numeric>

#include "codegen/gpu/access.h"
#include "codegen/gpu/multiplier.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using Axis = ContractionKernel::Axis;
using Unit = ContractionConfig::Unit;

// A thread with more sums than this has no registers left in which to compute operands.
constexpr int64_t kFewSums = 32;
// Blocks that run together take this many tiles down before going across, and so share operands in the L2 cache.
constexpr int64_t kTileGroup = 8;
// How many of its vectors a thread takes in one trip of the epilogue's loop.
constexpr int64_t kEpilogueTurns = 4;

// A kernel as one config sees it. M and N change places if the stores are contiguous along M.
struct Product {
  Product(const Kernel& kernel, const ContractionConfig& config)
      : form(std::get<ContractionKernel>(kernel.form)),
        is_transposed(bytes_written_along(kernel, form.stores, index(Axis::kM, form.m)) >
                      bytes_written_along(kernel, form.stores, index(Axis::kN, form.n))),
        m(is_transposed ? form.n : form.m),
        n(is_transposed ? form.m : form.n),
        a(operand(kernel, config, !is_transposed)),
        b(operand(kernel, config, is_transposed)),
        stages(a.copy && b.copy ? config.stages : 2),
        threads(config.warps_m * config.warps_n * kWarpSize) {}

  Operand operand(const Kernel& kernel, const ContractionConfig& config, bool is_left) const {
    DType dtype = form.a.dtype();
    if (config.unit == Unit::TensorCores && form.precision == Precision::F16) dtype = DType::F16;
    if (config.unit == Unit::TensorCores && form.precision == Precision::Bf16) dtype = DType::BF16;
    const Term outer = is_left ? index(Axis::kM, form.m) : index(Axis::kN, form.n);
    return {kernel, is_left ? form.a : form.b, outer, index(Axis::kK, form.k), dtype};
  }

  const ContractionKernel& form;
  bool is_transposed;
  int64_t m, n;
  Operand a, b;
  int64_t stages, threads;
};

class ContractionSchedule {
 public:
  ContractionSchedule(Frame& frame, const ContractionConfig& config)
      : frame_(frame),
        builder_(frame.builder),
        lowering_(frame.lowering),
        config_(config),
        product_(frame.kernel, config),
        tile_k_(config.tile_k_bytes / size_of(product_.a.dtype)) {}

  void build() {
    const int64_t down = ceil_div(product_.m, config_.tile_m), group = std::gcd(down, kTileGroup);
    const Shape order{product_.form.batch, down / group, ceil_div(product_.n, config_.tile_n), group};
    frame_.launch(element_count(order), product_.threads, [&](Term block, Term thread) {
      const Terms tile = unflatten(block, order);
      thread_ = thread;
      batch_ = frame_.opaque(tile[0]);
      first_m_ = frame_.opaque(tile[1] * group + tile[3]) * config_.tile_m;
      first_n_ = frame_.opaque(tile[2]) * config_.tile_n;
      build_block();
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
    TileLoader loaders[] = {{frame_, product_.a, a, {batch_, first_m_, thread_, product_.threads}},
                            {frame_, product_.b, b, {batch_, first_n_, thread_, product_.threads}}};
    run_pipeline(loaders, *multiplier);

    wait_for_copies(0);
    builder_.release_shared();
    const SharedTile sums{
        builder_.allocate(Space::Shared, product_.form.a.dtype(), config_.tile_m * config_.tile_n, 128), config_.tile_m,
        config_.tile_n, Swizzle::Pairs};
    multiplier->write(sums);
    builder_.run(Intrinsic::Barrier);
    run_epilogue(sums);
  }

  SharedTile allocate(const Operand& operand, int64_t outer) {
    const Array array = builder_.allocate(Space::Shared, operand.dtype, product_.stages * outer * tile_k_, 128);
    if (operand.is_k_major) return {array, outer, tile_k_, Swizzle::Columns};
    if (config_.unit == Unit::Fma) return {array, tile_k_, outer, Swizzle::None};
    return {array, tile_k_, outer, is_half(operand.dtype) ? Swizzle::Columns : Swizzle::Pairs};
  }

  bool has_copies() const { return product_.a.copy || product_.b.copy; }

  void wait_for_copies(int64_t in_flight) {
    if (has_copies()) builder_.run(Intrinsic::WaitCopies, {i32(in_flight)});
    builder_.run(Intrinsic::Barrier);
  }

  // One barrier a tile does for both hazards. It comes after a thread's last load from this stage, so the next fetch
  // may overwrite the stage; and after the next stage has arrived, so that may be loaded.
  void run_pipeline(std::span<TileLoader> loaders, Multiplier& multiplier) {
    const int64_t tiles = ceil_div(product_.form.k, tile_k_), stages = product_.stages, depth = multiplier.depth();
    const auto stage_of = [&](Term tile) {
      return tile.as_int() ? floor_mod(tile, stages) : frame_.opaque(floor_mod(tile, stages));
    };
    const auto fetch = [&](Term tile) {
      if (tile.range().low < tiles) {
        for (TileLoader& loader : loaders) loader.fetch(tile * tile_k_, stage_of(tile));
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
    lowering_.loop(tiles, [&](Term tile) {
      const Term stage = stage_of(tile);
      fetch(tile + (stages - 1));
      for (int64_t k = 0; k < tile_k_; k += depth) {
        Exprs loaded = k + lead < tile_k_ ? multiplier.load(stage, k + lead) : Exprs();
        if (k + depth == tile_k_) await_next_tile();
        if (loaded.empty()) loaded = multiplier.load(stage_of(tile + 1), 0);
        multiplier.multiply(lead > 0 ? ahead : loaded);
        for (size_t i = 0; i < ahead.size(); ++i) builder_.assign(ahead[i], loaded[i]);
      }
    });
  }

  void run_epilogue(const SharedTile& sums) {
    const int chunk = kChunkBytes / size_of(sums.array.dtype);
    const bool has_narrow_output = std::ranges::any_of(
        frame_.kernel.outputs, [&](const Buffer& output) { return size_of(output.dtype) < size_of(sums.array.dtype); });
    // Ragged rows are not aligned, and neighbouring threads had then better store neighbouring elements.
    const int lanes = static_cast<int>(std::gcd<int64_t>(has_narrow_output ? 2 * chunk : chunk, product_.n));
    const int64_t row_threads = std::min(sums.columns / lanes, product_.threads), rows = product_.threads / row_threads;
    const Shape turns{std::min(sums.rows / rows, ceil_div(product_.m, rows)), sums.columns / lanes / row_threads};
    const int64_t trip = std::gcd(element_count(turns), kEpilogueTurns);
    lowering_.loop(element_count(turns) / trip, [&](Term i) {
      std::vector<Visit> visits;
      for (int64_t j = 0; j < trip; ++j) {
        const Terms turn = unflatten(i * trip + j, turns);
        visits.push_back(visit_sums(sums, turn[0] * rows + floor_div(thread_, row_threads),
                                    (turn[1] * row_threads + floor_mod(thread_, row_threads)) * lanes, lanes));
      }
      frame_.store(product_.form.stores, visits);
    });
  }

  Visit visit_sums(const SharedTile& sums, Term row, Term column, int lanes) {
    const int piece = std::min(lanes, kChunkBytes / size_of(sums.array.dtype));
    Exprs pieces;
    for (int first = 0; first < lanes; first += piece) {
      pieces.push_back(lowering_.load(sums.array, sums.offset(row, column + first + lowering_.lane(piece))));
    }
    const Term m = first_m_ + row, n = first_n_ + column + lowering_.lane(lanes);
    return {{product_.is_transposed ? Terms{batch_, n, m} : Terms{batch_, m, n}, {lowering_.local(concat(pieces))}},
            lt(m, product_.m) & lt(first_n_ + column, product_.n)};
  }

  Frame& frame_;
  Builder& builder_;
  Lowering& lowering_;
  const ContractionConfig& config_;
  const Product product_;
  const int64_t tile_k_;
  Term thread_, batch_, first_m_, first_n_;
};

}  // namespace

bool takes(const ContractionConfig& config, const Kernel& kernel, const Target& target) {
  const auto* form = std::get_if<ContractionKernel>(&kernel.form);
  if (!form || size_of(form->a.dtype()) < 4) return false;
  if (config.unit == Unit::TensorCores && (form->a.dtype() != DType::F32 || form->precision == Precision::F32))
    return false;
  const Product product(kernel, config);
  const int64_t sum_bytes = config.tile_m * config.tile_n * size_of(form->a.dtype());
  const int64_t ring_bytes = product.stages * (config.tile_m + config.tile_n) * config.tile_k_bytes;
  if (std::max(sum_bytes, ring_bytes) > architecture_named(target.name).max_shared_bytes) return false;
  return sum_bytes / 4 / product.threads <= kFewSums ||
         (product.a.copy && product.b.copy && form->a.dtype() == DType::F32);
}

// A multiprocessor's tiles, times what one k costs in a tile: its products, and its loads at the rate that makes a
// 128 x 128 tile spend as long on each.
double estimate_time(const ContractionConfig& config, const Kernel& kernel, const Target& target) {
  const Product product(kernel, config);
  const int64_t multiprocessors = architecture_named(target.name).capability < 90 ? 108 : 132;
  const int64_t tiles = product.form.batch * ceil_div(product.m, config.tile_m) * ceil_div(product.n, config.tile_n);
  return static_cast<double>(ceil_div(tiles, multiprocessors)) *
         static_cast<double>(config.tile_m * config.tile_n + 64 * (config.tile_m + config.tile_n));
}

void build(Frame& frame, const ContractionConfig& config) { ContractionSchedule(frame, config).build(); }

}  // namespace heddle::gpu
