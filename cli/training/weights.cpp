#include "cli/training/weights.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/document/instantiate.h"
#include "runtime/support/pattern.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"
#include "runtime/tensor/finite.h"

namespace heddle::cli {
namespace {

constexpr size_t kFirstStatistic = 3;

// From which operand on an op takes settings, which exporters store as they do weights.
constexpr std::pair<std::string_view, size_t> kFirstSetting[] = {{"Attention", 3},
                                                                 {"BatchNormalization", kFirstStatistic},
                                                                 {"Clip", 1},
                                                                 {"DequantizeLinear", 1},
                                                                 {"Dropout", 1},
                                                                 {"NegativeLogLikelihoodLoss", 2},
                                                                 {"OneHot", 0},
                                                                 {"Pad", 1},
                                                                 {"Pow", 1},
                                                                 {"QuantizeLinear", 1},
                                                                 {"Range", 0},
                                                                 {"Resize", 1},
                                                                 {"RotaryEmbedding", 1},
                                                                 {"SoftmaxCrossEntropyLoss", 2},
                                                                 {"Upsample", 1},
                                                                 {"heddle.Rope", 1}};

using Readers = std::map<std::string_view, std::vector<const NodeSpec*>>;

void add_reader(Readers& readers, const OperandSpec& operand, const NodeSpec* node) {
  if (const auto* name = std::get_if<std::string>(&operand.value)) {
    std::vector<const NodeSpec*>& nodes = readers[*name];
    if (nodes.empty() || nodes.back() != node) nodes.push_back(node);
  }
  if (const auto* list = std::get_if<std::vector<OperandSpec>>(&operand.value)) {
    for (const OperandSpec& item : *list) add_reader(readers, item, node);
  }
}

// For each name, the nodes that read it other than as a setting.
Readers readers_in(std::span<const NodeSpec> nodes) {
  Readers readers;
  for (const NodeSpec* node : nested_nodes(nodes)) {
    const auto* row = std::ranges::find(kFirstSetting, node->op, &std::pair<std::string_view, size_t>::first);
    const size_t count =
        row == std::end(kFirstSetting) ? node->inputs.size() : std::min(row->second, node->inputs.size());
    for (size_t i = 0; i < count; ++i) add_reader(readers, node->inputs[i], node);
  }
  return readers;
}

Weight weight_of(const ConstantSpec& constant, const Readers& readers) {
  Weight weight{constant.name, constant.tensor.type()};
  const auto found = readers.find(constant.name);
  if (found == readers.end()) return weight;
  weight.scope = found->second.front()->scope;
  for (const NodeSpec* node : found->second) {
    const std::vector<std::string_view> outputs = outputs_of(*node);
    weight.readers.push_back(outputs.empty() ? node->op : fmt::format("{} {}", node->op, quote(outputs.front())));
  }
  return weight;
}

bool may_be_trained(const Tensor& tensor) { return is_float(tensor.dtype()) && !is_small(tensor.dtype()); }

[[noreturn]] void fail_unmatched(const Document& document, std::string_view pattern) {
  std::vector<std::string> names;
  for (const auto& [name, tensor, location, is_literal] : document.constants) {
    if (name == pattern)
      fail_input(location, "--wrt: only floats{} have gradients, and {} is {}",
                 is_float(tensor.dtype()) ? " of 16 bits or more" : "", quote(name), to_string(tensor.type()));
    if (may_be_trained(tensor)) names.push_back(name);
  }
  fail_input("--wrt: the graph has no float constant named {}{}", quote(pattern), suggestion(pattern, names));
}

}  // namespace

std::vector<Weight> usual_weights(std::span<const ConstantSpec> candidates, std::span<const NodeSpec> nodes) {
  const Readers readers = readers_in(nodes);
  std::vector<Weight> weights;
  for (const ConstantSpec& constant : candidates) {
    const Tensor& tensor = constant.tensor;
    if (!may_be_trained(tensor) || tensor.shape().empty() || !readers.contains(constant.name) ||
        worst_element(tensor).has_value())
      continue;
    weights.push_back(weight_of(constant, readers));
  }
  return weights;
}

std::vector<Weight> named_weights(const Document& document, const std::vector<std::string>& patterns) {
  std::set<std::string_view> chosen;
  for (const std::string& list : patterns) {
    const bool is_name = list.empty() || std::ranges::count(document.constants, list, &ConstantSpec::name) > 0;
    for (const std::string_view pattern : is_name ? std::vector<std::string_view>{list} : split(list, ',')) {
      bool has_matched = false;
      for (const auto& [name, tensor, location, is_literal] : document.constants) {
        if (!may_be_trained(tensor) || (is_name ? name != pattern : !matches_pattern(pattern, name))) continue;
        chosen.insert(name);
        has_matched = true;
      }
      if (!has_matched) fail_unmatched(document, pattern);
    }
  }
  const Readers readers = readers_in(document.nodes);
  std::vector<Weight> weights;
  for (const ConstantSpec& constant : document.constants) {
    if (chosen.contains(constant.name)) weights.push_back(weight_of(constant, readers));
  }
  return weights;
}

std::vector<std::pair<std::string, std::string>> running_statistics(const Document& document) {
  std::vector<std::pair<std::string, std::string>> statistics;
  for (const NodeSpec& node : document.nodes) {
    if (node.op != "BatchNormalization") continue;
    for (size_t i = kFirstStatistic, output = 1; i < node.inputs.size() && output < node.outputs.size();
         ++i, ++output) {
      const auto *name = std::get_if<std::string>(&node.inputs[i].value),
                 *next = std::get_if<std::string>(&node.outputs[output]);
      if (name && next && !next->empty() && std::ranges::count(document.constants, *name, &ConstantSpec::name) > 0) {
        statistics.emplace_back(*name, *next);
      }
    }
  }
  return statistics;
}

}  // namespace heddle::cli
