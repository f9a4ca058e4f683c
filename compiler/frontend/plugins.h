#pragma once

#include <string>
#include <vector>

#include "compiler/ops/registry.h"

namespace heddle {

// Loads the plugins, and gives the built-in ops together with theirs.
Registry registry_with_plugins(const std::vector<std::string>& paths);

}  // namespace heddle
