// The only file that includes CLI11, which is slow to compile.
#include "cli/arguments.h"

#include <charconv>
#include <cstdlib>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "runtime/support/error.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

double parse_real(std::string_view text, std::string_view what) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !(value >= 0)) {
    fail_input("{}: expected a number from 0, found {}", what, quote(text));
  }
  return value;
}

// `source` is the flag's name or its variable's.
void assign(const Flag& flag, std::string_view source, const std::string& text, Options& options) {
  if (text.empty()) fail_input("{}: expected {}, found nothing", source, flag.value);
  const Overloaded store{
      [&](bool& value) { value = true; },
      [&](std::string& value) { value = text; },
      [&](std::vector<std::string>& values) { values.push_back(text); },
      [&](std::optional<int64_t>& value) { value = parse_integer(text, source, flag.least, flag.most); },
      [&](std::optional<double>& value) { value = parse_real(text, source); },
  };
  std::visit([&](auto member) { store(options.*member); }, flag.member);
}

[[noreturn]] void fail_unknown(std::span<const Flag* const> flags, const std::string& word) {
  std::vector<std::string> names;
  for (const Flag* flag : flags) names.emplace_back(flag->name);
  const std::string name = word.substr(0, word.find('='));
  fail_input("unknown flag {}{}", quote(name), suggestion(name, names));
}

struct Parsed {
  std::vector<std::vector<std::string>> values;  // Parallel to the flags.
  std::vector<std::string> operands;
};

Parsed split_words(std::span<const Flag* const> flags, std::span<const std::string> words) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  std::vector<CLI::Option*> options;
  for (const Flag* flag : flags) {
    const std::string names = fmt::format("{}{}{}", flag->alias, flag->alias.empty() ? "" : ",", flag->name);
    options.push_back(flag->value.empty() ? app.add_flag(names)->disable_flag_override() : app.add_option(names));
    options.back()->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
  const auto last_flag = std::find(words.begin(), words.end(), "--");
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(last_flag), words.rend()));
  } catch (const CLI::ParseError& error) {
    for (const Flag* flag : flags) {
      const std::string& last = *std::prev(last_flag);
      if (!flag->value.empty() && (last == flag->name || last == flag->alias)) {
        fail_input("{}: expected {}, found nothing", flag->name, flag->value);
      }
    }
    fail_input("{}", error.what());
  }

  Parsed parsed{.operands = app.remaining()};
  for (const std::string& word : parsed.operands) {
    if (word.size() > 1 && word[0] == '-') fail_unknown(flags, word);
  }
  if (last_flag != words.end()) parsed.operands.insert(parsed.operands.end(), last_flag + 1, words.end());
  for (const CLI::Option* option : options) parsed.values.push_back(option->results());
  return parsed;
}

void assign_all(std::span<const Flag* const> flags, const Parsed& parsed, Options& options) {
  for (size_t i = 0; i < flags.size(); ++i) {
    for (const std::string& text : parsed.values[i]) assign(*flags[i], flags[i]->name, text, options);
  }
}

void check_operands(const Command& command, const std::vector<std::string>& operands) {
  const std::string_view wanted = command.operands;
  if (operands.empty() && !wanted.empty() && !wanted.starts_with('[')) {
    fail_input("expected {0} after '{1}'; see 'heddle {1} --help'", wanted, command.name);
  }
  if (const size_t most = wanted.empty() ? 0 : 1; operands.size() > most && !wanted.ends_with("...")) {
    fail_input("unexpected argument {}; see 'heddle {} --help'", quote(operands[most]), command.name);
  }
}

}  // namespace

int64_t parse_integer(std::string_view text, std::string_view what, int64_t least, int64_t most) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < least || value > most) {
    const bool names_most = most < INT64_MAX || error == std::errc::result_out_of_range;
    fail_input("{}: expected a whole number from {}{}, found {}", what, least,
               names_most ? fmt::format(" to {}", most) : "", quote(text));
  }
  return value;
}

Options parse_command(const Command& command, std::span<const std::string> words) {
  const std::vector<const Flag*> flags = command.flags();
  const Parsed parsed = split_words(flags, words);
  Options options{.operands = parsed.operands};
  assign_all(flags, parsed, options);
  if (options.help) return options;
  check_operands(command, options.operands);
  for (size_t i = 0; i < flags.size(); ++i) {
    const Flag& flag = *flags[i];
    if (flag.variable.empty() || !parsed.values[i].empty()) continue;
    // A Makefile's target must not change with the device that its user happens to run on.
    if (command.name == "compile" && flag.name == "--device") continue;
    const char* text = std::getenv(std::string(flag.variable).c_str());
    if (text && *text) assign(flag, flag.variable, text, options);
  }
  return options;
}

void parse_flags(std::span<const Flag* const> flags, std::span<const std::string> words, Options& options) {
  const Parsed parsed = split_words(flags, words);
  if (!parsed.operands.empty()) fail_input("expected a flag, found {}", quote(parsed.operands[0]));
  assign_all(flags, parsed, options);
}

}  // namespace heddle::cli
