#include "cli/inspecting/culprit.h"

#include <algorithm>
#include <unordered_map>

namespace heddle::cli {
namespace {

using Kind = NonFinite::Kind;

class CulpritSearch {
 public:
  CulpritSearch(const Graph& graph, const std::vector<NamedTensor>& tensors) {
    std::unordered_map<std::string_view, const Tensor*> by_name;
    for (const auto& [name, tensor] : tensors) by_name[name] = &tensor;
    for (const auto& [name, value] : graph.results()) {
      if (by_name.contains(name)) known_[value] = by_name.at(name);
    }
    for (const Value* input : graph.inputs()) trace(input);
    for (const Node* node : graph.nodes()) {
      if (const auto* constant = node->as<Constant>()) known_[node->outputs[0]] = &constant->tensor;
      for (const Value* output : node->outputs) trace(output);
    }
  }

  std::optional<Culprit> culprit_of(const Value* value) const {
    return traces_.contains(value) ? std::optional(traces_.at(value).culprit) : std::nullopt;
  }

 private:
  struct Trace {
    Kind kind;  // Of this value's own worst element.
    Culprit culprit;
  };

  // Whether it is an infinity that was written or given, and was not the result of arithmetic.
  static bool is_deliberate(const Trace& trace) {
    const Node* maker = trace.culprit.value->producer;
    const auto holds_floats = [](const Value* input) { return is_float(input->dtype()); };
    return trace.kind != Kind::Nan && (!maker || std::ranges::none_of(maker->inputs, holds_floats));
  }

  // A value with no name can't be seen, and is taken to be as bad as the worst of its operands.
  void trace(const Value* value) {
    const Value* worst = nullptr;
    const auto harm = [&](const Value* each) {
      return std::pair(!is_deliberate(traces_.at(each)), traces_.at(each).kind);
    };
    for (const Value* input : value->producer ? value->producer->inputs : Values()) {
      if (traces_.contains(input) && (!worst || harm(input) > harm(worst))) worst = input;
    }
    if (!known_.contains(value)) {
      if (worst) traces_.emplace(value, traces_.at(worst));
      return;
    }
    const std::optional<NonFinite> element = worst_element(*known_.at(value));
    if (!element) return;
    const bool is_inherited = worst && (!is_deliberate(traces_.at(worst)) || element->kind <= traces_.at(worst).kind);
    traces_.emplace(value,
                    Trace{element->kind, is_inherited ? traces_.at(worst).culprit : Culprit{value, *element, worst}});
  }

  std::unordered_map<const Value*, const Tensor*> known_;
  std::unordered_map<const Value*, Trace> traces_;  // Of the values that are not finite.
};

}  // namespace

std::optional<Culprit> find_culprit(const Graph& graph, const std::vector<NamedTensor>& tensors,
                                    const std::string& name) {
  return CulpritSearch(graph, tensors).culprit_of(std::ranges::find(graph.results(), name, &Output::name)->value);
}

}  // namespace heddle::cli
