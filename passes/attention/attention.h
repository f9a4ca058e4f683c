// Finds attention by structure, and replaces each by one kernel, so that its scores never reach memory. It runs after
// inlining, when the heads' views are index arithmetic. Later passes leave the kernel alone, but fusion may give it an
// epilogue.
#pragma once

#include "compiler/ir/graph.h"
#include "passes/pipeline.h"

namespace heddle {

void fuse_attention(Graph& graph, const PassOptions& options);

}  // namespace heddle
