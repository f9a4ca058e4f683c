#include "compiler/ir/printer.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <unordered_set>

#include "compiler/ir/device_graph.h"
#include "compiler/ir/external.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/op.h"
#include "compiler/ir/shard.h"
#include "compiler/terms/term_printer.h"
#include "runtime/program/parts.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::string spelled(std::string_view name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.' || c == '/'; };
  return std::ranges::all_of(name, is_plain) ? std::string(name) : quote(name);
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(graph), names_(graph.value_limit()) {}

  std::string print() {
    std::string text = fmt::format("graph({}) {{\n", declare(graph_.arguments()));
    for (Value* const& variable : graph_.variables()) text += fmt::format("  variable {}\n", declare({&variable, 1}));
    for (const Requirement& each : graph_.requirements())
      text += fmt::format("  require {}\n", to_string(each.condition));
    for (const Node* node : graph_.nodes()) {
      const std::string outputs = declare(node->outputs);
      const std::string operation = std::visit([&](const auto& kind) { return show(kind, *node); }, node->operation);
      const std::string scope = node->origin.scope.empty() ? "" : " in " + quote(node->origin.scope);
      text += fmt::format("  {}{}{}{}\n", outputs, outputs.empty() ? "" : " = ", operation, scope);
    }
    for (size_t i = 0; i < graph_.variables().size(); ++i) {
      text +=
          fmt::format("  update {} to {}\n", names_[graph_.variables()[i]->id], names_[graph_.updates()[i].value->id]);
    }
    const std::string outputs = join(graph_.results(), ", ", [&](const Output& output) {
      const std::string& value = names_[output.value->id];
      return value == "%" + spelled(output.name) ? value : fmt::format("{} as {}", value, spelled(output.name));
    });
    return fmt::format("{}{}  return {}\n}}\n", kernel_texts_, text, outputs);
  }

 private:
  std::string declare(std::span<Value* const> values) {
    return join(values, ", ", [&](const Value* value) {
      std::string name = value->name;
      while (name.empty() || !taken_.insert(name).second) {
        name = fmt::format("{}{}{}", value->name, value->name.empty() ? "" : ".", counters_[value->name]++);
      }
      names_[value->id] = "%" + spelled(name);
      return fmt::format("{}: {}", names_[value->id], to_string(value->type));
    });
  }

  std::string refer(std::span<Value* const> values) const {
    return join(values, ", ", [&](const Value* value) { return names_[value->id]; });
  }

  std::string show(const Call& call, const Node& node) const {
    const Op& op = *call.op;
    std::vector<std::string> parts;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const std::string values = refer(node.operand(i));
      parts.push_back(op.inputs[i].arity == Arity::List ? "[" + values + "]" : values.empty() ? "_" : values);
    }
    while (!parts.empty() && parts.back() == "_") parts.pop_back();
    for (size_t i = 0; i < op.attributes.size(); ++i) {
      const auto& [name, type, fallback, required] = op.attributes[i];
      const bool has_default = !std::holds_alternative<std::monostate>(fallback);
      if (same_attribute(call.attributes[i], has_default ? convert(fallback, type) : fallback)) continue;
      parts.push_back(fmt::format("{}={}", spelled(name), to_string(call.attributes[i])));
    }
    return fmt::format("{}({})", spelled(op.name), join(parts, ", "));
  }

  static std::string show(const Constant& constant, const Node&) {
    const std::string text = to_string(Attribute(constant.tensor));
    return "constant " + text.substr(text.find('{'));
  }

  std::string show(const Statement& statement, const Node& node) const {
    return show(statement, node.outputs[0], node.inputs);
  }

  // Each member follows on a line of its own.
  std::string show(const Recurrence& recurrence, const Node& node) const {
    Values sources = node.inputs;
    sources.insert(sources.end(), node.outputs.begin(), node.outputs.end());
    std::string text = recurrence.runs_backwards ? "recurrence backwards" : "recurrence";
    for (const Value* output : node.outputs) {
      const auto& [statement, axis] = recurrence.members[output->position];
      text += fmt::format("\n    {} along i{} = {}", names_[output->id], axis, show(statement, output, sources));
    }
    return text;
  }

  std::string show(const Statement& statement, const Value* result, const Values& sources) const {
    TermPrinter terms({&statement.body, 1}, [&](int id) { return names_[sources[id]->id]; });
    std::string text = terms.print(statement.body);
    if (const auto& product = statement.contraction) {
      text = fmt::format("contraction(batch i0, m i1, n i2, k i3 < {}: {})", product->k, text);
      if (product->segments) text = "grouped " + text;
      if (product->b_is_packed) text = "packed " + text;
    } else if (statement.reduction) {
      int id = result->rank();
      const std::string bounds =
          join(statement.reduced, ", ", [&](Dim extent) { return fmt::format("i{} < {}", id++, extent); });
      text = fmt::format("{}({}: {})", name_of(*statement.reduction), bounds, text);
    }
    if (statement.is_staged) text = "staged " + text;
    const std::vector<std::string> definitions = terms.take_definitions();
    return definitions.empty() ? text : fmt::format("{} where {}", text, join(definitions, "; "));
  }

  std::string show(const Sweep& sweep, const Node& node) const {
    return fmt::format("{} ({})", to_string(sweep), refer(node.inputs));
  }

  std::string show(const ExternalCall& call, const Node& node) const {
    return fmt::format("external {}({})", spelled(call.external->op), refer(node.inputs));
  }

  std::string show(const Shard& shard, const Node& node) const {
    return fmt::format("shard {} ({})", to_string(shard), refer(node.inputs));
  }

  std::string show(const TransferCall& call, const Node& node) const {
    return fmt::format("{} ({})", to_string(*call.transfer), refer(node.inputs));
  }

  std::string show(const Measure& measure, const Node& node) const {
    return fmt::format("measure {} <= {} ({})", Dim(measure.size), measure.size.range().high, refer(node.inputs));
  }

  // Each region follows, indented, with names of its own.
  std::string show(const Control& control, const Node& node) const {
    std::string text =
        fmt::format("{}({})", control.kind == Control::Kind::Branch ? "branch" : "loop", refer(node.inputs));
    for (const auto& region : control.regions) {
      std::string lines = "\n" + to_string(*region);
      lines.pop_back();
      for (const char c : lines) text += c == '\n' ? "\n    " : std::string(1, c);
    }
    return text;
  }

  std::string show(const KernelCall& call, const Node& node) {
    const auto [entry, is_new] = kernels_.try_emplace(to_string(*call.kernel), kernels_.size());
    if (is_new) kernel_texts_ += fmt::format("kernel @{} = {}\n", entry->second, entry->first);
    // A kernel of constants runs only once, before the first step.
    const bool runs_once = !node.outputs.empty() && std::ranges::all_of(node.outputs, &Value::is_const);
    return fmt::format("@{}({}){}", entry->second, refer(node.inputs), runs_once ? " once" : "");
  }

  const Graph& graph_;
  std::vector<std::string> names_;
  std::unordered_set<std::string> taken_;
  std::map<std::string, int> counters_;
  std::map<std::string, size_t> kernels_;
  std::string kernel_texts_;
};

}  // namespace

std::string to_string(const Graph& graph) {
  if (graph.parts.empty()) return Printer(graph).print();
  return join(graph.parts, "\n", [](const auto& each) {
    return fmt::format("device {}\n{}", device_name(each->part.device), Printer(each->graph).print());
  });
}

}  // namespace heddle
