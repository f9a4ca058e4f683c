// The texts that describe the command line.
#pragma once

#include <string>

#include "cli/commands.h"

namespace heddle::cli {

std::string version_text();
std::string overview_text();
std::string help_text(const Command& command);
std::string manual_page();
std::string bash_completion();

}  // namespace heddle::cli
