// Maps that choose among a few formulas by an index, as Winograd's transforms do.
#pragma once

#include <optional>

#include "codegen/cpu/forms.h"

namespace heddle::cpu {

// Nothing, for any other map or if another config is forced.
std::optional<Choice> build_unrolled(Nest& nest, const PointwiseKernel& kernel, std::optional<Config> forced);

}  // namespace heddle::cpu
