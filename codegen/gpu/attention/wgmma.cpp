// Hopper's schedule for attention on half floats that the copy engine can load.
//
// A block stays on its multiprocessor and takes 128 queries at a time, and each of two warpgroups half of them. One
// thread has the copy engine fill a ring of keys and a ring of values. The softmax is slow beside the tensor cores, so
// it is hidden twice over: behind the warpgroup's own product with the values of the tile before, and behind the other
// warpgroup's products, as the two take turns.
//
//   warpgroup 0   | Q K1 | P0 V0 |              | Q K2 | P1 V1 |
//                        | softmax 1            |      | softmax 2
//   warpgroup 1                  | Q K1 | P0 V0 |              | Q K2 | P1 V1 |
//                                       | softmax 1            |

#include <limits>
#include <string>

#include "codegen/gpu/attention/operands.h"
#include "codegen/gpu/attention/softmax.h"
#include "codegen/gpu/hopper/feed.h"
#include "codegen/gpu/hopper/ring.h"
#include "codegen/gpu/hopper/warpgroup.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int64_t kGroups = 2, kTileQueries = kGroups * kGroupRows;
// How many registers a thread's scores, weights and sums may take: usually, and if the score reads nothing.
constexpr int64_t kUsualRegisters = 128, kMostRegisters = 176;

// A kernel as one config sees it.
struct WgmmaPlan {
  const AttentionKernel& form;
  int64_t tile_keys, depth, columns;  // The heads are padded.
  Supply q, k, v;
  // With two stages of queries, the next tile's are there before this one ends.
  int64_t q_stages = 2, stages = 3;

  int64_t shared_bytes() const {
    return 2 * (q_stages * kTileQueries * depth + stages * tile_keys * (depth + columns)) + kSharedAlignment;
  }

  // How many registers a thread's scores, weights and sums take.
  int64_t registers() const {
    // Two tiles leave no loop, and ptxas then keeps the weights of both, to add them up last.
    const int64_t kept = ceil_div(form.keys.high(), tile_keys) == 2 ? tile_keys : 0;
    return tile_keys / 2 + tile_keys / 4 + columns / 2 + kept;
  }
};

// The shares of work that blocks take in turn. One is usually a tile of queries. Under a causal mask a tile's work
// grows with its place, so where blocks take several, the tiles are folded into pairs: the first with the last, the
// second with the last but one, and so on.
struct Shares {
  Shares(const AttentionKernel& form, const Target& target)
      : down(ceil_div(form.m, kTileQueries)),
        are_folded(down.usual() > 1 && (form.batch * down).usual() > target.gpu->multiprocessors &&
                   (uses_index(form.begin, AttentionKernel::kM) || uses_index(form.end, AttentionKernel::kM))),
        per_batch(are_folded ? ceil_div(down, 2) : down),
        count(form.batch * per_batch) {}

  Dim down;
  bool are_folded;
  Dim per_batch, count;
};

Exprs pieces_of(const Sums& sums) {
  Exprs pieces;
  for (int first = 0; first < sums.values().lanes(); first += 2) pieces.push_back(slice(sums.values(), first, 2));
  return pieces;
}

class WgmmaAttention : InFrame {
 public:
  WgmmaAttention(Frame& frame, const WgmmaPlan& plan)
      : InFrame{frame},
        plan_(plan),
        shares_(plan.form, frame.target),
        dtype_(plan.q.operand.dtype),
        q_(frame, plan.q, kTileQueries, plan.depth, plan.q_stages),
        k_(frame, plan.k, plan.tile_keys, plan.depth, plan.stages),
        v_(frame, plan.v, plan.columns, plan.tile_keys, plan.stages),
        q_ring_(frame, plan.q_stages),
        k_ring_(frame, plan.stages),
        v_ring_(frame, plan.stages) {}

  void build() {
    const Team team{kGroups, true};
    builder_.launch().is_persistent = true;
    frame_.launch_early(shares_.count, team.threads(), [&](Term block, Term thread) {
      block_ = lowering_.offset(block);
      team.run(frame_, thread, [&] { prepare(); }, [&] { produce(); }, [&](const Consumer& each) { consume(each); });
    });
  }

 private:
  void prepare() {
    for (const Feed* feed : {&q_, &k_, &v_}) feed->copier->prefetch();
    for (const Ring* ring : {&q_ring_, &k_ring_, &v_ring_}) ring->initialise(kGroups * kGroupWarps);
  }

  // The producer and the consumers each go through the block's tiles of queries, and count their uses of the rings.
  void for_each_tile(const std::function<void()>& body) {
    const Expr q_uses = builder_.variable(i32(0), "q_uses"), uses = builder_.variable(i32(0), "uses");
    const auto take = [&](Term batch, Term place) {
      queries_ = {batch, frame_.opaque(place) * kTileQueries, kTileQueries};
      const KeyTiles tiles(frame_, std::get<AttentionKernel>(frame_.kernel.form), queries_, plan_.tile_keys);
      first_ = tiles.first;
      all_ = tiles.all;
      // An empty band takes a tile too, which the softmax masks.
      last_use_ = frame_.opaque(maximum(tiles.end - tiles.first - 1, 0));
      // A ring needs to know only the stage and the parity of the round.
      q_use_ = lowering_.index(q_uses, 2 * plan_.q_stages);
      earlier_uses_ = lowering_.index(uses, 2 * plan_.stages);
      body();
      builder_.assign(q_uses, lowering_.offset(floor_mod(q_use_ + 1, 2 * plan_.q_stages)));
      builder_.assign(uses, lowering_.offset(floor_mod(earlier_uses_ + last_use_ + 1, 2 * plan_.stages)));
    };
    const Expr blocks = builder_.let(call(Intrinsic::BlockCount));
    const Expr turns = apply(ScalarOp::Div, {lowering_.offset(shares_.count - 1) - block_, blocks}) + 1;
    builder_.loop(i32(0), turns, 1, [&](const Expr& turn) {
      const Terms share =
          unflatten(lowering_.index(block_ + turn * blocks, shares_.count), {plan_.form.batch, shares_.per_batch});
      const Term batch = frame_.opaque(share[0]), early = share[1], late = shares_.down - 1 - early;
      if (!shares_.are_folded) return take(batch, late);
      builder_.loop(i32(0), lowering_.offset(select(eq(early, late), 1, 2)), 1,
                    [&](const Expr& half) { take(batch, select(eq(lowering_.index(half, 2), 0), late, early)); });
    });
  }

  // A tile of queries counts its own uses of the rings of keys and values from 0.
  Term in_ring(Term use) { return frame_.opaque(earlier_uses_ + use); }

  Term first_key(Term use) { return lowering_.index(lowering_.offset(first_ + use), all_) * plan_.tile_keys; }

  // For each use of the rings but the last.
  void for_each_but_last(const std::function<void(Term use)>& body) {
    if (all_ == 1) return;
    builder_.loop(i32(0), lowering_.offset(last_use_), 1,
                  [&](const Expr& use) { body(lowering_.index(use, all_ - 1)); });
  }

  // In the order in which the consumers want the tiles.
  void produce() {
    const auto load = [&](const Feed& feed, const Ring& ring, Term use, Term outer, Term k) {
      ring.await_room(use);
      feed.copier->load({{queries_.batch, outer, outer, k}}, ring.stage(use),
                        ring.expect(use, feed.tile.stage_bytes()));
    };
    for_each_tile([&] {
      load(q_, q_ring_, q_use_, queries_.first, 0);
      load(k_, k_ring_, in_ring(0), first_key(0), 0);
      for_each_but_last([&](Term use) {
        load(k_, k_ring_, in_ring(use + 1), first_key(use + 1), 0);
        load(v_, v_ring_, in_ring(use), 0, first_key(use));
      });
      load(v_, v_ring_, in_ring(last_use_), 0, first_key(last_use_));
    });
  }

  void consume(const Consumer& consumer) {
    lowering_.when(eq(consumer.group, 1), [&] { meet(frame_, Intrinsic::ArriveNamed, 0); });
    for_each_tile([&] { attend(consumer); });
    // The other group's last arrival must not be left pending.
    lowering_.when(eq(consumer.group, 0), [&] { meet(frame_, Intrinsic::SyncNamed, 0); });
  }

  void attend(const Consumer& consumer) {
    const Term first_row = queries_.first + consumer.group * kGroupRows + consumer.warp * kWarpRows;
    Softmax softmax(frame_, {queries_.batch, first_row, kWarpRows}, consumer.lane);
    const Sums sums(builder_, plan_.columns);
    q_ring_.await(q_use_);
    const Sums first_products = start_products(consumer, 0);
    const Expr weights =
        builder_.variable(as_fragments(concat(weigh(softmax, first_products, 0, 0).weights)), "weights");
    for_each_but_last([&](Term use) {
      meet(frame_, Intrinsic::SyncNamed, consumer.group);
      sums.settle();
      const Sums products = start_products(consumer, use + 1);
      start_sums(sums, weights, use);
      meet(frame_, Intrinsic::ArriveNamed, consumer.group + 1);
      const Softmax::Step step = weigh(softmax, products, use + 1, 1);
      const Expr next = builder_.let(call(Intrinsic::Pin, {concat(step.weights)}));
      // This is over at once, but it ends a basic block. Otherwise ptxas moves the wait up to before the softmax.
      v_ring_.await(in_ring(use));
      finish_sums(sums);
      v_ring_.release(in_ring(use));
      Exprs pieces = pieces_of(sums);
      for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = pieces[i] * step.rescales[i % step.rescales.size()];
      builder_.assign(sums.values(), concat(pieces));
      builder_.assign(weights, as_fragments(next));
    });
    q_ring_.release(q_use_);
    sums.settle();
    start_sums(sums, weights, last_use_);
    finish_sums(sums);
    v_ring_.release(in_ring(last_use_));
    softmax.finish(pieces_of(sums));
  }

  Sums start_products(const Consumer& consumer, Term use) {
    const Sums products(builder_, plan_.tile_keys);
    k_ring_.await(in_ring(use));
    builder_.run(Intrinsic::FenceWgmmas);
    for (int64_t k = 0; k < plan_.depth; k += kHeadStep) {
      products.multiply(
          describe(frame_, q_.tile, q_.operand.is_k_major, consumer.group * kGroupRows, k, q_ring_.stage(q_use_)),
          describe(frame_, k_.tile, k_.operand.is_k_major, 0, k, k_ring_.stage(in_ring(use))), k > 0);
    }
    builder_.run(Intrinsic::CommitWgmmas);
    return products;
  }

  // `later` groups of wgmmas were started after the products.
  Softmax::Step weigh(Softmax& softmax, const Sums& products, Term use, int64_t later) {
    builder_.run(Intrinsic::WaitWgmmas, {i32(later)});
    products.settle();
    k_ring_.release(in_ring(use));
    return softmax.absorb(pieces_of(products), first_key(use));
  }

  Expr as_fragments(const Expr& weights) const {
    return call(Intrinsic::Pin, {bitcast(cast(weights, dtype_), DType::U32)});
  }

  void start_sums(const Sums& sums, const Expr& weights, Term use) {
    constexpr int kFragment = 4;
    v_ring_.await(in_ring(use));
    builder_.run(Intrinsic::FenceWgmmas);
    for (int i = 0; i * kHeadStep < plan_.tile_keys; ++i) {
      sums.multiply({slice(weights, i * kFragment, kFragment), dtype_},
                    describe(frame_, v_.tile, v_.operand.is_k_major, 0, i * kHeadStep, v_ring_.stage(in_ring(use))));
    }
    builder_.run(Intrinsic::CommitWgmmas);
  }

  void finish_sums(const Sums& sums) {
    builder_.run(Intrinsic::WaitWgmmas, {i32(0)});
    sums.settle();
  }

  const WgmmaPlan& plan_;
  const Shares shares_;
  const DType dtype_;
  const Feed q_, k_, v_;
  const Ring q_ring_, k_ring_, v_ring_;
  Expr block_;
  // Of the tile of queries in hand.
  QueryTile queries_{};
  Term q_use_, earlier_uses_;
  Dim all_;                // The kernel's tiles of keys.
  Term first_, last_use_;  // The tile's first of them, and how many follow it.
};

// The unit is that of the attention on mma.sync, and published kernels of this shape take 0.6 of that one's time. A
// multiprocessor holds one block, so nothing hides its start and its end.
double estimate_time(const WgmmaPlan& plan, const Target& target) {
  constexpr int64_t kPerKey = 34, kIdleKeys = 256;
  return static_cast<double>(
             ceil_div(count_query_tiles(plan.form, kTileQueries).usual(), target.gpu->multiprocessors)) *
         static_cast<double>(kPerKey *
                             (ceil_div(plan.form.keys.usual(), plan.tile_keys) * (plan.tile_keys + 16) + kIdleKeys));
}

Answer judge_wgmma(const int64_t& tile_keys, const Job& job) {
  const auto& form = std::get<AttentionKernel>(job.kernel.form);
  if (const std::string objection = hopper_objection(job); !objection.empty()) return refuse(objection);
  if (!is_half(dtype_of(form.precision))) return refuse("it is not computed in half floats");
  const AttentionOperands operands(job.kernel, dtype_of(form.precision));
  const int64_t depth = padded_head(form.depth), columns = padded_head(form.n);
  const auto q = as_boxes(job.kernel, operands.q, kTileQueries, depth);
  const auto k = as_boxes(job.kernel, operands.k, tile_keys, depth);
  const auto v = as_boxes(job.kernel, operands.v, columns, tile_keys);
  if (!q || !k || !v) return refuse("Q, K and V are not strided views that the copy engine can load");

  WgmmaPlan plan{form, tile_keys, depth, columns, *q, *k, *v};
  const auto fits = [&] { return plan.shared_bytes() <= job.target.gpu->max_shared_bytes; };
  if (!fits()) plan.stages = 2;
  if (!fits()) plan.q_stages = 1;
  if (!fits()) return refuse("its tiles would not fit in shared memory");
  if (plan.registers() > (form.score.has(TermKind::Read) ? kUsualRegisters : kMostRegisters)) {
    return refuse("its scores and sums would not fit in registers");
  }
  const Shares shares(form, job.target);
  if (shares.count.high() > std::numeric_limits<int32_t>::max())
    return refuse("it has too many tiles to count in 32 bits");
  const bool chose_folding = shares.are_folded && !sizes_of(job.kernel).empty();
  return {in_frame(job, [plan](Frame& frame) { WgmmaAttention(frame, plan).build(); }),
          {Tier::General, estimate_time(plan, job.target)},
          is_decoding(form.m, kGroupRows, form.keys) ? kDecoding : padding_objection(form),
          head_choices(job.kernel) + (chose_folding ? ", folded" : "")};
}

}  // namespace

// A config's one setting is how many keys a tile has.
ScheduleFamily wgmma_attention_family() {
  const std::vector<Config> configs =
      configs_of(judge_wgmma, {{"attention-wgmma-128x64", 64}, {"attention-wgmma-128x128", 128}});
  return {is_one_of<AttentionKernel>, configs, nullptr, /*uses_tensor_cores=*/true};
}

}  // namespace heddle::gpu
