// The settings that a graph gives to groups of its nodes. Scopes nest by their paths, and "" is the root.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/target.h"
#include "runtime/support/error.h"

namespace heddle {

// What is not set takes its default.
struct ScopeSettings {
  std::optional<Precision> precision;
  std::optional<std::vector<std::string>> exclude_rules;  // Sorted.
  std::optional<std::vector<int32_t>> devices;            // GPUs' numbers, or kHostDevice alone.
  std::optional<std::vector<int64_t>> mesh;
  std::optional<int64_t> micro_batches, stage, phase;
  std::optional<bool> recompute;

  bool excludes(std::string_view rule) const;
  // Calls `visit` with each setting of this, and the same one of `other`.
  template <class Visit>
  void pair_with(const ScopeSettings& other, Visit visit) {
    using S = ScopeSettings;
    const auto each = [&](auto... members) { (visit(this->*members, other.*members), ...); };
    each(&S::precision, &S::exclude_rules, &S::devices, &S::mesh, &S::micro_batches, &S::stage, &S::phase,
         &S::recompute);
  }
  bool operator==(const ScopeSettings&) const = default;
};

struct Scopes {
  std::map<std::string, ScopeSettings, std::less<>> declared;
  std::map<std::string, Location, std::less<>> locations;  // Of those that a file declares.

  // Takes each setting from the scope itself, else from its nearest ancestor that has it.
  ScopeSettings resolve(std::string_view scope) const;
  // Whether a node of one scope may do the work of a node of the other.
  bool are_alike(std::string_view a, std::string_view b) const;
};

// "a/b" for "a/b/c", and "" for "a".
std::string_view parent_scope(std::string_view scope);
// Either may be the root.
std::string nested_scope(std::string_view outer, std::string_view inner);
// "Relu 'y' in 'head'". A label whose name starts with the scope, as an exporter's do, stays as it is.
std::string with_scope(std::string label, const std::string& scope);

// Resolves each scope once, for code that asks about every node.
class ResolvedScopes {
 public:
  explicit ResolvedScopes(const Scopes& scopes) : scopes_(scopes) {}

  const ScopeSettings& of(const std::string& scope);

 private:
  const Scopes& scopes_;
  std::map<std::string, ScopeSettings> settings_;
};

// A line for each declared scope, with its own settings. It is empty if no scope sets more than `precision` and
// `exclude_rules`, since users' golden files hold the text of such graphs without those lines.
std::string to_string(const Scopes& scopes);

}  // namespace heddle
