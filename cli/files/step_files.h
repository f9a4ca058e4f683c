// The files of --each. Each one holds the inputs of one step, and is read only when that step comes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/document/document.h"
#include "runtime/program/binding.h"

namespace heddle::cli {

struct StepFile {
  std::string path;
  std::vector<NamedType> types;  // Of the inputs that are taken from it, in the dtypes that the graph declares.

  // Null if it doesn't give that input.
  const TensorType* find(std::string_view input) const;
  std::vector<NamedTensor> read() const;
  // FOLDER/STEM.safetensors, where the outputs of its step are kept.
  std::string result_in(const std::string& folder) const;
};

// Reads the headers of these files, and of those in these folders in the order of their names.
std::vector<StepFile> list_step_files(std::span<const std::string> paths, std::span<const InputSpec> declared,
                                      bool cast);

// Refuses two files whose results would have one name.
void check_stems(std::span<const StepFile> files);

}  // namespace heddle::cli
