#include "codegen/gpu/hopper/warpgroup.h"

#include <bit>

#include "codegen/gpu/parts/access.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/error.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int64_t kRegisterFile = 65536, kRegisterUnit = 8;
constexpr int64_t kProducerRegisters = 40, kGathererRegisters = 88;
// Group g waits at this plus g for its turn.
constexpr int64_t kTurnBarrier = 1;

Expr truth(bool value) { return constant(Scalar::from_bool(value)); }

}  // namespace

Expr own_warp(Frame& frame, Term thread) {
  return frame.builder.let(call(Intrinsic::FirstLane, {frame.lowering.offset(floor_div(thread, kWarpSize))}));
}

Consumer consumer_of(Frame& frame, Term thread, const Expr& warp, int64_t groups) {
  const Terms place = unflatten(frame.lowering.index(warp, groups * kGroupWarps), {groups, kGroupWarps});
  return {place[0], place[1], frame.opaque(floor_mod(thread, kWarpSize))};
}

void meet(Frame& frame, Intrinsic how, Term group) {
  frame.builder.run(how, {frame.lowering.offset(floor_mod(group, 2) + kTurnBarrier), i32(2 * kGroupThreads)});
}

int64_t Team::threads() const {
  return groups * kGroupThreads + (moves_registers || gathers ? kGroupThreads : kWarpSize);
}

void Team::run(Frame& frame, Term thread, const std::function<void()>& prepare, const std::function<void()>& produce,
               const std::function<void(const Consumer&)>& consume) const {
  Builder& builder = frame.builder;
  Lowering& lowering = frame.lowering;
  const int64_t warps = groups * kGroupWarps;
  const Expr own = own_warp(frame, thread);
  const Term warp = lowering.index(own, threads() / kWarpSize);
  const auto in_producer = [&](const std::function<void()>& body) {
    lowering.when(eq(warp, warps), [&] { builder.when(call(Intrinsic::Elect), body); });
  };
  in_producer([&] {
    prepare();
    builder.run(Intrinsic::FenceAsyncProxy);
  });
  if (is_paired) builder.launch().cluster[0] = 2;
  builder.run(is_paired ? Intrinsic::SyncCluster : Intrinsic::Barrier);
  frame.await_previous();

  // A block has only the registers that it started with, the same number in each thread.
  HEDDLE_ASSERT(!moves_registers || groups == 2);
  const int64_t at_start = kRegisterFile / threads() / kRegisterUnit * kRegisterUnit;
  const int64_t shrunk = gathers ? kGathererRegisters : kProducerRegisters;
  const int64_t grown = at_start + (at_start - shrunk) / groups;
  builder.when(
      lowering.value(lt(warp, warps)),
      [&] {
        if (moves_registers) builder.run(Intrinsic::GrowRegisters, {i32(grown)});
        consume(consumer_of(frame, thread, own, groups));
      },
      [&] {
        if (moves_registers) builder.run(Intrinsic::ShrinkRegisters, {i32(shrunk)});
        gathers ? produce() : in_producer(produce);
      });
}

// In units of 16 bytes, the low word has the address and the step from panel to panel, and the high word the step over
// 8 rows. Its top bits give the swizzle: 1 for 128 bytes, 2 for 64 and 3 for 32.
WgmmaOperand describe(Frame& frame, const PanelTile& tile, bool is_k_major, Term outer, Term k, Term stage) {
  constexpr int64_t kAddressMask = 0x3fff;
  const int64_t width = kChunkBytes / size_of(tile.array.dtype), row_chunks = tile.panel / width;
  const Expr base = call(Intrinsic::SharedAddress, {address(tile.array, i32(0))});
  const Expr first = apply(ScalarOp::And, {apply(ScalarOp::Shr, {cast(base, DType::I32), i32(4)}), i32(kAddressMask)});
  const Term start = is_k_major ? tile.start(outer, k, stage) : tile.start(k, outer, stage);
  const int64_t panel_step = is_k_major ? 1 : tile.rows * row_chunks;
  const Expr low = first + frame.lowering.offset(floor_div(start, width) + (panel_step << 16));
  const int64_t swizzle = 4 - std::countr_zero(static_cast<uint64_t>(row_chunks));
  return {frame.builder.let(bitcast(concat({low, i32(swizzle << 30 | 8 * row_chunks)}), DType::U64), "descriptor"),
          tile.array.dtype, !is_k_major};
}

Sums::Sums(Builder& builder, int64_t columns, DType dtype)
    : builder_(builder), values_(builder.variable(constant(0, {dtype, static_cast<int>(columns / 2)}), "sums")) {}

void Sums::multiply(const WgmmaOperand& a, const WgmmaOperand& b, bool adds) const {
  builder_.assign(values_, call(Intrinsic::Wgmma,
                                {values_, a.value, b.value, truth(adds), i32(static_cast<int>(a.dtype)),
                                 truth(a.is_transposed), truth(b.is_transposed), i32(static_cast<int>(b.dtype))}));
}

void Sums::settle() const { builder_.assign(values_, call(Intrinsic::Pin, {values_})); }

}  // namespace heddle::gpu
