#include "cli/outputs.h"

#include "cli/inputs.h"
#include "runtime/support/escape.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {

std::string tensor_path(const std::string& folder, std::string_view name) {
  return fmt::format("{}{}{}.npy", folder, folder.ends_with('/') ? "" : "/", percent_encoded(name));
}

void write_outputs(const std::string& path, const std::vector<NamedTensor>& outputs) {
  // An ONNX model may list an output twice.
  std::vector<NamedTensor> distinct;
  for (const NamedTensor& output : outputs) {
    if (!find_tensor(distinct, output.name)) distinct.push_back(output);
  }
  if (path.ends_with(".safetensors")) return write_safetensors(path, distinct);
  make_directories(path);
  for (const auto& [name, tensor] : distinct) write_npy(tensor_path(path, name), tensor);
}

Tolerance chosen_tolerance(const Options& options, Tolerance fallback) {
  return {options.rtol.value_or(fallback.rtol), options.atol.value_or(fallback.atol)};
}

}  // namespace heddle::cli
