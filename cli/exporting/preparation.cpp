#include "cli/exporting/preparation.h"

#include <algorithm>

#include "cli/inspecting/cut.h"
#include "cli/running/first_bounds.h"
#include "cli/terminal/terminal.h"
#include "compiler/document/instantiate.h"
#include "compiler/exporting/transcriber.h"
#include "compiler/frontend/plugins.h"
#include "compiler/frontend/unknown_ops.h"
#include "compiler/ops/custom/custom_ops.h"
#include "compiler/terms/sizes.h"
#include "runtime/state_file.h"
#include "runtime/support/binary.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// The tops of the ranges to lend. A wide one may pass the limit on a tensor's elements.
constexpr int64_t kLentTops[] = {1 << 16, 1 << 12, 1 << 8};

void load_variables(Document& document, const std::string& path) {
  const Snapshot state = read_state(path);
  within_file(path, [&] {
    if (document.variables.empty())
      fail_input("--load-state: the graph has no variables; to replace its constants, use --weights");
    for (auto& [initial, update] : document.variables) {
      const Tensor* saved = find_tensor(state.variables, initial.name);
      if (!saved) fail_input("--load-state: it lacks the variable {}", quote(initial.name));
      if (saved->type() != initial.tensor.type()) {
        fail_input("--load-state: the variable {} is {}, and this file's is {}", quote(initial.name),
                   to_string(initial.tensor.type()), to_string(saved->type()));
      }
      initial.tensor = *saved;
    }
  });
}

// Without --to, the graph keeps all its inputs and its side effects. With it, it keeps what those values need.
Document cut_down(Document document, const Registry& registry, const std::vector<std::string>& to) {
  if (!to.empty()) {
    const Cut cut = find_cut(document, {}, listed_names(document, to));
    document = part_of(std::move(document), cut);
  }
  for (VariableSpec& variable : std::exchange(document.variables, {}))
    document.constants.push_back(std::move(variable.initial));
  refuse_unknown_ops(document.nodes, registry);
  std::vector<std::string> outputs;
  for (const NameSpec& output : document.outputs) outputs.push_back(output.name);
  document.nodes = needed_nodes(registry, document.nodes, outputs);
  for (const NodeSpec* node : nested_nodes(document.nodes)) {
    const auto op = registry.get(node->op, node->location);
    if (op->traits.side_effect && !op->location)
      fail_input(node->location, "ONNX can't express {}; to leave out side effects, name the outputs with --to",
                 node->op);
  }
  return document;
}

std::vector<std::string> open_dims(const Document& document, const Setup& setup, const Feed& feed) {
  std::vector<std::string> open;
  const auto is_stated = [&](const std::string& name) {
    return setup.request.bindings.dims.contains(name) || std::ranges::count(document.dims, name, &DimSpec::name) > 0;
  };
  for (const InputSpec& input : document.inputs) {
    if (input.has_default || find_tensor(feed.constants, input.name)) continue;
    for (size_t axis = 0; axis < input.type.dims.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&input.type.dims[axis]);
      if (name && !is_stated(*name) && !is_stated(fmt::format("{}.{}", input.name, axis)) &&
          std::ranges::count(open, *name) == 0)
        open.push_back(*name);
    }
  }
  return open;
}

Compilation typed_with_lent_ranges(Setup setup, const Document& document, const Feed& feed,
                                   const std::vector<std::string>& open) {
  setup.request.bindings.keeps_transcript = true;
  for (const int64_t top : kLentTops) {
    for (const std::string& name : open) setup.request.bindings.dims[name] = {1, top};
    try {
      return start_with_first_bounds(setup, document, feed);
    } catch (const InputError&) {
      if (open.empty() || top == std::end(kLentTops)[-1]) throw;
    }
  }
  HEDDLE_UNREACHABLE();
}

void refuse_rules_that_need_ranges(const Graph& graph, const std::vector<std::string>& open) {
  for (const Graph* each : exporting::graphs_within(graph)) {
    for (const auto& rewrite : each->transcript->rewrites) {
      const auto* firing = std::get_if<Firing>(&rewrite);
      if (!firing || !firing->rests_on_range) continue;
      fail_input(firing->location,
                 "whether the rule {} applies depends on how large a dim is; give a range with --dim to {}",
                 quote(firing->rule), join(open, ", ", quote));
    }
  }
}

}  // namespace

Exportable prepare_export(const Setup& setup, const std::vector<std::string>& to) {
  Exportable graph{document_of(setup), registry_with_plugins(setup.request.plugins)};
  Document& document = graph.document;
  add_custom_ops(graph.registry, document.ops);
  if (!setup.inputs.state.empty()) load_variables(document, setup.inputs.state);
  document = cut_down(std::move(document), graph.registry, to);
  const Feed feed = read_feed({.constants = setup.inputs.constants}, document.inputs);
  const std::vector<std::string> open = open_dims(document, setup, feed);
  try {
    graph.typed = typed_with_lent_ranges(setup, document, feed, open);
  } catch (const NotStaticError&) {
    const auto is_declared = [&](const NameSpec& output) { return document.output_types.contains(output.name); };
    if (!document.rules.empty() || !setup.request.bindings.dims.empty() ||
        !std::ranges::all_of(document.outputs, is_declared))
      throw;
  }
  if (graph.typed) graph.typed->rewritten();
  if (graph.typed && !open.empty()) refuse_rules_that_need_ranges(graph.typed->graph(), open);
  for (const auto& [name, tensor] : feed.constants) {
    std::erase_if(document.inputs, [&](const InputSpec& input) { return input.name == name; });
    std::erase_if(document.constants, [&](const ConstantSpec& constant) { return constant.name == name; });
    document.constants.push_back({name, tensor});
  }
  return graph;
}

}  // namespace heddle::cli
