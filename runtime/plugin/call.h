#pragma once

#include <vector>

#include "runtime/include/heddle/plugin.h"
#include "runtime/program/program.h"

namespace heddle {

// A host call in the form that a plugin takes. It points into the call, which must outlive it.
class PluginCall {
 public:
  explicit PluginCall(const HostCall& call);
  PluginCall(const PluginCall&) = delete;
  PluginCall& operator=(const PluginCall&) = delete;

  const heddle_call* get() const { return &view_; }
  // By position in HostCall::tensors.
  void set_data(size_t tensor, void* data) { tensors_[tensor].data = data; }
  // Call this when the dims of the tensor's type have been changed in place.
  void set_size(size_t tensor, int64_t size) { tensors_[tensor].size = static_cast<size_t>(size); }
  // A failure is a RunError with the plugin's message.
  void run(const heddle_op& op) const;

 private:
  std::vector<heddle_tensor> tensors_;
  std::vector<heddle_operand> operands_;
  std::vector<std::vector<const char*>> strings_;
  std::vector<heddle_attribute> attributes_;
  heddle_call view_{};
};

}  // namespace heddle
