#pragma once

#include "runtime/emulator/machine/kernel.h"

namespace heddle::emulator {

// Sets each Op::rank to its number in a post-order search backwards from the exit, which is the last op. Every way
// back to an op passes through its post-dominators, so they are numbered after it, wherever they lie in the text.
void assign_ranks(std::vector<Op>& ops);

}  // namespace heddle::emulator
