// The pairs that --carry names. A * on both sides stands for the same text, so 'present.*=past.*' carries present.0.key
// to past.0.key, and so on for each output that has such an input.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/files/inputs.h"

namespace heddle::cli {

// An argument that pairs nothing is an InputError, and so is an input with two outputs.
std::vector<CarriedPair> pair_carries(std::span<const std::string> arguments, const std::vector<std::string>& outputs,
                                      std::span<const InputSpec> inputs);

}  // namespace heddle::cli
