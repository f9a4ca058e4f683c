#include "compiler/frontend/scope_flags.h"

#include <algorithm>
#include <array>
#include <set>

#include "compiler/document/instantiate.h"
#include "compiler/frontend/json/sections.h"
#include "runtime/support/decode.h"
#include "runtime/support/messages.h"
#include "runtime/support/pattern.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

struct ScopeFlag {
  std::string pattern, key, value;
};

// A pattern may hold ':' and '=', and so may a value such as gpu:0.
ScopeFlag parts_of(const std::string& flag) {
  const size_t equals = flag.rfind('='), colon = flag.rfind(':', equals);
  if (equals == std::string::npos || colon == std::string::npos)
    fail_input("expected PATTERN:KEY=VALUE, found {}", quote(flag));
  return {flag.substr(0, colon), flag.substr(colon + 1, equals - colon - 1), flag.substr(equals + 1)};
}

Json word_as_json(std::string_view word) {
  if (word == "true" || word == "false") return {Scalar::from_bool(word == "true")};
  if (const auto number = to_number<int64_t>(word)) return {Scalar::from_int(*number)};
  return {std::string(word)};
}

ScopeSettings settings_of(const ScopeFlag& flag) {
  Json value = word_as_json(flag.value);
  if (flag.key == "mesh" || flag.key == "exclude_rules") {
    Json::Array items;
    for (const std::string_view word : split(flag.value, ','))
      items.push_back(flag.key == "mesh" ? word_as_json(word) : Json{std::string(word)});
    value.value = std::move(items);
  }
  return json::read_settings({Json::Object{{flag.key, {}, std::move(value)}}});
}

// Each comes after those that it is inside.
std::vector<std::string> all_scopes(const Document& document) {
  std::set<std::string_view> paths = {""};
  const auto add = [&](std::string_view path) {
    while (paths.insert(path).second) path = parent_scope(path);
  };
  for (const NodeSpec* node : nested_nodes(document.nodes)) add(node->scope);
  for (const auto& [path, settings] : document.scopes.declared) add(path);
  return {paths.begin(), paths.end()};
}

bool is_match(const std::string& pattern, const std::string& path) {
  return std::ranges::any_of(std::array{path, "/" + path, path + "/", "/" + path + "/"},
                             [&](const std::string& spelling) { return matches_pattern(pattern, spelling); });
}

[[noreturn]] void fail_no_scope(const std::string& pattern, const std::vector<std::string>& paths) {
  std::string hint = suggestion(pattern, paths);
  if (hint.empty())
    hint = paths.size() == 1 ? "; the graph has none" : "; the graph has some such as " + quote(paths.back());
  fail_input("no scope matches {}{}", quote(pattern), hint);
}

}  // namespace

void apply_scope_flag(Document& document, const std::string& flag) {
  with_prefix("--scope: ", [&] {
    const ScopeFlag parts = parts_of(flag);
    const ScopeSettings given = settings_of(parts);
    const std::vector<std::string> paths = all_scopes(document);
    std::set<std::string_view> matched;
    for (const std::string& path : paths) {
      if (!is_match(parts.pattern, path)) continue;
      // A scope inside one that matches inherits the setting.
      const bool inherits = matched.contains(parent_scope(path));
      matched.insert(path);
      if (inherits && !document.scopes.declared.contains(path)) continue;
      document.scopes.declared[path].pair_with(given, [&](auto& own, const auto& other) {
        if (other) own = inherits ? std::nullopt : other;
      });
    }
    if (matched.empty()) fail_no_scope(parts.pattern, paths);
  });
}

bool matches_a_scope(const Document& document, const std::string& flag) {
  const std::string pattern = parts_of(flag).pattern;
  return std::ranges::any_of(all_scopes(document), [&](const std::string& path) { return is_match(pattern, path); });
}

}  // namespace heddle
