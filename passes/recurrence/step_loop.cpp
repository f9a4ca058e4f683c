#include "passes/recurrence/step_loop.h"

#include <algorithm>
#include <map>

#include "compiler/builder/idioms.h"
#include "compiler/ops/control/loops.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

template <class T>
std::vector<T> without_axis(std::vector<T> items, int axis) {
  items.erase(items.begin() + axis);
  return items;
}

class StepLoopMaker {
 public:
  StepLoopMaker(Builder& builder, const Steps& steps) : builder_(builder), steps_(steps), slots_(steps.stages.size()) {}

  Values run() {
    LoopSpec loop{.limit = spelled_out(builder_, {DType::I64}, {steps_.count}),
                  .body = [this](const Iteration& iteration) { return step(iteration); }};
    const auto carry = [&](const Steps::Stage& stage, const Dims& shape) {
      loop.carried.push_back(filled(builder_, shape, Scalar::from_int(0, stage.value->dtype())));
      return static_cast<int>(loop.carried.size()) - 1;
    };
    for (const Steps::Stage& stage : steps_.stages) {
      bool is_recalled = false, is_searched = false;
      for (const Steps::Stage& reader : steps_.stages) {
        for (const Term read : reads_of(reader.statement.body)) {
          if (!is_read_of(read, stage.value)) continue;
          const std::optional<int64_t> lag = lag_of(read, reader);
          is_recalled = is_recalled || lag == 1;
          is_searched = is_searched || (lag != 0 && lag != 1);
        }
      }
      if (is_recalled || stage.kept == Steps::Kept::Last) slot_of(stage).previous = carry(stage, slice_of(stage));
      if (is_searched) slot_of(stage).whole = carry(stage, stage.value->shape());
    }
    return results_of(add_loop(builder_, loop), loop.carried.size());
  }

 private:
  // A stage's places among the carried values.
  struct Slot {
    int previous = -1, whole = -1;
  };

  Slot& slot_of(const Steps::Stage& stage) { return slots_[&stage - steps_.stages.data()]; }
  static Dims slice_of(const Steps::Stage& stage) { return without_axis(stage.value->shape(), stage.axis); }
  bool is_stacked(const Steps::Stage& stage) { return stage.kept == Steps::Kept::All && slot_of(stage).whole < 0; }

  std::optional<int64_t> lag_of(Term read, const Steps::Stage& reader) const {
    const Term ahead = read.operand(steps_.stage_read(read)->axis) - index(reader.axis, steps_.count);
    return (steps_.runs_backwards ? ahead : -ahead).as_int();
  }

  IterationResult step(const Iteration& iteration) {
    Builder& b = iteration.builder;
    const Term done = minimum(clamp(read(iteration.number, {}), 0, steps_.count.high() - 1), steps_.count - 1);
    const Term position = steps_.position_at(done);
    IterationResult result{.carried = iteration.carried};
    std::map<const Steps::Stage*, Value*> slices;
    for (const Steps::Stage& stage : steps_.stages) {
      // Each Read is replaced before the step's own, which is of the region, comes into the term.
      const auto moved = [&](Term term) {
        const Steps::Stage* source = steps_.stage_read(term);
        const Terms at = subscripts_of(term);
        if (!source) return read(iteration.capture(builder_.graph().source_of(term)), at);
        const std::optional<int64_t> lag = lag_of(term, stage);
        if (lag != 0 && lag != 1) return read(result.carried[slot_of(*source).whole], at);
        return read(lag == 0 ? slices.at(source) : iteration.carried[slot_of(*source).previous],
                    without_axis(at, source->axis));
      };
      const auto& [body, op, reduced, is_staged, contraction] = stage.statement;
      Terms at = indices(joined(slice_of(stage), reduced));
      at.insert(at.begin() + stage.axis, position);
      Value* slice = slices[&stage] = add_slice(b, {stage.value->dtype(), slice_of(stage)},
                                                {substitute(transform_reads(body, moved), at), op, reduced});
      if (is_stacked(stage)) result.stacked.push_back(slice);
      if (const int slot = slot_of(stage).previous; slot >= 0) result.carried[slot] = slice;
      if (const int slot = slot_of(stage).whole; slot >= 0)
        result.carried[slot] = with_slice(b, result.carried[slot], stage.axis, position, slice);
    }
    return result;
  }

  // A sum of products gets its guard moved outside it, and each factor that chooses between the first step and the
  // others stored, so that it is a plain matrix product.
  static Value* add_slice(Builder& b, const ValueType& type, Statement statement) {
    const Term body = statement.body;
    if (statement.reduction != ReduceOp::Sum) return b.statement(type, statement);
    if (body.is(ScalarOp::Select) && body.operand(2) == constant_like(body, 0) && indices_in(body.operand(0)) == 0 &&
        !body.has(TermKind::Checked) && reads_safely(b.graph(), body.operand(1))) {
      statement.body = body.operand(1);
      const Value* sums = add_slice(b, type, statement);
      return b.map(type, [&](const Terms& i) { return zero_unless(body.operand(0), read(sums, i)); });
    }
    if (body.is(ScalarOp::Mul)) {
      const Dims extents = joined(type.shape, statement.reduced);
      statement.body = stored_factor(b, body.operand(0), extents) * stored_factor(b, body.operand(1), extents);
    }
    return b.statement(type, statement);
  }

  static Term stored_factor(Builder& b, Term factor, const Dims& extents) {
    if (!factor.is(ScalarOp::Select)) return factor;
    Dims shape;
    Terms own(extents.size()), subscripts;
    for (int id = 0; id < std::ssize(extents); ++id) {
      if (!uses_index(factor, id)) continue;
      own[id] = index(static_cast<int>(shape.size()), extents[id]);
      shape.push_back(extents[id]);
      subscripts.push_back(index(id, extents[id]));
    }
    return read(b.statement({factor.dtype(), shape}, {.body = substitute(factor, own), .is_staged = true}), subscripts);
  }

  static Value* with_slice(Builder& b, Value* whole, int axis, Term position, Value* slice) {
    const Dims shape = with(whole->shape(), axis, 1);
    Value* positions = b.map({DType::I64, part(shape, 0, axis + 1)}, [&](const Terms&) { return position; });
    return swept(b, {Sweep::Kind::Scatter}, {whole, positions, reshaped(b, slice, shape)}, axis, axis + 1, whole->type);
  }

  Values results_of(const Values& outputs, size_t next_stack) {
    Values results;
    const std::vector<ValueType> types = steps_.result_types();
    for (const Steps::Stage& stage : steps_.stages) {
      if (stage.kept == Steps::Kept::Nothing) continue;
      const Value* stack = is_stacked(stage) ? outputs[next_stack++] : nullptr;
      results.push_back(builder_.map(types[results.size()], [&](const Terms& i) {
        if (stack) return read(stack, joined({steps_.position_at(i[stage.axis])}, without_axis(i, stage.axis)));
        if (stage.kept == Steps::Kept::All) return read(outputs[slot_of(stage).whole], i);
        return read(outputs[slot_of(stage).previous], without_axis(i, stage.axis));
      }));
    }
    return results;
  }

  Builder& builder_;
  const Steps& steps_;
  std::vector<Slot> slots_;
};

}  // namespace

Values add_step_loop(Builder& builder, const Steps& steps) { return StepLoopMaker(builder, steps).run(); }

}  // namespace heddle
