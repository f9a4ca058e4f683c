#pragma once

#include <string>
#include <string_view>

namespace heddle::cli {

// What `diff -u` prints, or "" if the lines are equal. Line endings and a byte-order mark don't count.
std::string unified_diff(std::string_view before, std::string_view after, std::string_view before_name,
                         std::string_view after_name);

}  // namespace heddle::cli
