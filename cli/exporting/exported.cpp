#include "cli/exporting/exported.h"

#include <algorithm>
#include <utility>

#include "cli/inspecting/cut.h"
#include "cli/running/first_bounds.h"
#include "cli/terminal/terminal.h"
#include "compiler/document/instantiate.h"
#include "compiler/frontend/plugins.h"
#include "compiler/frontend/unknown_ops.h"
#include "compiler/ops/custom/custom_ops.h"
#include "compiler/terms/sizes.h"
#include "runtime/state_file.h"
#include "runtime/support/binary.h"
#include "runtime/support/escape.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// The tops of the ranges to lend. A wide one may pass the limit on a tensor's elements.
constexpr int64_t kLentTops[] = {1 << 16, 1 << 12, 1 << 8};
// The same for one dim at its widest, and for the others meanwhile.
constexpr std::pair<int64_t, int64_t> kWidestTops[] = {{int64_t{1} << 31, 1 << 8}, {int64_t{1} << 31, 1 << 4},
                                                       {1 << 26, 1 << 4},          {1 << 22, 1 << 4},
                                                       {1 << 18, 1 << 4},          {1 << 16, 1 << 2}};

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

class Exporting {
 public:
  Exporting(const Setup& setup, const std::vector<std::string>& to, const std::string& data_file)
      : setup_(setup),
        data_file_(data_file),
        document_(document_of(setup)),
        registry_(registry_with_plugins(setup.request.plugins)) {
    add_custom_ops(registry_, document_.ops);
    if (!setup.inputs.state.empty()) load_variables(document_, setup.inputs.state);
    document_ = cut_down(std::move(document_), registry_, to);
    feed_ = read_feed({.constants = setup.inputs.constants}, document_.inputs);
    open_ = open_dims(document_, setup, feed_);
  }

  ExportedModel run() const {
    std::optional<Compilation> typed;
    try {
      typed = with_lent_ranges();
    } catch (const NotStaticError&) {
      const auto is_declared = [&](const NameSpec& output) { return document_.output_types.contains(output.name); };
      if (!document_.rules.empty() || !setup_.request.bindings.dims.empty() ||
          !std::ranges::all_of(document_.outputs, is_declared))
        throw;
    }
    ExportedModel model = model_from(typed ? &typed->rewritten() : nullptr);
    for (const std::string& name : model.rests_on_sizes ? open_ : std::vector<std::string>()) {
      if (hash_at_widest(name) == model.files.nodes_hash) continue;
      fail_input(
          "what a rule, a body or a branch makes of this graph depends on how large {0} may be; give its range, as in "
          "--dim {1}=1..1024",
          quote(name), printable(name));
    }
    return model;
  }

 private:
  Compilation typed_with(int64_t top, const std::map<std::string, SizeRange>& others = {}) const {
    Setup setup = setup_;
    setup.request.bindings.keeps_transcript = true;
    for (const std::string& name : open_)
      setup.request.bindings.dims[name] = others.contains(name) ? others.at(name) : SizeRange{1, top};
    if (!others.empty()) setup.request.on_warning = {};
    return start_with_first_bounds(setup, document_, feed_);
  }

  Compilation with_lent_ranges() const {
    for (const int64_t top : kLentTops) {
      try {
        return typed_with(top);
      } catch (const InputError&) {
        if (open_.empty() || top == std::end(kLentTops)[-1]) throw;
      }
    }
    HEDDLE_UNREACHABLE();
  }

  std::optional<uint64_t> hash_at_widest(const std::string& name) const {
    for (const auto& [widest, others] : kWidestTops) {
      try {
        return model_from(&typed_with(others, {{name, {0, widest}}}).rewritten()).files.nodes_hash;
      } catch (const NotStaticError&) {
        break;
      } catch (const InputError&) {
        continue;  // A tensor is past the limit, and the next range is narrower.
      }
    }
    return std::nullopt;
  }

  ExportedModel model_from(const Graph* typed) const {
    Document document = document_;
    for (const auto& [name, tensor] : feed_.constants) {
      std::erase_if(document.inputs, [&](const InputSpec& input) { return input.name == name; });
      std::erase_if(document.constants, [&](const ConstantSpec& constant) { return constant.name == name; });
      document.constants.push_back({name, tensor});
    }
    return export_model(document, registry_, typed, data_file_);
  }

  const Setup& setup_;
  const std::string& data_file_;
  Document document_;
  Registry registry_;
  Feed feed_;
  std::vector<std::string> open_;
};

}  // namespace

ExportedModel exported(const Setup& setup, const std::vector<std::string>& to, const std::string& data_file) {
  return Exporting(setup, to, data_file).run();
}

}  // namespace heddle::cli
