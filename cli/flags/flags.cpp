// The only file that includes CLI11, which is slow to compile.
#include "cli/flags/flags.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "runtime/support/decode.h"
#include "runtime/support/error.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

double parse_real(std::string_view text, std::string_view what) {
  if (const auto value = to_number<double>(text); value && *value >= 0) return *value;
  fail_input("{}: expected a number from 0, found {}", what, quote(text));
}

// `source` is the flag's name or its variable's.
void store(const Flag& flag, std::string_view source, const std::string& text) {
  if (text.empty()) fail_input("{}: expected {}, found nothing", source, flag.spec.value);
  const auto whole = [&] { return parse_integer(text, source, flag.spec.least, flag.spec.most); };
  std::visit(Overloaded{[&](bool* value) { *value = true; }, [&](int* value) { *value = static_cast<int>(whole()); },
                        [&](std::string* value) { *value = text; },
                        [&](std::vector<std::string>* values) { values->push_back(text); },
                        [&](std::optional<int64_t>* value) { *value = whole(); },
                        [&](std::optional<double>* value) { *value = parse_real(text, source); },
                        [&](const std::function<void(const std::string&)>& take) { take(text); }},
             flag.destination);
}

void declare(const Flags& flags, CLI::App& app) {
  app.set_help_flag();
  app.allow_extras();
  for (const Flag& flag : flags) {
    const FlagSpec& spec = flag.spec;
    const std::string names = fmt::format("{}{}{}", spec.alias, spec.alias.empty() ? "" : ",", spec.name);
    CLI::Option* option = spec.value.empty() ? app.add_flag(names)->disable_flag_override() : app.add_option(names);
    if (spec.value.ends_with("...")) option->expected(1, -1)->allow_extra_args();
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->each([&](const std::string& text) {
      store(flag, flag.spec.name, text);
    });
  }
  for (const Flag& flag : flags) {
    CLI::Option* option = app.get_option(std::string(flag.spec.name));
    for (const std::string_view other : split(flag.needs, ' ')) option->needs(std::string(other));
    for (const std::string_view other : split(flag.excludes, ' ')) option->excludes(std::string(other));
  }
}

[[noreturn]] void fail_unknown(const Flags& flags, const std::string& word) {
  std::vector<std::string> names;
  for (const Flag& flag : flags) names.emplace_back(flag.spec.name);
  const std::string name = word.substr(0, word.find('='));
  fail_input("unknown flag {}{}", quote(name), suggestion(name, names));
}

}  // namespace

Flags operator+(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Operands parse_flags(const Flags& flags, std::span<const std::string> words, Environment environment) {
  CLI::App app;
  declare(flags, app);
  const auto last_flag = std::find(words.begin(), words.end(), "--");
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(last_flag), words.rend()));
  } catch (const CLI::ParseError& error) {
    // If the last flag lacks its value, say so as for an empty one.
    for (const std::string& last = *std::prev(last_flag); const Flag& flag : flags) {
      if (!flag.spec.value.empty() && (last == flag.spec.name || last == flag.spec.alias))
        store(flag, flag.spec.name, "");
    }
    fail_input("{}", error.what());
  }
  Operands operands = app.remaining();
  for (const std::string& word : operands) {
    if (word.size() > 1 && word[0] == '-') fail_unknown(flags, word);
  }
  if (last_flag != words.end()) operands.insert(operands.end(), last_flag + 1, words.end());
  // CLI11 can read the environment too, but its errors would blame the flag for the variable's value.
  for (const Flag& flag : flags) {
    const char* text =
        environment == Environment::Read ? std::getenv(std::string(flag.spec.variable).c_str()) : nullptr;
    if (text && *text && app.count(std::string(flag.spec.name)) == 0) store(flag, flag.spec.variable, text);
  }
  return operands;
}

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

}  // namespace heddle::cli
