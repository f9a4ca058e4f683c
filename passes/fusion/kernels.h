// Replaces each group of statements by one kernel.
#pragma once

#include "compiler/ir/graph.h"
#include "passes/lowering/lower.h"
#include "passes/pipeline.h"

namespace heddle {

void form_kernels(Graph& graph, const Sites& sites, const PassOptions& options);

}  // namespace heddle
