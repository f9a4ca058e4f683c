#include "compiler/ir/scopes.h"

#include <algorithm>
#include <functional>

#include <fmt/core.h>

#include "runtime/program/parts.h"
#include "runtime/support/text.h"
#include "runtime/tensor/type.h"

namespace heddle {

bool ScopeSettings::excludes(std::string_view rule) const {
  return exclude_rules && std::ranges::find(*exclude_rules, rule) != exclude_rules->end();
}

ScopeSettings Scopes::resolve(std::string_view scope) const {
  ScopeSettings settings;
  while (true) {
    if (const auto found = declared.find(scope); found != declared.end()) {
      const auto inherit = [&](auto... members) {
        ((settings.*members = settings.*members ? settings.*members : found->second.*members), ...);
      };
      using S = ScopeSettings;
      // A mesh from above was meant for other devices.
      if (!settings.devices || settings.devices->size() > 1) inherit(&S::mesh);
      inherit(&S::precision, &S::exclude_rules, &S::devices, &S::micro_batches, &S::stage, &S::phase, &S::recompute);
    }
    if (scope.empty()) return settings;
    scope = parent_scope(scope);
  }
}

bool Scopes::are_alike(std::string_view a, std::string_view b) const {
  if (a == b || declared.empty()) return true;
  const ScopeSettings settings = resolve(a);
  // Each scope below one that recomputes does so by itself.
  return settings == resolve(b) && settings.recompute != true;
}

std::string_view parent_scope(std::string_view scope) {
  const size_t slash = scope.rfind('/');
  return scope.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string nested_scope(std::string_view outer, std::string_view inner) {
  return fmt::format("{}{}{}", outer, outer.empty() || inner.empty() ? "" : "/", inner);
}

std::string with_scope(std::string label, const std::string& scope) {
  if (scope.empty()) return label;
  std::string_view name = std::string_view(label).substr(label.find('\'') + 1);
  if (name.starts_with('/')) name.remove_prefix(1);
  if (!name.starts_with(scope + '/')) label += " in " + quote(scope);
  return label;
}

const ScopeSettings& ResolvedScopes::of(const std::string& scope) {
  const auto [entry, is_new] = settings_.try_emplace(scope);
  if (is_new) entry->second = scopes_.resolve(scope);
  return entry->second;
}

std::string to_string(const Scopes& scopes) {
  const bool are_plain = std::ranges::all_of(scopes.declared, [](const auto& entry) {
    const ScopeSettings& scope = entry.second;
    return scope == ScopeSettings{.precision = scope.precision, .exclude_rules = scope.exclude_rules};
  });
  if (are_plain) return "";
  std::string text;
  for (const auto& [name, scope] : scopes.declared) {
    std::vector<std::string> settings;
    const auto add = [&](std::string_view key, const auto& setting, auto show) {
      if (setting) settings.push_back(fmt::format("{}={}", key, show(*setting)));
    };
    add("devices", scope.devices, [](const std::vector<int32_t>& devices) {
      return device_name(devices.front()) + (devices.size() > 1 ? fmt::format("-{}", devices.back()) : "");
    });
    add("mesh", scope.mesh, [](const Shape& mesh) { return to_string(mesh); });
    add("precision", scope.precision, [](Precision precision) { return name_of(precision); });
    add("exclude_rules", scope.exclude_rules, [](const auto& rules) { return "[" + join(rules, ", ", quote) + "]"; });
    add("micro_batches", scope.micro_batches, std::identity());
    add("stage", scope.stage, std::identity());
    add("phase", scope.phase, std::identity());
    add("recompute", scope.recompute, std::identity());
    text += fmt::format("scope {} {{{}}}\n", quote(name), join(settings, ", "));
  }
  return text;
}

}  // namespace heddle
