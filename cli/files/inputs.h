// The tensors that a command line gives to a graph.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/files/step_files.h"
#include "compiler/document/document.h"

namespace heddle::cli {

// Where a run's values come from, as the command line spells it.
struct InputOptions {
  std::vector<std::string> inputs, streams, constants, each, carries;
  bool cast = false;
  std::optional<int64_t> random;  // The seed that fills the inputs that are not given.
  std::string state;              // A file to resume from.
  std::optional<int64_t> seed;    // That of random ops.
};

// After each step, the output becomes the input.
struct CarriedPair {
  std::string output, input;
};

// The tensors that were given, in the dtypes that the graph declares.
struct Feed {
  std::vector<NamedTensor> inputs, streams, constants;
  std::vector<StepFile> files;
  std::vector<CarriedPair> carries;

  // Whether the first step is given this input: by a tensor, a stream or a file.
  bool has(std::string_view name) const;
  bool is_carried(std::string_view input) const;
};

// It has no files and no carries. For those, see running/feed.h.
Feed read_feed(const InputOptions& options, std::span<const InputSpec> declared);

// If there is none, the InputError suggests another.
const InputSpec& input_named(std::string_view name, std::span<const InputSpec> declared, const Location& source);

// Refuses another dtype unless `cast` allows it. f32 always feeds bf16, which .npy files can't hold.
void check_dtype(const TensorType& type, const InputSpec& input, bool cast, const Location& source);
// Checks so, and converts.
Tensor fit_input(const Tensor& tensor, const InputSpec& input, bool cast, const Location& source);

// Whether the path names a .safetensors or an .npz file, in any letter case.
bool is_archive(std::string_view path);
bool is_npz(std::string_view path);
// Those of the named tensors that such a file has. Its other entries may be of kinds that Heddle can't read.
std::vector<NamedTensor> pick_from_archive(const Bytes& bytes, std::string_view path,
                                           std::span<const std::string> names);

// Null if there is none.
const Tensor* find_tensor(std::span<const NamedTensor> tensors, std::string_view name);

}  // namespace heddle::cli
