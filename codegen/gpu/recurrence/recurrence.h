// What the two schedules for recurrences need of each other.
#pragma once

#include "compiler/ir/kernel.h"

namespace heddle::gpu {

// Whether one block for each lane is faster than a few launches for each step, which the whole GPU shares.
bool suits_one_block(const RecurrenceKernel& kernel, const Architecture& gpu);

}  // namespace heddle::gpu
