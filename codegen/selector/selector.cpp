#include "codegen/selector/selector.h"

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "runtime/support/error.h"

namespace heddle {
namespace {

struct Candidate {
  const ScheduleFamily* family;
  std::string_view name;
  Answer answer;
};

// The answers of the configs for the kernel's form, or of the one among them that has this name.
std::vector<Candidate> ask(const Job& job, std::optional<std::string_view> name = std::nullopt) {
  std::vector<Candidate> candidates;
  for (const ScheduleFamily& family : families_for(job.target)) {
    if (!family.has_form(job.kernel)) continue;
    for (const Config& config : family.configs) {
      if (!name || config.name == name) candidates.push_back({&family, config.name, config.judge(job)});
    }
  }
  return candidates;
}

Candidate choose(const Job& job) {
  for (const Candidate& forced : ask(job, job.forced)) {
    if (forced.answer.build) return forced;
  }
  std::vector<Candidate> candidates = ask(job);
  std::erase_if(candidates, [](const Candidate& each) { return !each.answer.objection.empty(); });
  HEDDLE_ASSERT(!candidates.empty());
  return *std::ranges::min_element(candidates, std::less(), [](const Candidate& each) { return each.answer.cost; });
}

}  // namespace

std::vector<std::string> config_names(const Target& target) {
  std::vector<std::string> names;
  for (const ScheduleFamily& family : families_for(target)) {
    for (const Config& config : family.configs) {
      if (std::ranges::count(names, config.name) == 0) names.emplace_back(config.name);
    }
  }
  return names;
}

std::string config_of(const Kernel& kernel, const Target& target, std::string_view forced) {
  return std::string(choose({kernel, target, forced}).name);
}

std::string answer_of(const Kernel& kernel, const Target& target, std::string_view forced) {
  const Candidate chosen = choose({kernel, target, forced});
  return fmt::format("{} {}", chosen.name, chosen.answer.choices);
}

loop::Function schedule(const Kernel& kernel, const Target& target, std::string_view forced) {
  const Candidate chosen = choose({kernel, target, forced});
  loop::Function function = chosen.answer.build();
  function.name = kind_of(kernel);
  function.config = fmt::format("{}{}{}", chosen.name, function.config.empty() ? "" : ", ", function.config);
  return function;
}

std::string objection_of(std::string_view config, const Kernel& kernel, const Target& target) {
  const std::vector<Candidate> named = ask({kernel, target}, config);
  return named.empty() ? fmt::format("no {} kernel has that config", kind_of(kernel)) : named[0].answer.objection;
}

std::string why_no_tensor_cores(const Kernel& kernel, const Target& target, std::string_view forced) {
  const std::span<const ScheduleFamily> families = families_for(target);
  const auto first = std::ranges::find_if(
      families, [&](const ScheduleFamily& family) { return family.uses_tensor_cores && family.has_form(kernel); });
  if (first == families.end() || choose({kernel, target, forced}).family->uses_tensor_cores) return "";
  if (const Candidate usual = choose({kernel, target}); usual.family->uses_tensor_cores) {
    return fmt::format("--schedule or --tuning chose this config over {}", usual.name);
  }
  return objection_of(first->configs.front().name, kernel, target);
}

Advice advice_for(const Target& target) {
  Advice advice;
  for (const ScheduleFamily& family : families_for(target)) {
    if (family.advise) family.advise(target, advice);
  }
  return advice;
}

}  // namespace heddle
