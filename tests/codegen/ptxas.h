// NVIDIA's assembler as a judge of our PTX.
#pragma once

#include "runtime/program/program.h"

namespace heddle::testing {

// CHECKs that ptxas takes each kernel of a GPU program, with no warning and no spill. Its reports are kept in the build
// folder, so it sees the same text once.
void check_with_ptxas(const Program& program);

}  // namespace heddle::testing
