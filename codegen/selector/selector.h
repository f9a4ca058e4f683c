// Chooses each kernel's config, for CPUs and GPUs alike, by asking the schedule families.
//
// The choice depends on the kernel and the target alone. `forced` names a config to use instead, unless it refuses the
// kernel. A name that is no config's is ignored.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/schedule/family.h"

namespace heddle {

// The families for the target's kind of device, which catalog.cpp lists. Between equal costs, the earlier wins.
std::span<const ScheduleFamily> families_for(const Target& target);

std::vector<std::string> config_names(const Target& target);

// The name of the config that the kernel gets. This builds nothing.
std::string config_of(const Kernel& kernel, const Target& target, std::string_view forced = {});

// That name and the config's choices, which are equal for kernels that would be built alike.
std::string answer_of(const Kernel& kernel, const Target& target, std::string_view forced = {});

// Builds the kernel. Function::config is the config's name, and on a CPU a comma and the sizes that it chose.
loop::Function schedule(const Kernel& kernel, const Target& target, std::string_view forced = {});

// Why the named config refuses the kernel, or takes it only when forced. It is empty if the config competes for it.
std::string objection_of(std::string_view config, const Kernel& kernel, const Target& target);

// Tensor cores are about ten times as fast as a GPU's other arithmetic, so a kernel that runs without them can say why.
// This is empty if it has them, or if no family has them for its form.
std::string why_no_tensor_cores(const Kernel& kernel, const Target& target, std::string_view forced = {});

// What the target's families want of the passes.
Advice advice_for(const Target& target);

}  // namespace heddle
