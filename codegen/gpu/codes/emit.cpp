// Products whose weights stay packed until they are in the registers that multiply them.
//
// With few rows the time goes into reading the weights, so a block's warps share out k as well as the columns, and a
// small tile can still keep many loads in flight.
//
//                        strips of 16 columns
//                       +---------+---------+
//     slab 0: 64 of k   | warp 0  | warp 4  |     Each cell is some tiles of codes. A thread's part of a tile
//     slab 1            | warp 1  | warp 5  |     is contiguous, and is its own fragments for mma.sync.
//     slab 2            | warp 2  | warp 6  |
//     slab 3            | warp 3  | warp 7  |     This much is one stage. Later ones are arriving by cp.async.
//                       +---------+---------+
//
// At the end each slab's warps put their sums in shared memory, and the epilogue adds those in the order of the slabs.
#include <algorithm>

#include "codegen/gpu/codes/multiplier.h"
#include "codegen/gpu/parts/fragments.h"
#include "codegen/gpu/parts/staged_epilogue.h"

namespace heddle::gpu {
namespace {

using namespace loop;

class CodesSchedule : InFrame {
 public:
  CodesSchedule(Frame& frame, const CodesPlan& plan) : InFrame{frame}, plan_(plan) {}

  void build() {
    const TileOrder order = plan_.order();
    frame_.launch(order.count(), config_.threads(), [&](Term block, Term thread) {
      const Corner corner = order.corner(frame_, block);
      lowering_.when(corner.has_work(plan_.result), [&] { build_block(order, corner, thread); });
    });
  }

 private:
  static constexpr int64_t kSumsOfOneStore = 8, kBankWords = 32;

  void build_block(const TileOrder& order, const Corner& corner, Term thread) {
    const Terms start = plan_.result.point(corner.batch, corner.row, corner.column).indices;
    CodeRing ring(frame_, plan_, {start[0], start[1], start[2]}, thread);
    const CodesWarp warp = warp_of(thread);
    const auto make = plan_.unit == CodeUnit::Fma ? make_plain_multiplier : make_tensor_multiplier;
    const std::unique_ptr<CodeMultiplier> multiplier = make(frame_, plan_, ring, warp);
    run_pipeline(ring, *multiplier, warp, corner.has_work(plan_.result, warp.first_row, warp.first_row));
    const StagedSums sums = stage_sums(*multiplier, warp, order);
    const int64_t threads = std::min(config_.threads(), sums.rows * sums.columns / kSumsOfOneStore);
    frame_.when_below(thread, threads,
                      [&](Term own) { run_epilogue(frame_, plan_.result, sums, corner, own, threads); });
  }

  CodesWarp warp_of(Term thread) {
    const Terms place = unflatten(thread, {config_.warps_m, config_.warps_n, config_.warps_k, kWarpSize});
    const int64_t rows = config_.tile_m / config_.warps_m, strips = config_.tile_n / kStripColumns / config_.warps_n;
    return {frame_.opaque(place[0]) * rows, frame_.opaque(place[1]) * strips, frame_.opaque(place[2]), rows, strips,
            frame_.opaque(place[3])};
  }

  void await_copies(int64_t in_flight) {
    builder_.run(Intrinsic::WaitCopies, {i32(in_flight)});
    builder_.run(Intrinsic::Barrier);
  }

  // After the barrier this tile has arrived, and every warp has done with the one before, whose stage is filled next.
  void run_pipeline(CodeRing& ring, CodeMultiplier& multiplier, const CodesWarp& warp, Term is_busy) {
    const Dim k = plan_.result.form->k, tiles = ceil_div(k, config_.tile_k());
    const auto fetch = [&](Term tile, Term stage) {
      if (tile.range().low < tiles.high()) ring.fetch(tile * config_.tile_k(), stage);
      builder_.run(Intrinsic::CommitCopies);
    };
    for (int64_t tile = 0; tile < plan_.stages - 1; ++tile) fetch(tile, tile);
    ring.finish();
    lowering_.loop(tiles, [&](Term tile) {
      const Term later = tile + (plan_.stages - 1);
      await_copies(plan_.stages - 2);
      fetch(later, frame_.opaque(floor_mod(later, plan_.stages)));
      lowering_.when(both(lt(tile * config_.tile_k() + warp.slab * kSlabDepth, k), is_busy),
                     [&] { multiplier.multiply(frame_.opaque(floor_mod(tile, plan_.stages))); });
      ring.finish();
    });
    await_copies(0);
  }

  // The sums take the ring's place.
  StagedSums stage_sums(CodeMultiplier& multiplier, const CodesWarp& warp, const TileOrder& order) {
    builder_.release_shared();
    const int64_t area = config_.tile_m * config_.tile_n, width = std::max(order.tile_columns, kBankWords);
    const SharedTile tile{builder_.allocate(DType::F32, config_.warps_k * area, 128), area / width, width,
                          Swizzle::Pairs};
    const StagedSums own{tile, warp.slab, order.tile_rows, order.tile_columns};
    const int run = plan_.result.is_transposed ? 2 : 1;
    for (int64_t strip = 0; strip < warp.strips; ++strip) {
      for (int64_t row = 0; row < warp.rows; row += kMatrixRows) {
        const Expr sums = multiplier.sums(strip, row);
        for (int i = 0; i < sums.lanes(); i += run) {
          const Term m = warp.first_row + row + warp.in_quad() * 2 + i % 2 + lowering_.lane(run);
          const Term n = (warp.first_strip + strip) * kStripColumns + i / 2 * kMatrixRows + warp.quad();
          lowering_.write(tile.array, plan_.result.is_transposed ? own.offset(n, m) : own.offset(m, n),
                          slice(sums, i, run));
        }
      }
    }
    builder_.run(Intrinsic::Barrier);
    return {tile, 0, order.tile_rows, order.tile_columns, config_.warps_k};
  }

  const CodesPlan& plan_;
  const CodesConfig& config_ = plan_.config;
};

}  // namespace

void emit_codes(Frame& frame, const CodesPlan& plan) { CodesSchedule(frame, plan).build(); }

}  // namespace heddle::gpu
