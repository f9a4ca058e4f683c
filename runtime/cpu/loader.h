#pragma once

#include <memory>

#include "runtime/program/program.h"

namespace heddle {

struct CpuKernel {
  std::shared_ptr<void> pages;
  CpuKernelFunction function = nullptr;
};

// Maps a relocatable x86-64 ELF object, position-independent and in the small code model, and links it with the
// imports. No page is ever both writable and executable, and a kernel has no writable data. Any other object is an
// InputError.
CpuKernel load_cpu_kernel(const KernelImage& image);

}  // namespace heddle
