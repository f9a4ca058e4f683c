// Shares the steps of a linear recurrence among more lanes, where its own are too few to fill a device.
//
// If h[t] = slope[t] * h[t - 1] + rest[t], then a whole chunk of steps is such a step too. So three kernels do the
// work:
//
//   1. Each chunk finds the product of its slopes, and its last h from a start of 0.
//   2. A short recurrence over the chunks turns those into each chunk's true last h.
//   3. Each chunk runs the steps as they were written, from the end of the chunk before.
//
// The chunks are aligned with the last step. The first may be short, and repeats step 0, which recalls nothing.
#pragma once

#include <functional>

#include "compiler/builder/builder.h"
#include "compiler/ir/advice.h"

namespace heddle {

// Adds a call of a kernel whose Reads name values, and gives its outputs.
using AddRecurrence = std::function<Values(const RecurrenceKernel&, const std::vector<ValueType>&)>;

// A recurrence that is not linear, or that gains nothing, is added whole.
Values add_in_chunks(Builder& builder, const RecurrenceKernel& kernel, const std::vector<ValueType>& types,
                     const Advice& advice, const AddRecurrence& add);

}  // namespace heddle
