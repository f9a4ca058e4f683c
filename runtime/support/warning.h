#pragma once

#include <string>

#include "runtime/support/error.h"

namespace heddle {

// As `render` shows an error.
std::string render_warning(const Note& warning, bool colour);

}  // namespace heddle
