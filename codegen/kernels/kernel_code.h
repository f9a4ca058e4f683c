// From one kernel to its code, for either kind of target.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/cpu/extensions.h"
#include "codegen/kernels/cache.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/target.h"
#include "runtime/program/program.h"

namespace heddle {

// What a graph's equal kernels share.
struct NamedKernel {
  std::string name;  // "row_2"
  const Kernel* kernel;
  std::string text;  // to_string(*kernel)
  const Node* call;  // The first.
};

// The same for equal kernels, in any graph and any run.
std::string key_of(const NamedKernel& kernel);

struct KernelCode {
  struct Map {
    int array;  // As in a loop::MapParameter.
    TensorMap map;
    LiveMap live;
  };
  KernelImage image;
  Launch launch;  // As in a loop::Function.
  std::vector<Map> tensor_maps;
  // What the Lives of the grid and the maps name. Its sizes are positions in sizes_of(kernel), so it serves every
  // kernel of the same text.
  std::vector<SizeFormula> formulas;
  cpu::Extensions extensions;
  bool was_cached = false;
};

// `config` is forced on the kernel, unless it is empty or refuses.
KernelCode compile_kernel(const NamedKernel& kernel, const Target& target, std::string_view config, const Cache& cache);

}  // namespace heddle
