// The rules for tensor maps, so that one which the driver would refuse is found when it is made or read.
#pragma once

#include <string>

#include "runtime/program/program.h"
#include "runtime/support/error.h"

namespace heddle {

inline constexpr int kMaxMapRank = 5;
inline constexpr int64_t kMaxBoxExtent = 256;
// The tensor's start, its outer strides and a box's rows are multiples of this many bytes.
inline constexpr int64_t kMapGranule = 16;

// What is wrong with a map of a buffer of this size, if anything.
Flaw find_flaw(const TensorMap& map, int64_t buffer_bytes);

// "f16[512,64] at 0 strides [64,1] box [128,64] swizzle 128", with the outermost axis first as in any shape.
std::string to_string(const TensorMap& map);

}  // namespace heddle
