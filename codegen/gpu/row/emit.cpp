// Chains of reductions. The threads of a row take its columns in turn, each summing its own; then they combine, by
// shuffles within a warp and through shared memory between warps. One pass over the row serves all the reductions that
// don't depend on each other.
//
//   Along columns, 4 threads a row, 4 lanes         Along rows, 2 threads a row, 2 lanes
//
//   row 0 | t0 t0 t0 t0 t1 t1 t1 t1 ... t3 | t0 ..    row 0 | t0 t2 | t0 t2 | ..
//   row 1 | t4 t4 t4 t4 t5 t5 t5 t5 ... t7 | t4 ..    row 1 | t0 t2 | t0 t2 | ..
//         '----------- one turn -----------'          row 2 | t1 t3 | t1 t3 | ..
//                                                     row 3 | t1 t3 | t1 t3 | ..
//
// Where what later passes need fits in registers, the turns are unrolled, and the lowering then computes each term
// once. Otherwise each pass is a loop, and a thread keeps what it read in shared memory. A row too long even for that
// is read once a pass, and a softmax then finds its largest element and its total in one.
//
// Where the row's length is ranged, it is the longest row that must fit. Each turn then has a mask.
#include <algorithm>
#include <cmath>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/row/plan.h"
#include "runtime/cuda/architectures.h"

namespace heddle::gpu {
namespace {

using namespace loop;

// Combines the values of one trip in pairs as they come. A thread's total then rounds once a trip, and its chain of
// dependent additions is as much shorter.
class Tree {
 public:
  Tree(Builder& builder, ReduceOp op) : builder_(builder), op_(combiner(op)) {}

  void add(const Expr& value) {
    partials_.push_back(value);
    for (int count = ++count_; count % 2 == 0; count /= 2) merge();
  }

  void add_to(const Expr& total) {
    while (partials_.size() > 1) merge();
    builder_.assign(total, apply(op_, {total, partials_[0]}));
  }

 private:
  void merge() {
    const Expr last = partials_.back();
    partials_.pop_back();
    partials_.back() = builder_.let(apply(op_, {partials_.back(), last}));
  }

  Builder& builder_;
  ScalarOp op_;
  Exprs partials_;
  int count_ = 0;
};

// Where a thread stands.
struct Place {
  Term thread;
  Term block_row, rank;   // Its row among the block's, and its place among that row's threads.
  Term has_row;           // The last block may have threads to spare.
  Terms row;              // The row's indices.
  Term first_column = 0;  // Where a skewed row's vectors start.
};

Place locate(Frame& frame, const RowPlan& plan, Term block, Term thread) {
  const Term block_row = plan.along_rows ? floor_mod(thread, plan.block_rows) : floor_div(thread, plan.threads_per_row);
  const Term rank = plan.along_rows ? floor_div(thread, plan.block_rows) : floor_mod(thread, plan.threads_per_row);
  const Term row = frame.opaque(block * plan.block_rows + block_row);
  Place place{thread, block_row, rank, lt(row, plan.rows),
              unflatten(plan.along_rows ? row * plan.lanes + frame.lowering.lane(plan.lanes) : row, plan.row_axes)};
  if (plan.is_skewed) {
    const Term start = row * plan.column_axes[0];
    place.first_column = frame.opaque(floor_div(start + (plan.lanes - 1), plan.lanes)) * plan.lanes - start;
  }
  return place;
}

// What one thread does. All that changes as it is emitted is the list of the row's results.
class RowEmitter : InFrame {
 public:
  RowEmitter(Frame& frame, const RowPlan& plan, const std::vector<Array>& copies, const Place& place)
      : InFrame{frame}, plan_(plan), copies_(copies), place_(place) {}

  void emit() {
    size_t pass = 0;
    for (; pass < plan_.passes.size() && plan_.passes[pass].count() > 0; pass += plan_.online_maxima[pass] ? 2 : 1) {
      reduce_row(pass, plan_.online_maxima[pass]);
    }
    for (size_t i = 0; const Store& store : plan_.form.row_stores) {
      const Term condition = plan_.store_conditions.empty() ? Term() : plan_.store_conditions[i++];
      lowering_.store(store, {place_.row, results_}, both(place_.has_row & eq(place_.rank, 0), condition));
    }
    if (plan_.form.element_stores.empty()) return;
    for_each_trip(pass, [&](std::span<const Visit> turns, Term) { frame_.store(plan_.form.element_stores, turns); });
  }

 private:
  // In the first pass that reads the operand this fills the copy, and in later ones it stands in for the Read. A
  // thread reads back only what it wrote itself, so there are no barriers.
  void use_copy(const Reread& copy, const Array& array, size_t pass, Term turn, const Visit& visit) {
    if (std::ranges::count(copy.passes, pass) == 0) return;
    const Term read = visit.point(copy.read);
    const int piece = std::min(plan_.lanes, kChunkBytes / size_of(read.dtype()));
    Exprs pieces;
    for (int first = 0; first < plan_.lanes; first += piece) {
      const Term slot =
          (turn * plan_.lanes + first) * plan_.block_threads() + place_.thread * piece + lowering_.lane(piece);
      if (pass == copy.passes.front()) {
        lowering_.write(array, slot, slice(broadcast(lowering_.value(read, visit.guard), plan_.lanes), first, piece));
      } else {
        pieces.push_back(lowering_.load(array, slot));
      }
    }
    if (!pieces.empty()) lowering_.bind(read, slice(concat(pieces), 0, lowering_.lanes_of(read)), visit.guard);
  }

  Visit visit(Term column, Term guard) const {
    Visit result{{place_.row, results_}, place_.has_row & guard};
    for (const Term axis : unflatten(column, plan_.column_axes)) result.point.indices.push_back(axis);
    return result;
  }

  // Calls `body` on this thread's turns, a trip at a time. A reduction takes only the lanes where `counts` holds.
  void for_each_trip(size_t pass, const std::function<void(std::span<const Visit>, Term counts)>& body) {
    const auto take_turns = [&](Term first, int64_t count) {
      std::vector<Visit> visits;
      for (int64_t turn = 0; turn < count; ++turn) {
        const Term column = (first + turn) * plan_.threads_per_row + place_.rank;
        visits.push_back(
            visit(plan_.along_rows ? column : place_.first_column + column * plan_.lanes + lowering_.lane(plan_.lanes),
                  lt(column, plan_.columns)));
        for (size_t i = 0; i < copies_.size(); ++i)
          use_copy(plan_.copies[i], copies_[i], pass, first + turn, visits.back());
      }
      body(visits, Scalar::from_bool(true));
    };
    const int64_t trip = plan_.trip_turns, trip_columns = trip * plan_.threads_per_row;
    const Dim trips = plan_.is_unrolled          ? 0
                      : plan_.columns.is_fixed() ? floor_div(plan_.columns, trip_columns)
                                                 : ceil_div(plan_.columns, trip_columns);
    lowering_.loop(trips, [&](Term i) { take_turns(i * trip, trip); });
    for (int64_t turn = trips.high() * trip; turn < plan_.turns; turn += trip)
      take_turns(turn, std::min(trip, plan_.turns - turn));
    if (!plan_.is_skewed) return;
    // The row's first threads each take one of the elements before and after the aligned vectors.
    const Dim covered = plan_.columns * plan_.lanes;
    const Visit rest = visit(place_.rank + select(lt(place_.rank, place_.first_column), 0, covered),
                             lt(place_.rank, plan_.form.columns[0] - covered));
    body({&rest, 1}, eq(lowering_.lane(plan_.lanes), 0));
  }

  // If `top` names a reduction, this also does the next pass, whose total it rescales as that maximum grows.
  void reduce_row(size_t pass, std::optional<int> top) {
    const int begin = plan_.passes[pass].begin;
    const auto reductions = std::span(plan_.form.reductions).subspan(begin, plan_.passes[pass].end - begin);
    Exprs totals;
    for (const auto& [op, body] : reductions) {
      totals.push_back(builder_.variable(constant(identity(op, body.dtype()), plan_.lanes)));
    }
    const Expr own_top = top ? totals[*top - begin] : Expr();
    const Expr weights = top ? builder_.variable(constant(0, own_top.type())) : Expr();
    for_each_trip(pass, [&](std::span<const Visit> turns, Term counts) {
      Exprs scores{top ? builder_.let(own_top) : Expr()};
      std::vector<Tree> trees;
      for (const Reduction& each : reductions) trees.emplace_back(builder_, each.op);
      for (const auto& [point, guard] : turns) {
        for (int i = 0; const auto& [op, body] : reductions) {
          Expr value = broadcast(lowering_.value(point(body), guard), plan_.lanes);
          if ((guard & counts).as_int() != 1) {
            value = select(lowering_.value(guard & counts), value, constant(identity(op, body.dtype()), plan_.lanes));
          }
          trees[i].add(value);
          if (top == begin + i++) scores.push_back(value);
        }
      }
      for (size_t i = 0; i < totals.size(); ++i) trees[i].add_to(totals[i]);
      if (top) add_weights(weights, own_top, scores);
    });
    combine(reductions, totals);
    if (!top) return;
    const Expr share = apply(ScalarOp::Exp, {own_top - lowering_.value(results_[*top])});
    combine(std::span(plan_.form.reductions).subspan(plan_.passes[pass].end, 1), {weights * share});
  }

  // The online softmax: `weights` is the sum of exp(score - top) over the scores so far. The first of `scores` is the
  // maximum before this trip, so its weight is what brings the old sum to the new maximum.
  void add_weights(const Expr& weights, const Expr& top, const Exprs& scores) {
    const Expr is_empty = apply(ScalarOp::Eq, {top, constant(-INFINITY, top.type())});
    const Expr base = builder_.let(select(is_empty, constant(0, top.type()), top));
    for (size_t i = 0; i < scores.size(); ++i) {
      const Expr weight = apply(ScalarOp::Exp, {scores[i] - base});
      builder_.assign(weights, i == 0 ? weights * weight : weights + weight);
    }
  }

  // Makes the row's results from its threads' totals.
  void combine(std::span<const Reduction> reductions, Exprs totals) {
    for (size_t i = 0; i < reductions.size(); ++i) {
      const ReduceOp op = reductions[i].op;
      totals[i] = combine_in_warp(op, plan_.along_rows ? totals[i] : reduce(op, totals[i]));
    }
    if (plan_.threads_per_row > threads_in_warp()) combine_warps(reductions, totals);
    for (const Expr& total : totals) results_.push_back(lowering_.local(total));
  }

  // How far apart the threads of one row are, and how many of them share a warp.
  int64_t thread_stride() const { return plan_.along_rows ? plan_.block_rows : 1; }
  int64_t threads_in_warp() const { return std::clamp<int64_t>(kWarpSize / thread_stride(), 1, plan_.threads_per_row); }

  // Every thread gets the same bits, since each step's two threads combine the same two values.
  Expr combine_in_warp(ReduceOp op, Expr value) {
    for (int64_t distance = threads_in_warp() / 2; distance >= 1; distance /= 2) {
      value = builder_.let(value);
      value = apply(combiner(op), {value, call(Intrinsic::ShuffleXor, {value, i32(distance * thread_stride())})});
    }
    return builder_.let(value);
  }

  // Each reduction has its own array, so one barrier is enough.
  void combine_warps(std::span<const Reduction> reductions, Exprs& totals) {
    const int64_t warps = plan_.threads_per_row / threads_in_warp();
    const int lanes = totals.front().lanes();
    // A thread's lanes are kept a chunk at a time, so that neighbouring threads use neighbouring banks.
    const auto piece_of = [&](const Expr& total) { return std::min(lanes, kChunkBytes / size_of(total.dtype())); };
    const auto slot = [&](Term warp, int first, int piece) {
      return (warp * lanes + first) * plan_.block_rows + place_.block_row * piece + lowering_.lane(piece);
    };
    std::vector<Array> arrays;
    for (const Expr& total : totals) {
      arrays.push_back(builder_.allocate(total.dtype(), warps * plan_.block_rows * lanes));
      for (int first = 0, piece = piece_of(total); first < lanes; first += piece) {
        lowering_.write(arrays.back(), slot(floor_div(place_.rank, threads_in_warp()), first, piece),
                        slice(total, first, piece), eq(floor_mod(place_.rank, threads_in_warp()), 0));
      }
    }
    builder_.run(Intrinsic::Barrier);
    for (size_t i = 0; i < totals.size(); ++i) {
      for (int64_t warp = 0; warp < warps; ++warp) {
        Exprs pieces;
        for (int first = 0, piece = piece_of(totals[i]); first < lanes; first += piece) {
          pieces.push_back(lowering_.load(arrays[i], slot(warp, first, piece)));
        }
        totals[i] =
            builder_.let(warp == 0 ? concat(pieces) : apply(combiner(reductions[i].op), {totals[i], concat(pieces)}));
      }
    }
  }

  const RowPlan& plan_;
  const std::vector<Array>& copies_;  // One for each of the plan's.
  const Place& place_;
  Terms results_;  // A Local for each reduction so far.
};

}  // namespace

void emit_rows(Frame& frame, const RowPlan& plan) {
  std::vector<Array> copies;
  for (const Reread& each : plan.copies) {
    copies.push_back(frame.builder.allocate(each.read.dtype(), plan.copy_elements(), kCopyAlignment));
  }
  frame.launch(ceil_div(plan.rows, plan.block_rows), plan.block_threads(), [&](Term block, Term thread) {
    RowEmitter(frame, plan, copies, locate(frame, plan, block, thread)).emit();
  });
}

}  // namespace heddle::gpu
