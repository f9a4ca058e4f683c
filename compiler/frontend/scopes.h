// The settings that a graph gives to groups of its nodes. Scopes nest by their paths, and "" is the root.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/target.h"

namespace heddle {

// What is not set takes its default.
struct ScopeSettings {
  std::optional<Precision> precision;
  std::optional<std::vector<std::string>> exclude_rules;  // Sorted.

  bool excludes(std::string_view rule) const;
  bool operator==(const ScopeSettings&) const = default;
};

struct Scopes {
  std::map<std::string, ScopeSettings, std::less<>> declared;

  // Takes each setting from the scope itself, else from its nearest ancestor that has it.
  ScopeSettings resolve(std::string_view scope) const;
};

}  // namespace heddle
