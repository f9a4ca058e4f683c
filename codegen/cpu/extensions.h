// Which of a CPU level's optional instructions a kernel uses. A kernel is compiled with only those, and a program asks
// for only those. So an f32 model that is compiled on a CPU with VNNI still runs on one without.
#pragma once

#include <string>
#include <vector>

#include "codegen/loop/function.h"
#include "compiler/ir/target.h"

namespace heddle::cpu {

struct Extensions {
  bool byte_dots = false, bf16_dots = false;

  Extensions operator|(Extensions other) const { return {byte_dots || other.byte_dots, bf16_dots || other.bf16_dots}; }
};

Extensions extensions_in(const loop::Function& function);

// The level's features, less those of the extensions that are not used.
std::vector<std::string> features_with(const CpuLevel& level, Extensions used);

}  // namespace heddle::cpu
