// What `heddle diff` prints.

#pragma once

#include <string>

#include "cli/comparing/differ.h"

namespace heddle::cli {

// A table of how the error grows, with bars on a terminal, and then the first value that differs and why.
std::string diff_text(const DiffReport& report);

std::string diff_json(const DiffReport& report);

}  // namespace heddle::cli
