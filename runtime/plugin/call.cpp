#include "runtime/plugin/call.h"

#include "runtime/support/error.h"
#include "runtime/support/escape.h"

namespace heddle {

PluginCall::PluginCall(const HostCall& call) {
  for (const HostCall::Operand& tensor : call.tensors) {
    const Shape& shape = tensor.type.shape;
    tensors_.push_back({.dtype = static_cast<heddle_dtype>(tensor.type.dtype),
                        .rank = shape.size(),
                        .shape = shape.data(),
                        .size = static_cast<size_t>(tensor.type.size())});
  }
  const heddle_tensor* next = tensors_.data();
  for (const auto* counts : {&call.input_counts, &call.output_counts}) {
    for (const int32_t count : *counts) {
      operands_.push_back({static_cast<size_t>(count), next});
      next += count;
    }
  }
  for (const auto& [ints, floats, strings] : call.attributes) {
    std::vector<const char*>& texts = strings_.emplace_back();
    for (const std::string& text : strings) texts.push_back(text.c_str());
    attributes_.push_back({ints.size() + floats.size() + strings.size(), ints.data(), floats.data(), texts.data()});
  }
  view_ = {.inputs = operands_.data(),
           .outputs = call.output_counts.empty() ? nullptr : operands_.data() + call.input_counts.size(),
           .attributes = attributes_.data()};
}

void PluginCall::run(const heddle_op& op) const {
  if (const char* message = op.run(&view_)) fail_run("the plugin failed: {}", printable(message));
}

}  // namespace heddle
