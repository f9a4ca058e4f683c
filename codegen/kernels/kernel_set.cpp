#include "codegen/kernels/kernel_set.h"

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "codegen/kernels/look_alikes.h"
#include "codegen/program/pieces.h"
#include "compiler/ir/device_graph.h"

namespace heddle {
namespace {

// With the status words, their addresses are 4 KB of parameters. A kernel's sizes take the place of one.
constexpr size_t kMostGpuBuffers = 511;

void check_buffers(const Node& node, const Target& target) {
  const size_t buffers = node.inputs.size() + node.outputs.size(),
               most = kMostGpuBuffers - (node.sizes.empty() ? 0 : 1);
  if (!target.is_gpu() || buffers <= most) return;
  fail_input(node.origin.location, "{} needs a kernel with {} tensors, and a GPU takes at most {}; split the node",
             node.origin.label, buffers, most);
}

class Collector {
 public:
  Collector(const Target& target, std::string_view forced) : target_(target), forced_(forced) {}

  void add(const Node& node, const std::shared_ptr<const Kernel>& kernel) {
    if (set.uses.contains(kernel.get())) return;
    check_buffers(node, target_);
    // Choosing variants takes many questions to the schedules, which a model's equal layers share.
    const auto [entry, is_new] = called_.try_emplace(to_string(*kernel), kernel.get());
    std::vector<KernelSet::Use>& uses = set.uses[kernel.get()];
    if (!is_new && sizes_of(*entry->second) == sizes_of(*kernel)) {
      uses = set.uses.at(entry->second);
      return;
    }
    for (const Variant& variant : variants_of(kernel, target_, forced_)) {
      const Kernel& own = *variant.kernel;
      uses.push_back(
          {variant, position_of(own, &own == kernel.get() ? entry->first : to_string(own), node), sizes_of(own)});
    }
  }

  void add(const Node& node, const StandIn& stand_in) {
    add(node, stand_in.kernel);
    for (KernelSet::Use use : set.uses.at(stand_in.kernel.get())) {
      if (live_value(use.variant.condition, stand_in.sizes) == 0) continue;
      use.variant.condition = Scalar::from_bool(true);
      for (Term& size : use.sizes) size = stand_in.sizes.at(size);
      set.uses[node.as<KernelCall>()->kernel.get()] = {use};
    }
  }

  KernelSet set;

 private:
  int position_of(const Kernel& kernel, const std::string& text, const Node& node) {
    const auto [entry, is_new] = positions_.try_emplace(text, set.kernels.size());
    const std::string_view kind = kind_of(kernel);
    if (is_new) set.kernels.push_back({fmt::format("{}_{}", kind, counts_[kind]++), &kernel, text, &node});
    return entry->second;
  }

  const Target& target_;
  std::string_view forced_;
  // By text: the first kernel of a KernelCall that had it, and a variant's position.
  std::unordered_map<std::string, const Kernel*> called_;
  std::unordered_map<std::string, int> positions_;
  std::map<std::string_view, int> counts_;
};

}  // namespace

KernelSet collect_kernels(const Graph& graph, const Target& target, std::string_view forced) {
  std::vector<const Node*> calls;
  std::vector<const Kernel*> kernels;
  for (const Node* node : nodes_for(graph, target)) {
    if (!node->as<KernelCall>() || start_of_piece(*node)) continue;
    calls.push_back(node);
    kernels.push_back(node->as<KernelCall>()->kernel.get());
  }
  const auto stand_ins = find_stand_ins(kernels);
  Collector collector(target, forced);
  for (const Node* node : calls) {
    const std::shared_ptr<const Kernel>& kernel = node->as<KernelCall>()->kernel;
    const auto found = stand_ins.find(kernel.get());
    found == stand_ins.end() ? collector.add(*node, kernel) : collector.add(*node, found->second);
  }
  return std::move(collector.set);
}

}  // namespace heddle
