#include "cli/files/weights_files.h"

#include <unordered_map>

#include "cli/files/inputs.h"
#include "runtime/support/binary.h"
#include "runtime/support/files.h"
#include "runtime/support/text.h"

namespace heddle::cli {

void replace_weights(Document& document, const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  std::vector<std::string> names;
  std::unordered_map<std::string_view, Tensor*> constants;
  for (ConstantSpec& constant : document.constants) {
    names.push_back(constant.name);
    constants[constant.name] = &constant.tensor;
  }
  for (const std::string& path : paths) {
    const Bytes bytes = read_file(path);
    within_file(path, [&] {
      const std::vector<NamedTensor> tensors = pick_from_archive(bytes, path, names);
      if (tensors.empty()) {
        fail_input("--weights: none of its tensors has the name of a constant; the graph has {}",
                   names.empty() ? "no constants" : "constants such as " + quote(names.front()));
      }
      for (const auto& [name, tensor] : tensors) {
        Tensor& own = *constants.at(name);
        if (tensor.type() != own.type()) {
          fail_input("--weights: the constant {} is {}, and this file's is {}", quote(name), to_string(own.type()),
                     to_string(tensor.type()));
        }
        own = tensor;
      }
    });
  }
}

}  // namespace heddle::cli
