// A thin way to declare flags. The parser, --help, the manual page and bash's completion all read these declarations.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace heddle::cli {

// What users see of a flag.
struct FlagSpec {
  std::string_view name;   // "--output".
  std::string_view alias;  // "-o", or "".
  std::string_view value;  // What help calls its value: "" if it takes none, and "PATH..." if it takes several.
  std::string_view help;
  std::string_view words;               // What bash offers for the value, if not files.
  std::string_view variable;            // The environment's, which stands in when the flag is absent.
  int64_t least = 0, most = INT64_MAX;  // For a whole number. No number is negative.
};

// A flag of one command, and where its value goes. A list takes every use of the flag, a function is called for each,
// and the others keep the last.
struct Flag {
  FlagSpec spec;
  std::variant<bool*, int*, std::string*, std::vector<std::string>*, std::optional<int64_t>*, std::optional<double>*,
               std::function<void(const std::string&)>>
      destination;
  std::string_view needs, excludes;  // Other flags' names, with spaces between.
};

using Flags = std::vector<Flag>;
using Operands = std::vector<std::string>;

Flags operator+(Flags first, const Flags& second);

enum class Environment : uint8_t { Read, Ignore };

// Stores the flags' values, and returns the other words. Bad usage is an InputError.
Operands parse_flags(const Flags& flags, std::span<const std::string> words, Environment environment);

// A whole number in [least, most]. `what` names it in the error.
int64_t parse_integer(std::string_view text, std::string_view what, int64_t least = 0, int64_t most = INT64_MAX);

}  // namespace heddle::cli
