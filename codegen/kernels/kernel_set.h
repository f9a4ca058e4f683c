// A graph's distinct kernels, in the order of their first calls. Those that a Copy stands in for are left out.
#pragma once

#include <unordered_map>
#include <vector>

#include "codegen/kernels/kernel_code.h"

namespace heddle {

struct KernelSet {
  std::vector<NamedKernel> kernels;
  std::unordered_map<const Kernel*, int> positions;
};

// One that the target can't launch is an InputError at its node.
KernelSet collect_kernels(const Graph& graph, const Target& target);

}  // namespace heddle
