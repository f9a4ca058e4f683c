#pragma once

#include <cstddef>

#include "runtime/cuda/driver.h"
#include "runtime/program/program.h"

namespace heddle {

// Has the driver write the TensorMap::kBytes for a map with no flaw. A context must be current.
void encode_tensor_map(const Driver& driver, const TensorMap& map, CUdeviceptr buffer, std::byte* to);

}  // namespace heddle
