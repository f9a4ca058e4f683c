#include "codegen/kernels/kernel_set.h"

#include <map>

#include "codegen/program/pieces.h"
#include "compiler/ir/device_graph.h"

namespace heddle {
namespace {

// With the status words, their addresses are 4 KB of parameters.
constexpr size_t kMostGpuBuffers = 511;

void check_buffers(const Node& node, const Target& target) {
  const size_t buffers = node.inputs.size() + node.outputs.size();
  if (!target.is_gpu() || buffers <= kMostGpuBuffers) return;
  fail_input(node.origin.location, "{} needs a kernel with {} tensors, and a GPU takes at most {}; split the node",
             node.origin.label, buffers, kMostGpuBuffers);
}

}  // namespace

KernelSet collect_kernels(const Graph& graph, const Target& target) {
  KernelSet set;
  std::unordered_map<std::string, int> by_text;
  std::map<std::string_view, int> counts;
  for (const Node* node : nodes_for(graph, target)) {
    const auto* call = node->as<KernelCall>();
    if (!call || start_of_piece(*node) || set.positions.contains(call->kernel.get())) continue;
    check_buffers(*node, target);
    const Kernel& kernel = *call->kernel;
    const auto [entry, is_new] = by_text.try_emplace(to_string(kernel), set.kernels.size());
    set.positions[&kernel] = entry->second;
    const std::string_view kind = kind_of(kernel);
    if (is_new) set.kernels.push_back({fmt::format("{}_{}", kind, counts[kind]++), &kernel, entry->first, node});
  }
  return set;
}

}  // namespace heddle
