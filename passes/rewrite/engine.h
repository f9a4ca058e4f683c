// Applies rules to a graph until none matches.
#pragma once

#include <memory>
#include <span>

#include "passes/rewrite/rules.h"

namespace heddle::rewrite {

struct RuleSet {
  std::span<const std::shared_ptr<const RuleSpec>> specs;
  const Registry& registry;
  const Scopes& scopes;
};

// A rule to explain must be among them.
RuleReport run_rules(Graph& graph, const RuleSet& set, const RuleOptions& options);

}  // namespace heddle::rewrite
