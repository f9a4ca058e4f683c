// Maps whose last axis is too short for a vector, such as an image that is doubled in width. Each place of that axis is
// computed in a vector along the axis before it, and the vectors are interleaved to be stored as one:
//
//     y[i, 0] = a b c d
//     y[i, 1] = A B C D   ─▶   a A b B c C d D
#pragma once

#include <optional>
#include <string>

#include "codegen/cpu/nest.h"
#include "codegen/cpu/streams.h"

namespace heddle::cpu {

// The lanes of each vector, if the kernel is a map for which this is cheaper than any plain vector.
std::optional<int> interleaved_lanes(const Kernel& kernel, const Target& target);

// Returns the sizes that it chose.
std::string build_interleaved(Nest& nest, const PointwiseKernel& kernel, int lanes, Streaming streaming);

}  // namespace heddle::cpu
