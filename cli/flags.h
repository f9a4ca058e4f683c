// Each flag, described once for the parser, --help, the manual and bash.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "cli/options.h"

namespace heddle::cli {

struct Flag {
  std::string_view name;   // "--device".
  std::string_view alias;  // "-d", or "".
  std::string_view value;  // What help calls its value, or "" if it takes none.
  // A list takes every use of the flag, and the others the last. Numbers are never negative.
  std::variant<bool Options::*, std::string Options::*, std::vector<std::string> Options::*,
               std::optional<int64_t> Options::*, std::optional<double> Options::*>
      member;
  std::string_view help;
  std::string_view words;     // What bash offers for the value, if not files.
  std::string_view variable;  // The environment's, which stands in when the flag is absent.
  int64_t least = 0, most = INT64_MAX;
};

// Takes names with spaces between them.
std::vector<const Flag*> flags_named(std::string_view names);

}  // namespace heddle::cli
