// Finds attention by structure, and replaces each by one kernel, so that its scores never reach memory. It runs after
// inlining, when the heads' views are index arithmetic. Later passes leave the kernel alone, but fusion may give it an
// epilogue.
#pragma once

#include <array>

#include "compiler/ir/graph.h"
#include "compiler/kernel.h"
#include "passes/pipeline.h"

namespace heddle {

void fuse_attention(Graph& graph, const PassOptions& options);

// Null if the node is not one that this pass made. Its one store gives output 0, and row stores the rest, in order.
const AttentionKernel* as_attention(const Node& node);

// Pointers to the terms through which an AttentionKernel reads its inputs, const if it is.
auto operands_of(auto& attention) {
  return std::array{&attention.q, &attention.k, &attention.v, &attention.score, &attention.begin, &attention.end};
}

}  // namespace heddle
