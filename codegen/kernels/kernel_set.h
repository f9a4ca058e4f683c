// A graph's distinct kernels, in the order of their first calls. Each variant of a ranged kernel counts as one, and
// those that a Copy stands in for are left out. Look-alikes count as their stand-in.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "codegen/kernels/kernel_code.h"
#include "codegen/selector/variants.h"

namespace heddle {

struct KernelSet {
  struct Use {
    Variant variant;
    int position;  // In `kernels`, of the one that has the variant's text.
    Terms sizes;   // What its code is given for sizes_of(*variant.kernel): those, or numbers if it is a stand-in.
  };
  std::vector<NamedKernel> kernels;                          // They point into the graph and into `uses`.
  std::unordered_map<const Kernel*, std::vector<Use>> uses;  // By the kernel of a KernelCall.
};

// One that the target can't launch is an InputError at its node. `forced` is as for variants_of.
KernelSet collect_kernels(const Graph& graph, const Target& target, std::string_view forced = {});

}  // namespace heddle
