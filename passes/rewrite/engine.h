// Applies rules to a graph until none matches.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "passes/rewrite/rules.h"

namespace heddle::rewrite {

struct RuleSet {
  std::span<const std::shared_ptr<const RuleSpec>> specs;
  const Registry& registry;
  const Scopes& scopes;
  std::function<std::optional<int64_t>(const std::string& value)> bound_of;  // As a Builder's.
};

// A rule to explain must be among them.
RuleReport run_rules(Graph& graph, const RuleSet& set, const RuleOptions& options);

}  // namespace heddle::rewrite
