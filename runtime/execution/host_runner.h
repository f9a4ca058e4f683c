#pragma once

#include <vector>

#include "runtime/device/backend.h"
#include "runtime/execution/memory.h"
#include "runtime/plugin/call.h"
#include "runtime/program/size_values.h"

namespace heddle {

// Runs a plugin's host function on a device's memory, copying it to the host and back where the device needs that.
class HostRunner {
 public:
  HostRunner(const HostCall& call, Backend& backend, const ProgramMemory& memory);
  void run(const SizeValues& sizes);

 private:
  int64_t resize(size_t tensor, const SizeValues& sizes);

  const HostCall& call_;
  HostCall live_;  // The same with the live types, to which the view points.
  Backend& backend_;
  const ProgramMemory& memory_;
  const heddle_op& op_;
  PluginCall view_;
  std::vector<Tensor> copies_;  // Of each tensor, on a device whose memory is not the host's.
};

}  // namespace heddle
