// Moves integer divisions out of the loops that don't change their operands.
//
//     for step in 0 .. steps:                       let line = pixel / width
//       let line = pixel / width            ->      for step in 0 .. steps:
//       copy(x[line * 64 + step])                     copy(x[line * 64 + step])
//
// A GPU has no instruction for such a division, and takes about twenty. LLVM moves a division by a constant itself, but
// leaves one by a size behind any branch or barrier, since its own division by zero is undefined. The loop IR's is not.
#pragma once

#include "codegen/loop/function.h"

namespace heddle::gpu {

void hoist_divisions(loop::Function& function);

}  // namespace heddle::gpu
