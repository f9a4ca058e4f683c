// From words to Options. Bad usage is an InputError.
#pragma once

#include <span>
#include <string>

#include "cli/commands.h"

namespace heddle::cli {

// Takes the words after the command's name, and the environment's variables for flags that are absent.
Options parse_command(const Command& command, std::span<const std::string> words);

// Lays flags over `options`: lists grow, and other values are replaced.
void parse_flags(std::span<const Flag* const> flags, std::span<const std::string> words, Options& options);

// A whole number in [least, most]. `what` names it in the error.
int64_t parse_integer(std::string_view text, std::string_view what, int64_t least = 0, int64_t most = INT64_MAX);

}  // namespace heddle::cli
