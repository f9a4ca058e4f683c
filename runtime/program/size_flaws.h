// The part of find_flaw that concerns sizes. After it, every formula can be evaluated and every Live looked up.
#pragma once

#include "runtime/program/program.h"
#include "runtime/support/error.h"

namespace heddle {

// In the sizes, the formulas, the ports' dims, the requirements, the block of sizes and the growths.
Flaw find_flaw_in_sizes(const Program& program);
// In the sizes and formulas that an instruction names.
Flaw find_flaw_in_formulas(const Program& program, const Instruction& instruction);

}  // namespace heddle
