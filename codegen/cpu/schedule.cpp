#include "codegen/cpu/schedule.h"

#include <algorithm>
#include <array>

#include "codegen/cpu/forms.h"
#include "runtime/support/error.h"

namespace heddle::cpu {
namespace {

// In Config's order.
constexpr auto kConfigNames =
    std::to_array<std::string_view>({"map", "map-transposing", "map-unrolled", "row-along", "row-across", "row-window",
                                     "tile", "tile-copying", "lines", "attention", "streaming"});

std::optional<Config> find_config(std::string_view name) {
  const auto found = std::ranges::find(kConfigNames, name);
  if (found == kConfigNames.end()) return std::nullopt;
  return static_cast<Config>(found - kConfigNames.begin());
}

}  // namespace

std::vector<std::string> config_names() { return {kConfigNames.begin(), kConfigNames.end()}; }

loop::Function schedule(const Kernel& kernel, const Target& target, std::string_view forced) {
  Nest nest(kernel, target);
  const Choice choice =
      std::visit([&](const auto& form) { return build(nest, form, find_config(forced)); }, kernel.form);
  loop::Function function = std::move(nest.builder).finish();
  function.config = fmt::format("{}, {}", kConfigNames[static_cast<size_t>(choice.config)], choice.sizes);
  return function;
}

}  // namespace heddle::cpu
