// The commands, described once for the parser, --help, the manual page and bash. Each has a file in this folder, which
// declares its options and their flags, and is the only one to see them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "cli/flags/flags.h"

namespace heddle::cli {

// Failure is a comparison, a test or a verification that failed. Everything else that goes wrong is thrown.
enum class Outcome : uint8_t { Success, Failure };

// One use of a command: `flags` fill in its options, and `run`, which owns them, then does the work.
struct Action {
  Flags flags;
  std::function<Outcome(const Operands&)> run;
};

template <class Options>
Action make_action(Flags (*flags_of)(Options&), Outcome (*run)(Options&, const Operands&)) {
  const auto options = std::make_shared<Options>();
  return {flags_of(*options), [=](const Operands& operands) { return run(*options, operands); }};
}

struct Command {
  std::string_view name;
  // "GRAPH" is exactly one, "[NAME]" at most one, "PATH..." at least one.
  std::string_view operands;
  std::string_view summary, description;
  bool compiles;              // Its flags end with --device and compiling_flags().
  std::string_view examples;  // One a line.
  Action (*make)();
};

std::span<const Command> commands();
// Throws an InputError, with a spelling suggestion, if there is none.
const Command& command_named(std::string_view name);
// Parses the words that follow a command's name, and runs it.
Outcome execute(const Command& command, std::span<const std::string> words);

std::string version_text();
std::string overview_text();
std::string help_text(const Command& command);

Action run_command();
Action compile_command();
Action check_command();
Action test_command();
Action bench_command();
Action diff_command();
Action import_command();
Action export_command();
Action extract_command();
Action grad_command();
Action ops_command();
Action devices_command();
Action help_command();

}  // namespace heddle::cli
