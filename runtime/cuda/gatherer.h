// A kernel of the runtime's own, which copies a caller's strided tensor into row-major order without leaving the GPU.
#pragma once

#include "runtime/cuda/context.h"
#include "runtime/cuda/modules.h"
#include "runtime/tensor/strided.h"

namespace heddle {

class Gatherer {
 public:
  static KernelImage image();

  explicit Gatherer(const Context& context);

  // The tensor must not be empty.
  void gather(CUdeviceptr to, CUdeviceptr first, const Strided& from, CUstream stream) const;

 private:
  const Context& context_;
  LoadedKernel kernel_;
};

}  // namespace heddle
