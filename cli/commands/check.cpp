#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/reports/json.h"
#include "cli/running/first_bounds.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

struct CheckOptions {
  Setup setup;
  std::string explain;
  bool json = false;
};

Flags check_flags(CheckOptions& options) {
  Setup& setup = options.setup;
  const Flags flags = {
      {kJson, &options.json},
      {{"--explain", "", "RULE",
        "Say where a rule fired and why each near miss failed; or, for 'fusion', why kernels were not merged.",
        "fusion"},
       &options.explain},
      {{"--verify-rules", "", "", "Test that each rewrite keeps the values."}, &setup.request.rules.verify}};
  return flags + input_flags(setup.inputs) + Flags{{kTarget, &setup.target}, {kDevice, &setup.devices}} +
         compiling_flags(setup);
}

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
  JsonReport outputs = JsonReport::object(), rules = JsonReport::object();
  for (const auto& [name, value] : graph.results()) outputs[name] = to_string(value->type);
  for (const auto& [name, fired] : report.counts) rules[name] = fired;
  return json_line({{"outputs", outputs}, {"rules", rules}});
}

std::string remarks_text(const std::vector<RuleRemark>& remarks) {
  return join(remarks, "", [](const RuleRemark& remark) { return to_string(remark); });
}

std::string explain_rule(const std::string& name, const RuleReport& report) {
  return remarks_text(report.firings) + remarks_text(report.near_misses) +
         fmt::format("rule {} fired {}, with {} near {}\n", quote(name), plural(report.firings.size(), "time"),
                     report.near_misses.size(), report.near_misses.size() == 1 ? "miss" : "misses");
}

std::string name_of_part(const Origin& origin) {
  return origin.part.empty() ? origin.label : fmt::format("{} of {}", origin.part, origin.label);
}

std::string refusal_line(const FusionRefusal& refusal) {
  const Location& place = refusal.producer.location;
  return fmt::format("{}{}{} is not fused into {}: {}\n", to_string(place), place ? ": " : "",
                     name_of_part(refusal.producer), name_of_part(refusal.consumer), refusal.reason);
}

std::string kernel_count_line(const Graph& lowered) {
  size_t kernels = 0;
  for (const Node* node : nested_nodes(lowered)) kernels += node->as<Constant>() ? 0 : 1;
  return fmt::format("the graph became {}\n", plural(kernels, "kernel"));
}

Outcome do_check(CheckOptions& options, const Operands& operands) {
  Setup& setup = options.setup;
  setup.request.path = operands[0];
  const Document& document = until_exit(document_of(setup));
  const Feed feed = read_feed(setup.inputs, document.inputs);
  const bool of_fusion = options.explain == "fusion";
  RuleOptions& rules = setup.request.rules;
  rules.explain = of_fusion ? "" : options.explain;
  rules.inputs = feed.inputs;
  rules.seed = setup.inputs.random.value_or(0);
  // With --json, standard output is the one object.
  const auto say = options.json ? log : print;
  setup.request.on_refusal = [=](const FusionRefusal& refusal) { say(refusal_line(refusal)); };

  Compilation& compilation =
      until_exit(start_with_first_bounds(setup, document, feed, of_fusion ? chosen_target(setup) : Target()));
  const RuleReport& report = compilation.rule_report();
  print(summary(of_fusion ? compilation.rewritten() : compilation.with_gradients(), report, options.json));
  if (!options.explain.empty())
    say(of_fusion ? kernel_count_line(compilation.lowered()) : explain_rule(options.explain, report));
  if (!report.unverified.empty()) say(remarks_text(report.unverified));
  if (!report.counterexamples.empty()) {
    say(remarks_text(report.counterexamples));
    return Outcome::Failure;
  }
  if (rules.verify) say(fmt::format("verified {}\n", plural(report.verified, "rewrite")));
  return Outcome::Success;
}

}  // namespace

Action check_command() { return make_action(check_flags, do_check); }

}  // namespace heddle::cli
