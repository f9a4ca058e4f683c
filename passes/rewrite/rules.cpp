#include "passes/rewrite/rules.h"

#include <algorithm>

#include "passes/rewrite/builtin_rules.h"
#include "passes/rewrite/engine.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

void check_known(const std::string& name, const std::vector<std::string>& names) {
  if (std::ranges::count(names, name) == 0)
    fail_input("there is no rule named {}{}", quote(name), suggestion(name, names));
}

}  // namespace

RuleReport apply_rules(Module& module, const RuleOptions& options) {
  std::vector<std::string> names;
  for (const auto& spec : module.rules) names.push_back(spec->name);
  if (!options.explain.empty()) check_known(options.explain, names);
  if (!options.disabled.empty()) std::ranges::move(builtin_rule_names(), std::back_inserter(names));
  for (const std::string& name : options.disabled) check_known(name, names);
  return rewrite::run_rules(module.graph, {module.rules, module.registry, module.scopes, module.bound_of}, options);
}

std::string to_string(const RuleRemark& remark) {
  const std::string place = remark.location ? to_string(remark.location) + ": " : "";
  return fmt::format("{}rule {} {}\n", place, quote(remark.rule), remark.text);
}

}  // namespace heddle
