#include <algorithm>
#include <set>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/files/graph_files.h"
#include "cli/running/first_bounds.h"
#include "cli/training/graph.h"
#include "cli/training/summary.h"
#include "compiler/document/instantiate.h"
#include "compiler/frontend/json/printer.h"
#include "compiler/frontend/plugins.h"
#include "compiler/ops/custom/custom_ops.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

struct GradOptions {
  Setup setup;
  GraphOutput output;
  OptimizerOptions optimizer;
  std::string loss;
  std::vector<std::string> wrt;
  bool list = false;
};

Flags grad_flags(GradOptions& options) {
  OptimizerOptions& optimizer = options.optimizer;
  const Flags flags = {
      {{"--loss", "", "NAME", "The value whose sum is minimised."}, &options.loss},
      {kOutput, &options.output.path},
      {{"--wrt", "", "NAMES",
        "The constants to train, with commas between and * for any text. By default, the weights. Repeatable."},
       &options.wrt},
      {{"--list", "", "", "Print the weights that would be trained, and write nothing."}, &options.list},
      {{"--optimizer", "", "NAME", "sgd (the default) or adam.", "sgd adam"}, &optimizer.name},
      {{"--lr", "", "X", "The learning rate: by default 0.001."}, &optimizer.lr},
      {{"--weight-decay", "", "X", "The weight decay: by default 0."}, &optimizer.weight_decay},
      {{"--momentum", "", "X", "The momentum of sgd: by default 0."}, &optimizer.momentum},
      {{"--nesterov", "", "", "Use Nesterov's momentum."}, &optimizer.nesterov},
      {{"--beta1", "", "X", "The decay of adam's first moment: by default 0.9."}, &optimizer.beta1},
      {{"--beta2", "", "X", "The decay of adam's second moment: by default 0.999."}, &optimizer.beta2},
      {{"--eps", "", "X", "What adam adds to its divisor: by default 1e-8."}, &optimizer.eps}};
  return flags + graph_flags(options.setup) + Flags{{kDepfile, &options.output.depfile}};
}

const NodeSpec& node_of_loss(const Document& document, const std::string& loss) {
  std::vector<std::string> names;
  for (const NodeSpec& node : document.nodes) {
    for (const std::string_view name : outputs_of(node)) {
      if (name == loss) return node;
      names.emplace_back(name);
    }
  }
  fail_input("--loss: no node defines {}{}", quote(loss), suggestion(loss, names));
}

std::vector<Weight> choose_weights(const Document& document, std::span<const ConstantSpec> candidates,
                                   const GradOptions& options) {
  if (!options.wrt.empty()) return named_weights(document, options.wrt);
  Registry registry = registry_with_plugins(options.setup.request.plugins);
  add_custom_ops(registry, document.ops);
  std::vector<Weight> weights = usual_weights(candidates, needed_nodes(registry, document.nodes, {options.loss}));
  if (weights.empty())
    fail_input("{} depends on no weights; name the constants to train with --wrt", quote(options.loss));
  return weights;
}

void warn_of_idle_weights(const Document& document, const std::vector<Weight>& weights, const std::string& loss) {
  const std::set<std::string_view> behind = names_behind(document.nodes, loss);
  for (const Weight& weight : weights) {
    if (behind.contains(without_suffix(weight.name))) continue;
    warn({.message =
              fmt::format("{} doesn't depend on {}, whose gradient will be zero", quote(loss), quote(weight.name))});
  }
}

// Builds the gradients once, so that a fault is reported now, and in the user's own file. That takes every shape.
void check_gradients(Document document, const NodeSpec& loss, const std::vector<Weight>& weights,
                     const GradOptions& options) {
  const auto has_no_range = [&](const std::variant<int64_t, std::string>& dim) {
    return dim.index() != 0 && std::ranges::count(document.dims, std::get<std::string>(dim), &DimSpec::name) == 0;
  };
  const auto is_open = [&](const InputSpec& input) {
    return !input.has_default && (!input.type.has_rank || std::ranges::any_of(input.type.dims, has_no_range));
  };
  if (options.setup.request.bindings.dims.empty() && std::ranges::any_of(document.inputs, is_open)) return;
  NodeSpec node{
      .op = "heddle.Grad", .inputs = {{options.loss, loss.location}}, .name = options.loss, .location = loss.location};
  for (const Weight& weight : weights) {
    const std::string gradient = "the gradient of " + quote(weight.name);
    node.inputs.push_back({weight.name, loss.location});
    node.outputs.emplace_back(gradient);
    document.outputs.push_back({gradient, loss.location});
  }
  document.nodes.push_back(std::move(node));
  start_with_first_bounds(options.setup, document, read_feed(options.setup.inputs, document.inputs)).with_gradients();
}

Outcome do_grad(GradOptions& options, const Operands& operands) {
  if (options.loss.empty()) fail_input("name the value to minimise with --loss");
  const Optimizer optimizer = chosen_optimizer(options.optimizer);
  const GraphOutput& output = options.output;
  output.weights_name();  // A bad name is refused before any work.
  const ReadLog reads;
  const std::string& path = options.setup.request.path = operands[0];
  const Bytes bytes = read_file(path);
  const Document document = read_graph(options.setup.request, bytes);
  const bool keeps_text = is_its_own_text(document, path, bytes);
  const NodeSpec& loss = node_of_loss(document, options.loss);
  std::vector<ConstantSpec> candidates = document.constants;
  std::erase_if(candidates, [](const ConstantSpec& constant) { return constant.is_literal; });
  const std::vector<Weight> weights = choose_weights(document, candidates, options);
  if (!options.list) check_gradients(document, loss, weights, options);
  warn_of_idle_weights(document, weights, options.loss);
  if (options.list) {
    print(weights_table(weights));
    return Outcome::Success;
  }

  std::vector<std::string> names;
  for (const Weight& weight : weights) names.push_back(weight.name);
  for (const auto& [name, update] : running_statistics(document)) names.push_back(name);
  GraphFile file =
      keeps_text ? GraphFile{std::string(bytes.text())} : output.written_anew(document, path, bytes, names);
  Json graph = parse_json(decode_source(path, file.text));
  if (keeps_text) move_paths(graph, path, output.path);
  add_includes(graph, output.paths_to(options.setup.request.includes));
  add_training(graph, document, options.loss, weights, optimizer);
  file.text = json::graph_text(graph);
  output.write(file, reads.paths());
  log(weights_summary(weights, candidates));
  return Outcome::Success;
}

}  // namespace

Action grad_command() { return make_action(grad_flags, do_grad); }

}  // namespace heddle::cli
