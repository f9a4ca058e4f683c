#include "cli/files/outputs.h"

#include <unistd.h>

#include "cli/files/destinations.h"
#include "cli/files/inputs.h"
#include "runtime/support/binary.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {

std::string tensor_path(const std::string& folder, std::string_view name) {
  return fmt::format("{}{}{}.npy", folder, folder.ends_with('/') ? "" : "/", percent_encoded(name));
}

void check_outputs_path(const std::string& path, const std::vector<std::string>& names,
                        const std::vector<std::string>& sources) {
  if (path.ends_with(".safetensors")) return check_destination(path, FileKind::Safetensors, sources);
  std::vector<std::string> paths;
  for (const std::string& name : names) paths.push_back(tensor_path(path, name));
  check_destinations_in(path, paths, FileKind::Npy, sources);
}

void stage_outputs(StagedFiles& files, const std::string& path, const std::vector<NamedTensor>& outputs) {
  // An ONNX model may list an output twice.
  std::vector<NamedTensor> distinct;
  for (const NamedTensor& output : outputs) {
    if (!find_tensor(distinct, output.name)) distinct.push_back(output);
  }
  if (path.ends_with(".safetensors")) return stage_safetensors(files, path, distinct);
  make_directories(path);
  for (const auto& [name, tensor] : distinct) stage_npy(files, tensor_path(path, name), tensor);
}

std::vector<NamedTensor> read_expected(const std::string& path, const std::vector<std::string>& names) {
  if (access((path + "/.").c_str(), F_OK) != 0) {
    if (!is_archive(path))
      fail_input("--expect: expected a folder, or a .safetensors or .npz file, found {}", quote(path));
    return parse_file(path, [&](const Bytes& bytes) { return pick_from_archive(bytes, path, names); });
  }
  std::vector<NamedTensor> expected;
  for (const std::string& name : names) {
    const std::string file = tensor_path(path, name);
    if (access(file.c_str(), F_OK) == 0) expected.push_back({name, read_npy(file)});
  }
  return expected;
}

}  // namespace heddle::cli
