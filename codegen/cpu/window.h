// What CPU schedules do for windows that slide over a channels-last image.
#pragma once

#include <optional>

#include "codegen/cpu/forms.h"

namespace heddle::cpu {

// Builds a depthwise convolution or a pool. Nothing, for any other kernel or if another config is forced.
std::optional<Choice> build_windows(Nest& nest, const RowKernel& kernel, std::optional<Config> forced);

// For a left operand that is a window, and so lies in memory as several runs of K: a length that divides them all and
// suits a block of K. Else 0.
int64_t run_length(const ContractionKernel& kernel);

}  // namespace heddle::cpu
