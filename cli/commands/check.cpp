#include "cli/commands.h"
#include "cli/compilation.h"
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "passes/autodiff/gradients.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// Freeing a large graph node by node takes a sixth of the command's time, and exit frees it at once.
template <class T>
T& until_exit(T value) {
  static T* volatile kept = nullptr;  // So that leak checkers see it.
  kept = new T(std::move(value));
  return *kept;
}

std::string summary(const Graph& graph, const RuleReport& report, bool json) {
  if (!json) {
    return join(graph.results(), "", [](const Output& output) {
      return fmt::format("{}: {}\n", printable(output.name), to_string(output.value->type));
    });
  }
  const std::string outputs = join(graph.results(), ", ", [](const Output& output) {
    return fmt::format(R"({}: "{}")", json_string(output.name), to_string(output.value->type));
  });
  const std::string rules = join(report.counts, ", ", [](const RuleCount& count) {
    return fmt::format("{}: {}", json_string(count.name), count.fired);
  });
  return fmt::format("{{\"outputs\": {{{}}}, \"rules\": {{{}}}}}\n", outputs, rules);
}

std::string remarks_text(const std::vector<RuleRemark>& remarks) {
  return join(remarks, "", [](const RuleRemark& remark) { return to_string(remark); });
}

std::string explain_rule(const std::string& name, const RuleReport& report) {
  return remarks_text(report.firings) + remarks_text(report.near_misses) +
         fmt::format("rule {} fired {}, with {} near {}\n", quote(name), plural(report.firings.size(), "time"),
                     report.near_misses.size(), report.near_misses.size() == 1 ? "miss" : "misses");
}

std::string explain_fusion(Module& module, const Options& options) {
  std::string text;
  run_passes(module, chosen_target(options), options, [&](const FusionRefusal& refusal) {
    const Location& place = refusal.producer.location;
    text += fmt::format("{}{}{} is not fused into {}: {}\n", to_string(place), place ? ": " : "",
                        refusal.producer.label, refusal.consumer.label, refusal.reason);
  });
  size_t kernels = 0;
  for (const Node* node : nested_nodes(module.graph)) kernels += node->as<Constant>() ? 0 : 1;
  return text + fmt::format("the graph became {}\n", plural(kernels, "kernel"));
}

}  // namespace

Outcome check_command(const Options& options) {
  const Document& document = until_exit(read_graph(options));
  const std::vector<NamedTensor> inputs = read_inputs(options.inputs, document.inputs, options.cast);
  Module& module = until_exit(make_module(document, options, inputs));
  const bool of_fusion = options.explain == "fusion";
  const RuleReport report = run_rules(module, options,
                                      {.explain = of_fusion ? "" : options.explain,
                                       .verify = options.verify_rules,
                                       .inputs = inputs,
                                       .seed = static_cast<uint64_t>(options.random.value_or(0))});
  if (!of_fusion) build_gradients(module.graph, module.scopes);
  print(summary(module.graph, report, options.json));

  // With --json, standard output is the one object.
  const auto say = options.json ? log : print;
  if (!options.explain.empty())
    say(of_fusion ? explain_fusion(module, options) : explain_rule(options.explain, report));
  if (!report.unverified.empty()) say(remarks_text(report.unverified));
  if (!report.counterexamples.empty()) {
    say(remarks_text(report.counterexamples));
    return Outcome::Failure;
  }
  if (options.verify_rules) say(fmt::format("verified {}\n", plural(report.verified, "rewrite")));
  return Outcome::Success;
}

}  // namespace heddle::cli
