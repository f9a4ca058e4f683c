// The steps of a recurrence as a Loop. Each statement of a step then gets the kernels that any statement gets, which
// suits a product whose weights are too large for one core or one block of threads.
//
// A stage that is read one step later is a carried value. One that is read further back is carried whole, and each step
// is scattered into it in place.
#pragma once

#include "compiler/builder/builder.h"
#include "passes/recurrence/steps.h"

namespace heddle {

// Gives values of Steps::result_types.
Values add_step_loop(Builder& builder, const Steps& steps);

}  // namespace heddle
