// What a caller that has memory and streams of its own on the device can do with a session. A program for several
// devices has none of this.
#pragma once

#include <functional>
#include <optional>

#include "runtime/execution/caller_memory.h"

namespace heddle {

class DeviceAccess {
 public:
  virtual ~DeviceAccess() = default;

  virtual Backend& backend() = 0;
  virtual CallerMemory& caller_memory() = 0;
  // Queues a copy of an output of the last step into new memory.
  virtual DeviceBuffer copy_of_output(size_t index) = 0;
};

}  // namespace heddle
