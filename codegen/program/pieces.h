// Finds the outputs that need no kernel, because they are a contiguous piece of another buffer. A Copy makes each, so a
// graph that gives many slices of different lengths doesn't compile a kernel for every length. A ranged piece
// keeps its kernel, which serves all its lengths already.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/graph.h"

namespace heddle {

// If the node's kernel only copies such a piece of its one input: the byte at which the piece starts.
std::optional<int64_t> start_of_piece(const Node& node);

}  // namespace heddle
