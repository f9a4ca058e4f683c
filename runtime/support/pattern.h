// The patterns that flags take for the names of values.

#pragma once

#include <string>
#include <string_view>

#include <fnmatch.h>

namespace heddle {

// Only `*` is a wildcard, since names often hold brackets.
inline bool matches_pattern(std::string_view pattern, const std::string& name) {
  std::string escaped;
  for (const char c : pattern) escaped += c == '*' ? std::string{c} : std::string{'\\', c};
  return fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
}

}  // namespace heddle
