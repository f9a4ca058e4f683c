// The commands, described once for the parser, --help, the manual and bash.
#pragma once

#include <span>
#include <string_view>

#include "cli/flags.h"

namespace heddle::cli {

// Failure is a comparison, a test or a verification that failed. Everything else that goes wrong is thrown.
enum class Outcome : uint8_t { Success, Failure };

struct Command {
  std::string_view name;
  // "GRAPH" is exactly one, "[NAME]" at most one, "PATH..." at least one.
  std::string_view operands;
  std::string_view summary, description;
  std::string_view own_flags;
  bool compiles;              // It also takes compiling_flags().
  std::string_view examples;  // One a line.
  Outcome (*run)(const Options&);

  std::vector<const Flag*> flags() const;
};

std::span<const Command> commands();
// Throws an InputError, with a spelling suggestion, if there is none.
const Command& command_named(std::string_view name);
std::vector<const Flag*> compiling_flags();

Outcome run_command(const Options& options);
Outcome compile_command(const Options& options);
Outcome check_command(const Options& options);
Outcome test_command(const Options& options);
Outcome bench_command(const Options& options);
Outcome import_command(const Options& options);
Outcome grad_command(const Options& options);
Outcome ops_command(const Options& options);
Outcome devices_command(const Options& options);
Outcome help_command(const Options& options);

}  // namespace heddle::cli
