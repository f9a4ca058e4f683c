// Lets the sessions of one program on one device have its weights once. Those are the constants that steps read from a
// copy, and all that `prepare` has made. A constant that the CPU reads from the program's file is shared already.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/device/backend.h"

namespace heddle {

struct SharedWeights {
  std::mutex mutex;  // The first session holds it until it has filled in the rest.
  bool is_ready = false;
  std::vector<DeviceBuffer> constants;  // One that has no owner is not shared.
  DeviceBuffer prepared;
};

// They last while any session holds them. It is null if the device has no key, or if the program's `prepare` does more
// than make weights.
std::shared_ptr<SharedWeights> weights_for(const Program& program, const Device& device);

}  // namespace heddle
