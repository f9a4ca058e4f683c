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
#include "codegen/gpu/hopper/matmul.h"

#include <algorithm>

#include "codegen/gpu/hopper/epilogue.h"
#include "codegen/gpu/hopper/feed.h"
#include "codegen/gpu/hopper/ring.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int64_t kStageBytes = 128;  // Of k.
constexpr int64_t kFewRows = 128;
// With more sums than this, a thread needs the producer's registers.
constexpr int64_t kFewSums = 64;
// So that a block's count of its stages stays 32-bit.
constexpr int64_t kMostSteps = int64_t{1} << 30;

// A kernel as one config sees it.
struct Plan {
  Orientation result;
  TileOrder order;
  BoxOperand a, b;
  int64_t depth, steps;  // The k of a stage, and the stages of a tile.
};

std::optional<Plan> make_plan(const WgmmaConfig& config, const Kernel& kernel) {
  const auto* form = std::get_if<ContractionKernel>(&kernel.form);
  const std::optional<DType> dtype = form ? tensor_core_dtype(*form) : std::nullopt;
  if (!dtype) return std::nullopt;
  const auto order_of = [&](const Orientation& each) { return TileOrder(each, config.tile_rows, config.tile_columns); };
  Orientation result(kernel);
  if (result.rows <= kFewRows && order_of(result.flipped()).count() < order_of(result).count()) {
    result = result.flipped();
  }
  const int64_t depth = kStageBytes / size_of(*dtype), steps = ceil_div(form->k, depth);
  const auto a = as_boxes(kernel, result.a(*dtype), config.tile_rows, depth);
  const auto b = as_boxes(kernel, result.b(*dtype), config.tile_columns, depth);
  if (!a || !b || order_of(result).count() > kMostSteps / steps) return std::nullopt;
  return Plan{result, order_of(result), *a, *b, depth, steps};
}

class MatmulSchedule {
 public:
  MatmulSchedule(Frame& frame, const WgmmaConfig& config, const Plan& plan)
      : frame_(frame),
        builder_(frame.builder),
        lowering_(frame.lowering),
        config_(config),
        plan_(plan),
        sharing_(config.takes_turns ? 1 : config.groups),
        group_rows_(config.tile_rows / sharing_),
        a_(frame, plan.a, config.tile_rows, plan.depth, config.stages),
        b_(frame, plan.b, config.tile_columns, plan.depth, config.stages),
        epilogue_(frame, plan.result, config.groups * kGroupWarps, config.tile_columns),
        ring_(frame, config.stages) {}

  void build() {
    const Team team{config_.groups, group_rows_ * config_.tile_columns / kGroupThreads > kFewSums};
    const int64_t tiles = plan_.order.count();
    builder_.make_persistent();
    frame_.launch(tiles, team.threads(), [&](Term block, Term thread) {
      block_ = lowering_.offset(block);
      blocks_ = builder_.let(call(Intrinsic::BlockCount));
      turns_ = builder_.let(apply(ScalarOp::Div, {i32(tiles - 1) - block_, blocks_}) + 1, "turns");
      team.run(frame_, thread, [&] { prepare(); }, [&] { produce(); }, [&](const Consumer& each) { consume(each); });
    });
  }

 private:
  // The block's tiles are numbered by turn, and this takes every `stride`th from `first`.
  void for_each_tile(Term first, int64_t stride, const std::function<void(Term turn, const Corner&)>& body) {
    const int64_t tiles = plan_.order.count();
    builder_.loop(lowering_.offset(first), turns_, stride, [&](const Expr& turn) {
      const Corner corner = plan_.order.corner(frame_, lowering_.index(block_ + turn * blocks_, tiles));
      body(lowering_.index(turn, tiles), corner);
    });
  }

  void prepare() {
    a_.copier.prefetch();
    b_.copier.prefetch();
    epilogue_.prefetch();
    ring_.initialise(sharing_ * kGroupWarps);
  }

  void produce() {
    for_each_tile(0, 1, [&](Term turn, const Corner& corner) {
      lowering_.loop(plan_.steps, [&](Term step) {
        const Term use = use_at(turn, step);
        Point first = plan_.result.point(corner.batch, corner.row, corner.column);
        first.indices.push_back(step * plan_.depth);
        const Expr full = ring_.claim(use, a_.tile.stage_bytes() + b_.tile.stage_bytes());
        for (const Feed* feed : {&a_, &b_}) feed->copier.load(first, ring_.stage(use), full);
      });
    });
  }

  void consume(const Consumer& consumer) {
    const int64_t stride = config_.takes_turns ? config_.groups : 1, blocks = group_rows_ / kGroupRows;
    const Term first_row = config_.takes_turns ? Term(0) : consumer.group * group_rows_;
    for_each_tile(config_.takes_turns ? consumer.group : Term(0), stride, [&](Term turn, const Corner& corner) {
      std::vector<Sums> sums;
      for (int64_t i = 0; i < blocks; ++i) sums.emplace_back(builder_, config_.tile_columns);
      sum_tile(consumer, turn, first_row, sums);
      for (int64_t i = 0; i < blocks; ++i) {
        const Term row = corner.row + first_row + i * kGroupRows + consumer.warp * kWarpRows;
        epilogue_.store(consumer, sums[i], {corner.batch, row, corner.column}, floor_div(turn, stride) * blocks + i);
      }
    });
    epilogue_.finish();
  }

  // One stage's products stay in flight while the stage before is given back.
  void sum_tile(const Consumer& consumer, Term turn, Term first_row, const std::vector<Sums>& sums) {
    if (config_.takes_turns) lowering_.when(gt(turn, 0), [&] { meet(frame_, Intrinsic::SyncNamed, consumer.group); });
    multiply_stage(use_at(turn, 0), first_row, sums, false);
    lowering_.loop(plan_.steps - 1, [&](Term before) {
      multiply_stage(use_at(turn, before + 1), first_row, sums, true);
      builder_.run(Intrinsic::WaitWgmmas, {i32(1)});
      ring_.release(use_at(turn, before));
    });
    if (config_.takes_turns) {
      builder_.when(apply(ScalarOp::Lt, {lowering_.offset(turn + 1), turns_}),
                    [&] { meet(frame_, Intrinsic::ArriveNamed, consumer.group + 1); });
    }
    builder_.run(Intrinsic::WaitWgmmas, {i32(0)});
    for (const Sums& each : sums) each.settle();
    ring_.release(use_at(turn, plan_.steps - 1));
  }

  void multiply_stage(Term use, Term first_row, const std::vector<Sums>& sums, bool adds) {
    const DType dtype = plan_.a.operand.dtype;
    const Term stage = frame_.opaque(ring_.stage(use));
    ring_.await(use);
    builder_.run(Intrinsic::FenceWgmmas);
    for (int64_t k = 0; k < plan_.depth; k += kWgmmaBytes / size_of(dtype)) {
      const WgmmaOperand b = describe(frame_, b_.tile, b_.is_k_major, 0, k, stage);
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        const WgmmaOperand a = describe(frame_, a_.tile, a_.is_k_major, first_row + i * kGroupRows, k, stage);
        sums[i].multiply(dtype, a, b, adds || k > 0);
      }
    }
    builder_.run(Intrinsic::CommitWgmmas);
  }

  Term use_at(Term turn, Term step) { return frame_.opaque(turn * plan_.steps + step); }

  Frame& frame_;
  Builder& builder_;
  Lowering& lowering_;
  const WgmmaConfig& config_;
  const Plan& plan_;
  const int64_t sharing_, group_rows_;  // The groups that work on one tile, and the rows of each.
  const Feed a_, b_;
  const WarpEpilogue epilogue_;
  const Ring ring_;
  Expr block_, blocks_, turns_;
};

}  // namespace

bool takes(const WgmmaConfig& config, const Kernel& kernel, const Target& target) {
  return has_wgmma(target.name) && make_plan(config, kernel);
}

// The cycles of the busiest multiprocessor. The L2 cache gives it about 48 bytes in one.
double estimate_time(const WgmmaConfig& config, const Kernel& kernel, const Target& target) {
  constexpr double kBytesPerCycle = 48;
  const Plan plan = *make_plan(config, kernel);
  const auto turns = static_cast<double>(ceil_div(plan.order.count(), usual_multiprocessors(target.name)));
  const auto sums = static_cast<double>(config.tile_rows * config.tile_columns);
  // A box's row costs the same however short it is.
  const int64_t b_rows = plan.b.operand.is_k_major ? config.tile_columns : std::max(config.tile_columns, plan.depth);
  const auto bytes = static_cast<double>((config.tile_rows + b_rows) * kStageBytes);
  const double products = static_cast<double>(plan.steps) * std::max(sums / kSumsPerCycle, bytes / kBytesPerCycle);
  // What one warpgroup stores in a cycle.
  const double rate = WarpEpilogue::stores_boxes(plan.result, config.tile_columns) ? 8 : 3;
  const double stores = sums / rate;
  if (!config.takes_turns) return turns * (products + stores / static_cast<double>(config.groups));
  return products + stores + (turns - 1) * std::max(products, (products + stores) / 2);
}

void build(Frame& frame, const WgmmaConfig& config) {
  MatmulSchedule(frame, config, *make_plan(config, frame.kernel)).build();
}

}  // namespace heddle::gpu
