#include "compiler/frontend/scopes.h"

#include <algorithm>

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
    const size_t slash = scope.rfind('/');
    scope = scope.substr(0, slash == std::string_view::npos ? 0 : slash);
  }
}

}  // namespace heddle
