// The steps of a recurrence as one kernel. Its Reads still name values.
#pragma once

#include <optional>

#include "compiler/builder/builder.h"
#include "compiler/ir/kernel.h"
#include "passes/recurrence/steps.h"

namespace heddle {

// Its outputs are those of Steps::result_types. There is no kernel if a lane's elements are ranged, or if data decides
// which of them are read.
std::optional<RecurrenceKernel> as_kernel(const Graph& graph, const Steps& steps);

// Copies the weights of each product as [element / width][term][width], so that neighbouring elements read neighbouring
// weights. A width of 0 takes all of a stage's elements.
void pack_recurrent_weights(Builder& builder, RecurrenceKernel& kernel, int64_t width);

}  // namespace heddle
