// A block stays on its multiprocessor and takes every nth tile. One thread has the copy engine fill a ring of stages,
// running ahead across tiles, and warpgroups multiply straight from the ring.
//
//                          B  | stage 0           |  being multiplied
//                             | stage 1           |  full
//                             | stage 2           |  arriving
//     A                       +-------------------+
//   | 0 | 1 | 2 |     64 rows | warpgroup 0       |
//   |   |   |   |             +-------------------+
//   |   |   |   |     64 rows | warpgroup 1       |
//   128 bytes of k            +-------------------+
//                                 tile_columns
//
// The copy engine fills what is past an edge with zeros, so the main loop has no masks. A product with few rows is
// taken the other way round, so that its weights fill wgmma's 64 rows.
//
// An operand that is no strided view, such as a convolution's windows, is gathered by a whole warpgroup of producers
// with cp.async: 16 bytes of one pixel's channels at a time, or 16 zeros where the window is over padding.
//
// Tensor cores keep only about 14 bits of a sum of 8-bit floats. So each stage of those, which is 128 of k, is summed
// from zero and then added to totals in other registers. One warpgroup multiplies while the other adds.
#include "codegen/gpu/hopper/matmul.h"

#include "codegen/gpu/hopper/epilogue_reads.h"
#include "codegen/gpu/hopper/ring.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using enum WgmmaConfig::Form;

// With more sums than this, a thread needs the producer's registers.
constexpr int64_t kFewSums = 64;
// With up to this many rows, a product's time goes to fetching its weights.
constexpr int64_t kStreamingRows = 512;
constexpr int64_t kWarmedSteps = 16;

class MatmulSchedule : InFrame {
 public:
  MatmulSchedule(Frame& frame, const WgmmaConfig& config, const MatmulPlan& plan)
      : InFrame{frame},
        config_(config),
        plan_(plan),
        sharing_(config.has(kTurns) ? 1 : config.groups),
        group_rows_(config.tile_rows / sharing_),
        a_(frame, plan.a, config.tile_rows, plan.depth, config.stages),
        b_(frame, plan.b, config.tile_columns, plan.depth, config.stages),
        epilogue_(frame, plan.result, config.groups * kGroupWarps, config.tile_columns, plan.boxes),
        reads_(frame, plan.result, plan.boxes, a_.tile, config.tile_columns),
        ring_(frame, config.stages, config.has(kPair)),
        uses_(plan.steps + reads_.uses()) {}

  void build() {
    const Team team{config_.groups, config_.groups > 1 && plan_.registers(config_) > kFewSums, config_.has(kGather),
                    config_.has(kPair)};
    const Dim tiles = plan_.order.count();
    builder_.launch().is_persistent = true;
    frame_.launch_early(tiles, team.threads(), [&](Term block, Term thread) {
      block_ = lowering_.offset(block);
      blocks_ = builder_.let(call(Intrinsic::BlockCount));
      turns_ = builder_.let(apply(ScalarOp::Div, {lowering_.offset(tiles - 1) - block_, blocks_}) + 1, "turns");
      team.run(
          frame_, thread, [&] { prepare(block); }, [&] { produce(block, thread); },
          [&](const Consumer& each) { consume(each); });
    });
  }

 private:
  // The block's tiles are numbered by turn, and this takes every `stride`th from `first`. One with no work has no turn.
  void for_each_tile(Term first, int64_t stride, const std::function<void(Term turn, const Corner&)>& body) {
    const Dim tiles = plan_.order.count();
    const Expr taken = plan_.result.form->segments ? builder_.variable(i32(0), "taken") : Expr();
    builder_.loop(lowering_.offset(first), turns_, stride, [&](const Expr& turn) {
      const Corner corner = plan_.order.corner(frame_, lowering_.index(block_ + turn * blocks_, tiles));
      lowering_.when(corner.has_work(plan_.result), [&] {
        body(lowering_.index(taken ? taken : turn, tiles), corner);
        if (taken) builder_.assign(taken, taken + 1);
      });
    });
  }

  bool stores_padding() const { return a_.operand.has_padding() || b_.operand.has_padding(); }

  void prepare(Term block) {
    ring_.initialise(sharing_ * kGroupWarps, config_.has(kGather) ? kGroupThreads * (stores_padding() ? 2 : 1) : 0);
    for (const Feed* feed : {&a_, &b_}) {
      if (feed->copier) feed->copier->prefetch();
    }
    epilogue_.prefetch();
    reads_.prefetch();
    warm_weights(block);
  }

  // The weights of the block's first tile start on their way from memory while the kernel before is still running.
  void warm_weights(Term block) {
    const Feed& weights = plan_.result.is_transposed ? a_ : b_;
    if (plan_.result.form->m.usual() > kStreamingRows || !weights.copier || config_.has(kPair)) return;
    // The kernel before may be the one that sorts the rows.
    if (plan_.result.form->segments) return;
    const Corner corner = plan_.order.corner(frame_, block);
    lowering_.loop(minimum(plan_.steps, kWarmedSteps),
                   [&](Term step) { weights.copier->warm(first_of(corner, step)); });
  }

  Point first_of(const Corner& corner, Term step) const {
    Point first = plan_.result.point(corner.batch, corner.row, corner.column);
    first.indices.push_back(step * plan_.depth);
    return first;
  }

  void produce(Term block, Term thread) {
    const Term gatherer = config_.has(kGather) ? frame_.opaque(floor_mod(thread, kGroupThreads)) : Term(0);
    for_each_tile(0, 1, [&](Term turn, const Corner& corner) {
      lowering_.loop(plan_.steps, [&](Term step) { load_operands(use_at(turn, step), corner, step, block, gatherer); });
      reads_.load_matrices(corner, [&](Term later, const EpilogueReads::Load& load) {
        fill(use_at(turn, later + plan_.steps), a_.tile.stage_bytes(), gatherer, load, [](Term) {});
      });
    });
    if (config_.has(kPair)) ring_.drain(lowering_.index(turns_, plan_.order.count() + 1) * uses_);
    if (!config_.has(kGather)) return;
    builder_.run(Intrinsic::CommitCopies);
    builder_.run(Intrinsic::WaitCopies, {i32(0)});
  }

  void load_operands(Term use, const Corner& corner, Term step, Term block, Term gatherer) {
    const Point first = first_of(corner, step);
    const auto load = [&](Term stage, const Expr& full) {
      if (a_.copier) a_.copier->load(first, stage, full);
      if (!b_.copier) return;
      config_.has(kPair) ? b_.copier->load_half(first, stage, full, floor_mod(block, 2))
                         : b_.copier->load(first, stage, full);
    };
    const auto gather = [&](Term stage) {
      if (!a_.copier) a_.gather(frame_, {corner.batch, corner.row, gatherer, kGroupThreads}, step * plan_.depth, stage);
      if (!b_.copier)
        b_.gather(frame_, {corner.batch, corner.column, gatherer, kGroupThreads}, step * plan_.depth, stage);
    };
    fill(use, (a_.copier ? a_.tile.stage_bytes() : 0) + (b_.copier ? b_.tile.stage_bytes() : 0), gatherer, load,
         gather);
  }

  // One thread loads that many bytes of boxes, and all that gather do so.
  void fill(Term use, int64_t bytes, Term gatherer, const EpilogueReads::Load& load,
            const std::function<void(Term stage)>& gather) {
    const Term stage = frame_.opaque(ring_.stage(use));
    ring_.await_room(use);
    lowering_.when(eq(gatherer, 0), [&] { load(stage, ring_.expect(use, bytes)); });
    if (!config_.has(kGather)) return;
    gather(stage);
    ring_.finish_gathering(use);
    if (stores_padding()) ring_.finish_storing(use);
  }

  void consume(const Consumer& consumer) {
    const int64_t stride = config_.has(kTurns) ? config_.groups : 1, blocks = group_rows_ / kGroupRows;
    const Term first_row = config_.has(kTurns) ? Term(0) : consumer.group * group_rows_;
    const auto take_tile = [&](Term turn, const Corner& corner) {
      const Exprs vectors = reads_.load_vectors(consumer, corner);
      if (!plan_.boxes) {
        prefetch_epilogue(frame_, plan_.result, corner.moved(first_row, 0), {group_rows_, config_.tile_columns},
                          consumer.warp * kWarpSize + consumer.lane, kGroupThreads);
      }
      std::vector<Sums> sums;
      for (int64_t i = 0; i < blocks; ++i) sums.emplace_back(builder_, config_.tile_columns, plan_.shape().sums);
      plan_.shape().has_short_sums ? total_tile(turn, first_row, sums.front())
                                   : sum_tile(consumer, turn, first_row, sums);
      for (int64_t i = 0; i < blocks; ++i) {
        const Term row = first_row + i * kGroupRows + consumer.warp * kWarpRows;
        epilogue_.store(consumer, sums[i], corner.moved(row, 0), floor_div(turn, stride) * blocks + i,
                        reads_.fetcher(consumer, vectors, {ring_, use_at(turn, plan_.steps), row, i + 1 == blocks}));
      }
    };
    for_each_tile(config_.has(kTurns) ? consumer.group : Term(0), stride, [&](Term turn, const Corner& corner) {
      if (!corner.m_end || sharing_ == 1 || plan_.result.is_transposed) return take_tile(turn, corner);
      // A warpgroup whose rows are past the end of a group only gives the stages back.
      const auto skip_tile = [&] {
        lowering_.loop(plan_.steps, [&](Term step) {
          ring_.await(use_at(turn, step));
          ring_.release(use_at(turn, step));
        });
      };
      const Expr has_work =
          call(Intrinsic::FirstLane, {cast(lowering_.value(corner.has_work(plan_.result, first_row)), DType::I32)});
      builder_.when(apply(ScalarOp::Ne, {has_work, i32(0)}), [&] { take_tile(turn, corner); }, skip_tile);
    });
    epilogue_.finish();
  }

  // One stage's products stay in flight while the stage before is given back.
  void sum_tile(const Consumer& consumer, Term turn, Term first_row, const std::vector<Sums>& sums) {
    if (config_.has(kTurns)) lowering_.when(gt(turn, 0), [&] { meet(frame_, Intrinsic::SyncNamed, consumer.group); });
    multiply_stage(use_at(turn, 0), first_row, sums, false);
    lowering_.loop(plan_.steps - 1, [&](Term before) {
      multiply_stage(use_at(turn, before + 1), first_row, sums, true);
      builder_.run(Intrinsic::WaitWgmmas, {i32(1)});
      ring_.release(use_at(turn, before));
    });
    if (config_.has(kTurns)) {
      // The other group may await a stage only once the use before has arrived there.
      for (int64_t later = 0; later < reads_.uses(); ++later) ring_.await(use_at(turn, plan_.steps + later));
      builder_.when(apply(ScalarOp::Lt, {lowering_.offset(turn + 1), turns_}),
                    [&] { meet(frame_, Intrinsic::ArriveNamed, consumer.group + 1); });
    }
    builder_.run(Intrinsic::WaitWgmmas, {i32(0)});
    for (const Sums& each : sums) each.settle();
    ring_.release(use_at(turn, plan_.steps - 1));
  }

  void total_tile(Term turn, Term first_row, const Sums& totals) {
    const Sums sums(builder_, config_.tile_columns);
    lowering_.loop(plan_.steps, [&](Term step) {
      multiply_stage(use_at(turn, step), first_row, {sums}, false);
      builder_.run(Intrinsic::WaitWgmmas, {i32(0)});
      sums.settle();
      ring_.release(use_at(turn, step));
      builder_.assign(totals.values(), totals.values() + sums.values());
      totals.settle();
    });
  }

  void multiply_stage(Term use, Term first_row, const std::vector<Sums>& sums, bool adds) {
    const Term stage = frame_.opaque(ring_.stage(use));
    ring_.await(use);
    if (config_.has(kGather)) builder_.run(Intrinsic::FenceAsyncProxy);
    builder_.run(Intrinsic::FenceWgmmas);
    for (int64_t k = 0; k < plan_.depth; k += plan_.shape().depth) {
      const WgmmaOperand b = describe(frame_, b_.tile, b_.operand.is_k_major, 0, k, stage);
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        const WgmmaOperand a = describe(frame_, a_.tile, a_.operand.is_k_major, first_row + i * kGroupRows, k, stage);
        sums[i].multiply(a, b, adds || k > 0);
      }
    }
    builder_.run(Intrinsic::CommitWgmmas);
  }

  Term use_at(Term turn, Term step) { return frame_.opaque(turn * uses_ + step); }

  const WgmmaConfig& config_;
  const MatmulPlan& plan_;
  const int64_t sharing_, group_rows_;  // The groups that work on one tile, and the rows of each.
  const Feed a_, b_;
  const WarpEpilogue epilogue_;
  const EpilogueReads reads_;
  const Ring ring_;
  const Dim uses_;  // Of the ring, by each tile.
  Expr block_, blocks_, turns_;
};

}  // namespace

void emit_matmul(Frame& frame, const WgmmaConfig& config, const MatmulPlan& plan) {
  MatmulSchedule(frame, config, plan).build();
}

}  // namespace heddle::gpu
