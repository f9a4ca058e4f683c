// Where results are kept, and how closely they must match.
#pragma once

#include <string>
#include <vector>

#include "cli/options.h"
#include "runtime/tensor/compare.h"

namespace heddle::cli {

// FOLDER/NAME.npy, which no name can lead out of the folder.
std::string tensor_path(const std::string& folder, std::string_view name);

// To one .safetensors file, or else to a folder.
void write_outputs(const std::string& path, const std::vector<NamedTensor>& outputs);

// The flags' tolerances, with `fallback` for those that are absent.
Tolerance chosen_tolerance(const Options& options, Tolerance fallback);

}  // namespace heddle::cli
