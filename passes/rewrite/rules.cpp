#include "passes/rewrite/rules.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "passes/rewrite/engine.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using rewrite::Rule;

void check_known(const std::string& name, const RuleReport& report) {
  std::vector<std::string> names;
  for (const RuleCount& count : report.counts) names.push_back(count.name);
  if (std::ranges::count(names, name) == 0)
    fail_input("there is no rule named {}{}", quote(name), suggestion(name, names));
}

}  // namespace

RuleReport apply_rules(Module& module, const RuleOptions& options) {
  RuleReport report;
  std::vector<Rule> rules;
  for (const auto& spec : module.rules) {
    rules.push_back(rewrite::compile_rule(*spec, module.registry));
    rules.back().position = std::ssize(report.counts);
    report.counts.push_back({spec->name});
  }
  for (const std::string& name : options.disabled) check_known(name, report);
  if (!options.explain.empty()) check_known(options.explain, report);

  const auto is_enabled = [&](const Rule& rule) { return std::ranges::count(options.disabled, rule.name()) == 0; };
  std::ranges::sort(rules, std::greater(),
                    [&](const Rule& rule) { return std::tuple(is_enabled(rule), rule.benefit(), -rule.position); });
  rewrite::RuleSet set{module.registry, module.scopes,
                       std::span(rules).first(std::ranges::count_if(rules, is_enabled))};
  if (!options.explain.empty()) set.explained = &*std::ranges::find(rules, options.explain, &Rule::name);

  rewrite::run_rules(module.graph, set, options, report);
  if (set.explained && report.firings.empty() && report.near_misses.empty()) {
    report.near_misses.push_back({options.explain, set.explained->spec->location,
                                  "did not fire: once constants are folded, the graph has none of its ops"});
  }
  return report;
}

std::string to_string(const RuleRemark& remark) {
  const std::string place = remark.location ? to_string(remark.location) + ": " : "";
  return fmt::format("{}rule {} {}\n", place, quote(remark.rule), remark.text);
}

}  // namespace heddle
