#include "passes/recurrence/split_steps.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/builder/idioms.h"

namespace heddle {
namespace {

using enum ScalarOp;

// A shorter chunk would spend its time on starting and ending, and with fewer chunks the extra pass doesn't pay.
constexpr int64_t kShortestChunk = 32, kFewestChunks = 4, kMostChunks = 512;

// What a term that is linear in a Local multiplies it by.
class Slopes {
 public:
  explicit Slopes(Term state) : state_(state), zero_(constant_like(state, 0)) {}

  // Null if it is not linear, or has another Local.
  Term of(Term term) {
    if (!term.has(TermKind::Local)) return constant_like(term, 0);
    if (term == state_) return constant_like(term, 1);
    if (!known_.contains(term)) known_[term] = term.kind() == TermKind::Apply ? of_operation(term) : Term();
    return known_.at(term);
  }

 private:
  Term of_operation(Term term) {
    const Term a = term.operand(0), b = term.operands().back();
    // A gradient is guarded so, and the guard changes only a NaN.
    if (term.is(Select) && a.is(And) && term.operand(1) == zero_ && std::ranges::count(a.operands(), is_nan(b)) > 0)
      return of(b);
    if (term.is(Select)) {
      const Term chosen = of(term.operand(1));
      return chosen && of(b) && !a.has(TermKind::Local) ? select(a, chosen, of(b)) : Term();
    }
    if (term.dtype() != state_.dtype() || !of(a) || !of(b)) return {};
    if (term.is(Neg)) return -of(a);
    if (term.is(Add) || term.is(Sub))
      return of(b) == zero_ ? of(a) : of(a) == zero_ && term.is(Add) ? of(b) : apply(term.op(), of(a), of(b));
    if ((term.is(Mul) || term.is(Div)) && !b.has(TermKind::Local)) return apply(term.op(), of(a), b);
    return term.is(Mul) && !a.has(TermKind::Local) ? a * of(b) : Term();
  }

  Term state_, zero_;
  std::unordered_map<Term, Term> known_;
};

class ChunkedRecurrence {
 public:
  // `state` is the one recall of an earlier step.
  ChunkedRecurrence(Builder& builder, const RecurrenceKernel& kernel, int state, int64_t wanted,
                    const AddRecurrence& add)
      : builder_(builder),
        kernel_(kernel),
        add_(add),
        stage_(kernel.stages[kernel.recalls[state].stage]),
        state_(local(state, stage_.dtype)),
        length_(maximum(ceil_div(kernel.steps, wanted), kShortestChunk)),
        chunks_(minimum(ceil_div(kernel.steps, length_), wanted)),
        earlier_(maximum(chunks_ - 1, 0)),
        totals_{stage_.dtype, joined(joined({earlier_}, kernel.lanes), {stage_.size})} {}

  Values add(Term slope, const std::vector<ValueType>& types) { return add_steps(add_ends(add_totals(slope)), types); }

 private:
  // The chunk is the first lane, so the kernel's other indices move up by one.
  Term in_chunk(Term term, Dim chunks) const {
    return transform(term, [&](Term part) {
      if (part.kind() != TermKind::Index) return part;
      if (part.id() > 0) return index(part.id() + 1, part.extent());
      return clamp(kernel_.steps - (chunks_ - index(1, chunks)) * length_ + index(0, length_), 0, kernel_.steps - 1);
    });
  }

  Terms place(Term chunk, int first_id) const { return joined({chunk}, indices(from(totals_.shape, 1), first_id)); }
  Term has_started() const { return gt(index(0, length_), 0); }

  Term with_state(Term body, Term state) const {
    return transform(body, [&](Term part) { return part == state_ ? state : part; });
  }

  // The product of each chunk's slopes, and its last state from a start of 0 and from an infinite one. The product is
  // an f64, which leaves its range only where any f32 state would. No chunk follows the last.
  Values add_totals(Term slope) const {
    RecurrenceKernel form{length_, joined({earlier_}, kernel_.lanes)};
    const std::vector<ValueType> types = {{DType::F64, totals_.shape}, totals_, totals_};
    const auto recalled = [&](int id, double start) {
      return select(has_started(), local(id, types[id].dtype), Scalar::from_float(start, types[id].dtype));
    };
    const Term own = cast(in_chunk(slope, earlier_), DType::F64), step = in_chunk(stage_.body, earlier_);
    const Terms bodies = {keeping_zero(own, recalled(0, 1) * own), with_state(step, recalled(1, 0)),
                          with_state(step, recalled(2, INFINITY))};
    for (int id = 0; id < std::ssize(bodies); ++id) {
      form.recalls.push_back({id, 1, index(form.element_id(), stage_.size)});
      form.stages.push_back({.dtype = types[id].dtype,
                             .size = stage_.size,
                             .body = bodies[id],
                             .offset = flatten(place(index(1, earlier_), 2), totals_.shape),
                             .output = id,
                             .keeps_only_last = true});
    }
    return add_(form, types);
  }

  // A chunk's slopes may overflow or underflow together. Even so a state of 0 stays 0, and one that is not finite stays
  // so, unless a select in the chunk drops it.
  const Value* add_ends(const Values& totals) const {
    RecurrenceKernel form{earlier_, kernel_.lanes};
    const Term chunk = index(0, earlier_), before = local(0, stage_.dtype);
    const Terms at = place(chunk, 1);
    const auto is_finite = [](Term term) { return lt(apply(Abs, term), constant_like(term, INFINITY)); };
    const Term endless = read(totals[2], at);
    const Term scaled = cast(cast(before, DType::F64) * read(totals[0], at), stage_.dtype);
    const Term carried =
        select(is_finite(before), keeping_zero(before, scaled), zero_unless(~is_finite(endless), before * endless));
    const Term body = zero_unless(gt(chunk, 0), carried) + read(totals[1], at);
    form.recalls = {{0, 1, index(form.element_id(), stage_.size)}};
    form.stages = {{.dtype = stage_.dtype, .size = stage_.size, .body = body, .offset = flatten(at, totals_.shape)}};
    return add_(form, {totals_})[0];
  }

  // Each chunk stores its own last step, and the last chunk's is the recurrence's.
  Values add_steps(const Value* ends, std::vector<ValueType> types) const {
    RecurrenceKernel form{length_, joined({chunks_}, kernel_.lanes), kernel_.stages, kernel_.recalls};
    const Term chunk = index(1, chunks_);
    const Term start = zero_unless(gt(chunk, 0), read(ends, place(chunk - 1, 2)));
    for (auto& recall : form.recalls) recall.element = in_chunk(recall.element, chunks_);
    for (auto& stage : form.stages) {
      stage.body = with_state(in_chunk(stage.body, chunks_), select(has_started(), state_, start));
      if (stage.offset) stage.offset = in_chunk(stage.offset, chunks_);
      if (!stage.keeps_only_last) continue;
      stage.offset = stage.offset + chunk * types[stage.output].size();
      types[stage.output].shape = joined({maximum(chunks_, 1)}, types[stage.output].shape);
    }
    Values results = add_(form, types);
    for (const auto& stage : form.stages) {
      if (!stage.keeps_only_last) continue;
      Value*& all = results[stage.output];
      all = builder_.map({all->dtype(), from(all->shape(), 1)},
                         [&](const Terms& i) { return read(all, joined({all->shape()[0] - 1}, i)); });
    }
    return results;
  }

  Builder& builder_;
  const RecurrenceKernel& kernel_;
  const AddRecurrence& add_;
  const RecurrenceKernel::Stage& stage_;
  const Term state_;
  const Dim length_, chunks_, earlier_;
  const ValueType totals_;
};

// The one recall of an earlier step, if that is a map of floats reading its own element of the step before.
std::optional<int> only_state(const RecurrenceKernel& kernel) {
  const auto is_earlier = [](const RecurrenceKernel::Recall& recall) { return recall.lag != 0; };
  if (std::ranges::count_if(kernel.recalls, is_earlier) != 1) return std::nullopt;
  const auto recall = std::ranges::find_if(kernel.recalls, is_earlier);
  const RecurrenceKernel::Stage& stage = kernel.stages[recall->stage];
  const bool is_own = recall->lag == 1 && recall->element == index(kernel.element_id(), stage.size);
  if (!is_own || stage.op || !is_float(stage.dtype) || is_storage_only(stage.dtype)) return std::nullopt;
  const int id = static_cast<int>(recall - kernel.recalls.begin());
  const auto is_elsewhere = [&](const RecurrenceKernel::Stage& other) {
    return &other != &stage && std::ranges::count(subterms(other.body), local(id, stage.dtype)) > 0;
  };
  return std::ranges::any_of(kernel.stages, is_elsewhere) ? std::nullopt : std::optional(id);
}

}  // namespace

Values add_in_chunks(Builder& builder, const RecurrenceKernel& kernel, const std::vector<ValueType>& types,
                     const Advice& advice, const AddRecurrence& add) {
  const std::optional<int> state = advice.enough_recurrent_elements ? only_state(kernel) : std::nullopt;
  if (!state || kernel.steps.high() < kFewestChunks * kShortestChunk) return add(kernel, types);
  const RecurrenceKernel::Stage& stage = kernel.stages[kernel.recalls[*state].stage];
  const int64_t elements = std::max<int64_t>(element_count(kernel.lanes).usual() * stage.size, 1);
  const int64_t wanted = std::min(*advice.enough_recurrent_elements / elements, kMostChunks);
  const Term slope = Slopes(local(*state, stage.dtype)).of(stage.body);
  if (wanted < kFewestChunks || !slope) return add(kernel, types);
  return ChunkedRecurrence(builder, kernel, *state, wanted, add).add(slope, types);
}

}  // namespace heddle
