// NonMaxSuppression. The boxes that pass the score threshold are sorted by score. A loop then keeps the best box that
// is still waiting and drops those that overlap it, in all classes at once. So the work is the most boxes that a class
// keeps times the most candidates that one has, for each class, and no pair is compared unless one of the two is kept.
#include <cmath>
#include <optional>

#include "compiler/ops/builtin/compaction.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/control/loops.h"

namespace heddle::builtin {
namespace {

enum Input : uint8_t { kBoxes, kScores, kMostKept, kOverlapThreshold, kScoreThreshold };

// What has become of a candidate, as an i32.
constexpr int kDropped = 0, kWaiting = 1, kKept = 2;
constexpr DType kStateDType = DType::I32;

// Both are [batch, class, rank by score], for as many ranks as any class has candidates.
struct Candidates {
  Value *boxes, *states;
};

Candidates candidates_of(Expansion& e) {
  Value* keys = e.input(kScores);
  const Dims all = keys->shape();
  const Value* counts = nullptr;
  Dim ranks = all[2];
  if (is_given(e.input(kScoreThreshold))) {
    const Element passes = [&](const Terms& i) {
      return gt(read(e.input(kScores), i), read_scalar(e, kScoreThreshold));
    };
    counts = reduce_axes(e, ReduceOp::Sum, {DType::I64, all}, {2}, passes);
    const Value* most = reduce_axes(e, ReduceOp::Max, counts->type, {0, 1, 2}, elements_of(counts), false);
    ranks = counted(e, e.map({DType::I64}, [&](const Terms&) { return maximum(read(most, {}), 0); }), all[2]);
    keys = e.map(keys->type, [&](const Terms& i) {
      return select(passes(i), read(e.input(kScores), i), real(-INFINITY, keys->dtype()));
    });
  }
  const Dims shape = with(all, 2, ranks);
  return {swept(e, {.kind = Sweep::Kind::Sort, .op = ReduceOp::Max}, {keys}, 2, 3, {DType::I64, shape}),
          e.map({kStateDType, shape}, [&](const Terms& i) {
            return select(counts != nullptr ? lt(i[2], read_broadcast(counts, i)) : always(), kWaiting, kDropped);
          })};
}

// [end, axis, batch, class, rank]: each candidate's lower (0) and upper (1) edge along the image's two axes.
Value* edges_of(Expansion& e, const Value* candidates) {
  const Value* boxes = e.input(kBoxes);
  const bool is_centred = in_range("'center_point_box'", integer(e, "center_point_box"), 0, 1) == 1;
  return e.map({widened(boxes->dtype()), joined({2, 2}, candidates->shape())}, [&](const Terms& i) {
    const Term box = clamp(read(candidates, from(i, 2)), 0, boxes->shape()[1] - 1);
    const Term first = read(boxes, {i[2], box, i[1]}), second = read(boxes, {i[2], box, i[1] + 2});
    return is_centred ? select(eq(i[0], 0), first - second / 2, first + second / 2)
                      : select(eq(i[0], 0), minimum(first, second), maximum(first, second));
  });
}

// Whether two candidates' intersection over their union is above the threshold.
Term overlap(const Value* edges, const Terms& a, const Terms& b, Term threshold) {
  const auto edge = [&](const Terms& box, int end, int axis) { return read(edges, joined({end, axis}, box)); };
  const auto area = [&](const Terms& box) {
    return (edge(box, 1, 0) - edge(box, 0, 0)) * (edge(box, 1, 1) - edge(box, 0, 1));
  };
  const auto shared = [&](int axis) {
    return minimum(edge(a, 1, axis), edge(b, 1, axis)) - maximum(edge(a, 0, axis), edge(b, 0, axis));
  };
  const Term intersection = shared(0) * shared(1);
  return gt(shared(0), 0) & gt(shared(1), 0) & gt(intersection / (area(a) + area(b) - intersection), threshold);
}

// [batch, class, 1]: the rank of the best candidate that is waiting, or else a number past all ranks.
Value* best_waiting(Builder& b, const Value* states) {
  return reduce_axes(b, ReduceOp::Min, {DType::I64, states->shape()}, {2},
                     [&](const Terms& i) { return select(eq(read(states, i), kWaiting), i[2], states->shape()[2]); });
}

// The candidates' states, once each class has kept `most` of them or has none waiting.
Value* suppressed(Expansion& e, const Candidates& candidates, Term most) {
  const Dim ranks = candidates.states->shape()[2];
  Value* edges = edges_of(e, candidates.boxes);
  Value* threshold = e.map({edges->dtype()}, [&](const Terms&) {
    return is_given(e.input(kOverlapThreshold)) ? read_scalar(e, kOverlapThreshold) : Term(0);
  });
  const auto keep_best = [&](const Iteration& iteration) {
    Builder& b = iteration.builder;
    const Value *before = iteration.carried[0], *best = iteration.carried[1];
    Value* states = b.map(before->type, [&](const Terms& i) {
      const Term rank = read_broadcast(best, i), state = read(before, i);
      const Term overlaps = overlap(iteration.capture(edges), i, with(i, 2, clamp(rank, 0, ranks - 1)),
                                    read(iteration.capture(threshold), {}));
      return select(eq(i[2], rank), kKept, select(eq(state, kWaiting) & overlaps, kDropped, state));
    });
    Value* next = best_waiting(b, states);
    Value* goes_on = reduce_axes(
        b, ReduceOp::Max, {DType::Bool, next->shape()}, {0, 1, 2},
        [&](const Terms& i) { return lt(read(next, i), ranks); }, false);
    return IterationResult{.condition = goes_on, .carried = {states, next}};
  };
  return add_loop(e, {.limit = e.map({DType::I64}, [&](const Terms&) { return clamp(most, 0, ranks); }),
                      .carried = {candidates.states, best_waiting(e, candidates.states)},
                      .body = keep_best})[0];
}

// How many boxes a class may keep. A constant is worth knowing, since it limits the result's length.
Term most_kept(Expansion& e) {
  if (!is_given(e.input(kMostKept))) return 0;
  const Term given = read_scalar(e, kMostKept);
  const std::optional<Tensor> known = e.input(kMostKept)->is_const ? e.try_contents(e.input(kMostKept)) : std::nullopt;
  return clamp(known ? Term(known->at(0)) : given, 0, kMaxElements);
}

void non_max_suppression(Expansion& e) {
  const Dims& scores = of_rank(e, kScores, 3)->shape();
  of_shape(e, kBoxes, {scores[0], scores[2], 4});
  const Term most = most_kept(e);
  const ValueType nothing{DType::I64, {0, 3}};
  if (most.as_int() == 0 || element_count(scores) == 0) return e.set_output(0, empty(e, nothing));
  const Candidates candidates = candidates_of(e);
  const Dims& shape = candidates.states->shape();
  if (shape[2] == 0) return e.set_output(0, empty(e, nothing));
  const Value* states = suppressed(e, candidates, most);
  const Compaction kept = compact(
      e, element_count(shape), [&](Term n) { return eq(read(states, unflatten(n, shape)), kKept); },
      shape[0] * shape[1] * minimum(shape[2], most.range().high));
  e.set_output(0, e.map({DType::I64, {kept.count(), 3}}, [&](const Terms& i) {
    const Terms at = unflatten(kept.position(i[0]), shape);
    return one_of(with(at, 2, read(candidates.boxes, at)), i[1]);
  }));
}

constexpr Definition kOps[] = {
    {"NonMaxSuppression",
     "boxes:float scores:=boxes max_output_boxes_per_class?:i64 iou_threshold?:=boxes score_threshold?:=boxes -> "
     "selected_indices; center_point_box=0",
     "For each class, the boxes that overlap no better one that was kept, best first, as rows of batch, class and box. "
     "Of equal scores the earlier box is the better.",
     non_max_suppression},
};

}  // namespace

void add_suppression(Registry& registry) { add_all(registry, kOps); }

}  // namespace heddle::builtin
