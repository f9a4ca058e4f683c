// The range of a named dim as --dim and a graph file write it: "8", "1..512" or "1..512@64".
#pragma once

#include <string>
#include <string_view>

#include "compiler/terms/dim.h"

namespace heddle {

// Throws an InputError, with no location, for any other text and for a range that is empty or lacks its usual value.
SizeRange parse_size_range(std::string_view text);
std::string size_range_text(const SizeRange& range);

}  // namespace heddle
