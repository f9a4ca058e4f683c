// What the driver says about its GPUs.
#pragma once

#include <string>
#include <vector>

#include "runtime/cuda/architectures.h"
#include "runtime/cuda/driver.h"

namespace heddle {

struct GpuFacts {
  int ordinal = 0;
  CUdevice handle = 0;
  std::string name;
  int capability = 0;  // 90 for 9.0.
  int multiprocessors = 0;
  size_t bytes = 0;
};

std::vector<GpuFacts> list_gpus(const Driver& driver);
// A RunError if there is no such GPU.
GpuFacts find_gpu(const Driver& driver, int ordinal);
// The best architecture to compile for. A RunError if the GPU is too old.
const Architecture& target_of(const GpuFacts& gpu);

}  // namespace heddle
