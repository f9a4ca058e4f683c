// Applies rules to one graph until none matches.
#pragma once

#include <span>

#include "passes/rewrite/pattern.h"
#include "passes/rewrite/rules.h"

namespace heddle::rewrite {

struct RuleSet {
  const Registry& registry;
  const Scopes& scopes;
  std::span<const Rule> enabled;    // In order of priority.
  const Rule* explained = nullptr;  // One of those, or a disabled one.
};

// Adds to the report, whose `counts` must have an entry for each rule.
void run_rules(Graph& graph, const RuleSet& rules, const RuleOptions& options, RuleReport& report);

}  // namespace heddle::rewrite
