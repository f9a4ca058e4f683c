// What this CPU can run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle {

// Whether the CPU has a feature, by LLVM's name, and the system saves its registers. False for a name that is unknown
// here, so a program may ask only for features in the list below.
bool cpu_has(std::string_view feature);
// Every feature of this CPU that generated code can use.
std::vector<std::string> host_cpu_features();
// "AMD EPYC 9654 96-Core Processor".
std::string cpu_name();

}  // namespace heddle
