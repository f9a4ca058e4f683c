// What schedules need to know about a ranged extent, beyond its range.
//
// A variant of a kernel has narrowed extents, such as `tokens * 64` within 512..1024, and arithmetic does not look
// inside a narrowed dim. These functions do.
#pragma once

#include <functional>

#include "compiler/ir/kernel.h"

namespace heddle::gpu {

// The same value, with every narrowed dim in it replaced by what it stands for.
Term unnarrowed(Term term);
inline Dim unnarrowed(Dim dim) { return dim.is_fixed() ? dim : Dim(unnarrowed(Term(dim))); }

// The largest factor of `wanted` that divides the dim at every size.
int64_t common_factor(int64_t wanted, Dim dim);
inline bool divides(int64_t divisor, Dim dim) { return common_factor(divisor, dim) == divisor; }

// The same extents, spelled as they are in the kernel's strides. A position that is unflattened by these adds up to one
// flat offset again, with no division left in it.
Dims spelled_as_strides(const Kernel& kernel, Dims extents);

// A schedule's time for this many tiles. If they are ranged, it is the geometric mean for the usual number and the
// most: tiles that just fill the GPU at the usual size would otherwise be chosen, and take many waves at the top of the
// range.
double time_over_range(Dim tiles, const std::function<double(int64_t tiles)>& time);

// Whether `dim` depends on a size that `other` does not. So a decoder's keys grow while its queries stay as few.
bool grows_apart_from(Dim dim, Dim other);

}  // namespace heddle::gpu
