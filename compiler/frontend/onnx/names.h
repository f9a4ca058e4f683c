// What the names in an ONNX model stand for.
#pragma once

#include <string>
#include <string_view>

#include "compiler/frontend/onnx/message.h"

namespace heddle::onnx {

// The domain of a custom op whose name has none.
inline constexpr std::string_view kLocalDomain = "heddle.local";
// The entry of a model's metadata that defines its custom ops. It has the form of a graph file's "ops".
inline constexpr std::string_view kOpsKey = "heddle.ops";

bool is_default_domain(std::string_view domain);
// "com.microsoft.Gelu", or "Relu".
std::string qualified(std::string_view domain, std::string_view op);

// The module that a NodeProto came from, as a path such as "encoder/layer.0/attention", or "".
//
// PyTorch's TorchScript exporter and TensorFlow's start a node's name with that path. PyTorch's newer exporter lists
// the modules in the node's metadata.
std::string scope_of(const Message& node);

}  // namespace heddle::onnx
