// What the schedules for recurrences share, on both kinds of target.
#pragma once

#include <functional>
#include <vector>

#include "codegen/loop/builder.h"
#include "codegen/loop/lowering.h"
#include "compiler/ir/kernel.h"

namespace heddle::loop {

// A place in a RecurrenceKernel's domain. Those that are null stay as they are.
struct StagePoint {
  Term step;
  Terms lanes;
  Term element, term;

  Term operator()(Term root) const;
};

// The first step is built apart from the loop over the others, since what a stage chooses for it then folds away.
void for_each_step(Lowering& lowering, Dim steps, const std::function<void(Term step)>& body);
// A step of that loop, for looking at what it will compute.
Term later_step(const RecurrenceKernel& kernel);

// A stage's body at a point. `recall` gives the value of each recall that is left in it, with its terms at that point.
Term body_at(const RecurrenceKernel& kernel, Term body, const StagePoint& point,
             const std::function<Term(const RecurrenceKernel::Recall&)>& recall);

// The value as a stage holds it: rounded to its dtype, and widened again.
Expr rounded(const RecurrenceKernel::Stage& stage, const Expr& value);
// Stores the value if the stage is kept at the point's step.
void store_stage(Lowering& lowering, const RecurrenceKernel& kernel, const RecurrenceKernel::Stage& stage,
                 const StagePoint& point, const Expr& value, Term guard = {});

// Shared arrays in which each stage keeps as many of its last steps as are recalled, for a few lanes.
class StageRings {
 public:
  StageRings(Builder& builder, const RecurrenceKernel& kernel, int64_t lanes);

  const Array& array(int stage) const { return arrays_[stage]; }
  // Where the lanes' elements of an earlier step start.
  Term start(int stage, Term step, Term lag = 0) const;

 private:
  const RecurrenceKernel& kernel_;
  int64_t lanes_;
  std::vector<Array> arrays_;
};

}  // namespace heddle::loop
