// NonMaxSuppression. The boxes that pass the score threshold are sorted by score. A loop then keeps the best box that
// is still waiting and drops those that overlap it, in all classes at once. So the work is the most boxes that a class
// keeps times the most candidates that one has, for each class, and no pair is compared unless one of the two is kept.
//
// Where a class may keep only a few of many boxes, the best few candidates nearly always give that many. So they are
// tried alone, and all the others are sorted only if that falls short.
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "compiler/ops/builtin/compaction.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/control/branches.h"
#include "compiler/ops/control/loops.h"

namespace heddle::builtin {
namespace {

enum Input : uint8_t { kBoxes, kScores, kMostKept, kOverlapThreshold, kScoreThreshold };

// What has become of a candidate, as an i32.
constexpr int kSuppressed = 0, kWaiting = 1, kKept = 2;
constexpr DType kStateDType = DType::I32;

// The operands, ready for a graph or a region to use.
struct Problem {
  Value* boxes;
  Value* keys;    // The scores, with the lowest value for one that is no candidate.
  Value* counts;  // [batch, class, 1]: how many candidates each class has.
  Value *threshold, *most_kept;
  bool is_centred;

  Problem captured(const std::function<Value*(Value*)>& capture) const {
    return {capture(boxes), capture(keys), capture(counts), capture(threshold), capture(most_kept), is_centred};
  }
};

Problem problem_of(Expansion& e, Term most) {
  Value* scores = e.input(kScores);
  const Dims& all = scores->shape();
  Problem problem{.boxes = e.input(kBoxes), .keys = scores};
  problem.is_centred = in_range("'center_point_box'", integer(e, "center_point_box"), 0, 1) == 1;
  problem.most_kept = e.map({DType::I64}, [&](const Terms&) { return most; });
  problem.threshold = e.map({widened(scores->dtype())}, [&](const Terms&) {
    return is_given(e.input(kOverlapThreshold)) ? read_scalar(e, kOverlapThreshold) : Term(0);
  });
  if (!is_given(e.input(kScoreThreshold))) {
    problem.counts = e.map({DType::I64, with(all, 2, 1)}, [&](const Terms&) { return all[2]; });
    return problem;
  }
  const Element passes = [&](const Terms& i) { return gt(read(scores, i), read_scalar(e, kScoreThreshold)); };
  problem.counts = reduce_axes(e, ReduceOp::Sum, {DType::I64, all}, {2}, passes);
  problem.keys = e.map(scores->type, [&](const Terms& i) {
    return select(passes(i), read(scores, i), real(-INFINITY, scores->dtype()));
  });
  return problem;
}

// The most candidates that any class has.
Dim longest_list(Expansion& e, const Problem& problem) {
  const Dim boxes = problem.keys->shape()[2];
  if (!is_given(e.input(kScoreThreshold))) return boxes;
  const Value* most =
      reduce_axes(e, ReduceOp::Max, problem.counts->type, {0, 1, 2}, elements_of(problem.counts), false);
  return counted(e, e.map({DType::I64}, [&](const Terms&) { return maximum(read(most, {}), 0); }), boxes);
}

// [end, axis, batch, class, rank]: each candidate's lower (0) and upper (1) edge along the image's two axes.
Value* edges_of(Builder& b, const Problem& problem, const Value* candidates) {
  const Value* boxes = problem.boxes;
  return b.map({widened(boxes->dtype()), joined({2, 2}, candidates->shape())}, [&](const Terms& i) {
    const Term box = clamp(read(candidates, from(i, 2)), 0, boxes->shape()[1] - 1);
    const Term first = read(boxes, {i[2], box, i[1]}), second = read(boxes, {i[2], box, i[1] + 2});
    return problem.is_centred ? select(eq(i[0], 0), first - second / 2, first + second / 2)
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
  const Dim ranks = states->shape()[2];
  const DType dtype = counting_dtype(ranks);
  return reduce_axes(b, ReduceOp::Min, {dtype, states->shape()}, {2}, [&](const Terms& i) {
    return select(eq(read(states, i), kWaiting), cast(i[2], dtype), cast(ranks, dtype));
  });
}

// The states of the candidates, which are boxes' numbers, once each class has kept its most or has none waiting.
Value* suppressed(Builder& outer, const Problem& problem, const Value* candidates) {
  const Dim ranks = candidates->shape()[2];
  Value* edges = edges_of(outer, problem, candidates);
  const auto keep_best = [&](const Iteration& iteration) {
    Builder& b = iteration.builder;
    const Value *before = iteration.carried[0], *best = iteration.carried[1];
    Value* states = b.map(before->type, [&](const Terms& i) {
      const Term rank = read_broadcast(best, i), state = read(before, i);
      const Term overlaps =
          overlap(iteration.capture(edges), i, with(i, 2, clamp(cast(rank, DType::I64), 0, ranks - 1)),
                  read(iteration.capture(problem.threshold), {}));
      return select(eq(cast(i[2], rank.dtype()), rank), constant_like(state, kKept),
                    select(eq(state, kWaiting) & overlaps, kSuppressed, state));
    });
    Value* next = best_waiting(b, states);
    Value* goes_on = reduce_axes(
        b, ReduceOp::Max, {DType::Bool, next->shape()}, {0, 1, 2},
        [&](const Terms& i) { return lt(cast(read(next, i), DType::I64), ranks); }, false);
    return IterationResult{.condition = goes_on, .carried = {states, next}};
  };
  Value* start = outer.map({kStateDType, candidates->shape()}, [&](const Terms& i) {
    return select(lt(i[2], read_broadcast(problem.counts, i)), kWaiting, kSuppressed);
  });
  Value* limit = outer.map({DType::I64}, [&](const Terms&) { return minimum(read(problem.most_kept, {}), ranks); });
  return add_loop(outer, {.limit = limit, .carried = {start, best_waiting(outer, start)}, .body = keep_best})[0];
}

// [batch, class, rank by score]: of each class's best `ranks` boxes, the number of one that is kept, or else -1.
Value* kept_among(Builder& b, const Problem& problem, Dim ranks) {
  const ValueType type{DType::I64, with(problem.keys->shape(), 2, ranks)};
  const Value* candidates = swept(b, {.kind = Sweep::Kind::Sort, .op = ReduceOp::Max}, {problem.keys}, 2, 3, type);
  const Value* states = suppressed(b, problem, candidates);
  return b.map(type, [&](const Terms& i) { return select(eq(read(states, i), kKept), read(candidates, i), -1); });
}

// The same, from the best `few` alone if in every class those give its most or are all that it has.
Value* kept_among_few_first(Builder& b, const Problem& problem, Dim ranks, int64_t few) {
  Value* first = kept_among(b, problem, minimum(ranks, few));
  const Value* found =
      reduce_axes(b, ReduceOp::Sum, first->type, {2}, [&](const Terms& i) { return ge(read(first, i), 0); });
  const Element is_done = [&](const Terms& i) {
    return le(read(problem.counts, i), few) | ge(read(found, i), read(problem.most_kept, {}));
  };
  const auto branch = [&](bool suffices, Builder& inner, const auto& capture) -> Values {
    const Problem captured = problem.captured(capture);
    Value* so_far = capture(first);
    return {suffices ? so_far : kept_among(inner, captured, ranks)};
  };
  Value* suffices = reduce_axes(b, ReduceOp::Min, {DType::Bool, found->shape()}, {0, 1, 2}, is_done, false);
  return add_branches(b, {.condition = suffices, .branch = branch})[0];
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
  const Problem problem = problem_of(e, most);
  const Dim ranks = longest_list(e, problem);
  if (ranks == 0) return e.set_output(0, empty(e, nothing));
  // This leaves room for a third of the best to be dropped, and for more where the limit is very low.
  const int64_t limit = most.range().high, few = limit + std::max<int64_t>(limit / 2, 16);
  const Value* boxes =
      ranks.high() > 2 * few ? kept_among_few_first(e, problem, ranks, few) : kept_among(e, problem, ranks);
  const Dims& shape = boxes->shape();
  const Compaction kept = compact(
      e, element_count(shape), [&](Term n) { return ge(read(boxes, unflatten(n, shape)), 0); },
      shape[0] * shape[1] * minimum(shape[2], limit));
  e.set_output(0, e.map({DType::I64, {kept.count(), 3}}, [&](const Terms& i) {
    const Terms at = unflatten(kept.position(i[0]), shape);
    return chosen(with(at, 2, read(boxes, at)), i[1]);
  }));
}

constexpr Definition kSuppressionOps[] = {
    {"NonMaxSuppression",
     "boxes:float scores:=boxes max_output_boxes_per_class?:i64 iou_threshold?:=boxes score_threshold?:=boxes -> "
     "selected_indices; center_point_box=0",
     "For each class, the boxes that overlap no better one that was kept, best first, as rows of batch, class and box. "
     "Of equal scores the earlier box is the better.",
     non_max_suppression},
};

}  // namespace

void add_suppression(Registry& registry) { add_all(registry, kSuppressionOps); }

}  // namespace heddle::builtin
