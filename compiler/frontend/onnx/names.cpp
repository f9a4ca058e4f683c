#include "compiler/frontend/onnx/names.h"

#include <vector>

#include <fmt/format.h>

#include "compiler/frontend/onnx/fields.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle::onnx {
namespace {

using Modules = std::vector<std::string_view>;

// "/encoder/layer.0/Add_1". TensorFlow Lite lists the names of fused nodes, with semicolons between.
Modules modules_in_name(std::string_view name) {
  Modules modules = split(name.substr(0, name.find(';')), '/');
  if (!modules.empty()) modules.pop_back();
  return modules;
}

// ": Bert/encoder: Encoder/encoder.layer.0: Layer/add_1: aten.add.Tensor". Each module has its whole dotted path.
Modules modules_in_namespace(std::string_view text) {
  Modules modules = modules_in_name(text);
  std::string_view outer;
  for (std::string_view& module : modules) {
    const std::string_view path = module = module.substr(0, module.find(": "));
    if (path.starts_with(outer) && path.substr(outer.size()).starts_with('.')) module.remove_prefix(outer.size() + 1);
    outer = path;
  }
  return modules;
}

}  // namespace

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(std::string_view domain, std::string_view op) {
  return is_default_domain(domain) || domain == kLocalDomain ? std::string(op) : fmt::format("{}.{}", domain, op);
}

std::string scope_of(const Message& node) {
  constexpr size_t kDeepest = 32;
  Modules modules = modules_in_name(node.text(NodeProto::kName));
  for (const Message& entry : node.messages(NodeProto::kMetadataProps)) {
    if (entry.text(StringStringEntryProto::kKey) == "namespace")
      modules = modules_in_namespace(entry.text(StringStringEntryProto::kValue));
  }
  std::erase(modules, "");
  if (modules.size() > kDeepest) modules.resize(kDeepest);
  return join(modules, "/", [](std::string_view module) { return module; });
}

}  // namespace heddle::onnx
