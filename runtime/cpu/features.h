// What this CPU can run.
#pragma once

#include <string>
#include <string_view>

namespace heddle {

// Whether the CPU has a feature, by LLVM's name, and the system saves its registers. False for a name that is unknown
// here, so a program may ask only for features that features.cpp lists.
bool cpu_has(std::string_view feature);
// "AMD EPYC 9654 96-Core Processor".
std::string cpu_name();

}  // namespace heddle
