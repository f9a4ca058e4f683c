// What a schedule tells the selector, on either kind of target.
//
// A schedule is one way to lay a kernel out over threads, memory and loops. A config is a schedule with its settings
// filled in, under a name that users see, such as "mma-128x64". A family is a schedule's configs. The selector asks
// each config for its answer on a kernel, and builds the cheapest. It knows nothing else about any schedule.
#pragma once

#include <compare>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "codegen/loop/function.h"
#include "compiler/ir/advice.h"
#include "compiler/ir/kernel.h"

namespace heddle {

// A kernel that needs a config.
struct Job {
  const Kernel& kernel;
  const Target& target;
  std::string_view forced;  // The name that --schedule or a tuning file gave, or empty.
};

// The kinds of schedule, fastest first. Estimates of time are too rough to compare one kind with another.
enum class Tier : uint8_t {
  Tailored,  // It is made for the way in which this kernel reads its operands.
  Staged,    // It is too, but its threads must first move the operands into place.
  General,   // It takes most kernels of this form.
  Slow,      // It leaves the device's fastest arithmetic idle.
  Plain,     // It takes anything, and makes no attempt at speed.
};

// The lower tier wins, then the lower time, and then the config that is listed first.
struct ScheduleCost {
  Tier tier = Tier::General;
  double time = 0;  // In any unit that the configs of one tier share for one form of kernel.

  auto operator<=>(const ScheduleCost&) const = default;
};

// Builds the kernel. Function::config may be set to the sizes that were chosen, and the selector adds the name. A build
// may refer to the job's kernel and target and to the config's settings, and must hold copies of all else.
using Build = std::function<loop::Function()>;

// A config's answer, which takes no building to find. There are three kinds:
//
//   a build and no objection   it competes by its cost
//   a build and an objection   it works, but runs only when it is forced
//   an objection alone         it refuses the kernel
struct Answer {
  Build build;
  ScheduleCost cost;
  // A clause for users, in which "it" is the kernel: "its operands are f32, and the precision is f32".
  std::string objection;
  // For a ranged kernel: the choices that the build makes from the usual sizes, where a wrong one would cost much, in
  // any spelling. Parts of a range get variants of their own where the config or this differs.
  std::string choices;
};

inline Answer refuse(std::string reason) { return {.objection = std::move(reason)}; }

struct Config {
  std::string_view name;  // Families for different forms of kernel may share one, as they do "plain".
  std::function<Answer(const Job&)> judge;
};

struct ScheduleFamily {
  bool (*has_form)(const Kernel&);  // Configs are asked only about the kernels for which this holds.
  std::vector<Config> configs;      // The least demanding comes first, and its objection speaks for the family.
  void (*advise)(const Target&, Advice&) = nullptr;  // Writes down what the family wants of the passes.
  bool uses_tensor_cores = false;
};

template <class... Forms>
bool is_one_of(const Kernel& kernel) {
  return (std::holds_alternative<Forms>(kernel.form) || ...);
}

// A row of a family's table: a config's name and its settings.
template <class Settings>
using Named = std::pair<std::string_view, std::type_identity_t<Settings>>;

template <class Settings, size_t kCount>
std::vector<Config> configs_of(Answer (*judge)(const Settings&, const Job&), const Named<Settings> (&table)[kCount]) {
  std::vector<Config> configs;
  for (const auto& row : table) configs.push_back({row.first, std::bind_front(judge, row.second)});
  return configs;
}

}  // namespace heddle
