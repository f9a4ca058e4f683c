#include "cli/running/carries.h"

#include <algorithm>
#include <optional>

#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// If `from` matches the name: `to`, with each * replaced by what the same * of `from` stood for.
std::optional<std::string> renamed(std::string_view name, std::string_view from, std::string_view to) {
  const size_t star = from.find('*');
  if (star == std::string_view::npos) return name == from ? std::optional<std::string>(to) : std::nullopt;
  if (!name.starts_with(from.substr(0, star))) return std::nullopt;
  const size_t place = to.find('*');
  for (size_t end = star; end <= name.size(); ++end) {
    if (const auto rest = renamed(name.substr(end), from.substr(star + 1), to.substr(place + 1)))
      return fmt::format("{}{}{}", to.substr(0, place), name.substr(star, end - star), *rest);
  }
  return std::nullopt;
}

[[noreturn]] void fail_unknown_output(const std::string& pattern, const std::vector<std::string>& outputs) {
  constexpr int kMostShown = 8;
  std::vector<std::string> quoted;
  for (const std::string& output : outputs) quoted.push_back(quote(output));
  std::string hint = suggestion(pattern, outputs);
  if (hint.empty() && !outputs.empty()) hint = "; its outputs are " + first_few(quoted, kMostShown);
  fail_input("the graph has no output named {}{}", quote(pattern), hint);
}

std::vector<CarriedPair> pairs_of(const std::string& argument, const std::vector<std::string>& outputs,
                                  std::span<const InputSpec> inputs) {
  const size_t equals = argument.rfind('=');
  if (equals == std::string::npos) fail_input("expected OUT=IN, found {}", quote(argument));
  const std::string from = argument.substr(0, equals), to = argument.substr(equals + 1);
  if (std::ranges::count(from, '*') != std::ranges::count(to, '*'))
    fail_input("expected a * on both sides or on neither, found {}", quote(argument));
  std::vector<CarriedPair> pairs;
  for (const std::string& output : outputs) {
    if (const std::optional<std::string> input = renamed(output, from, to)) pairs.push_back({output, *input});
  }
  if (pairs.empty()) fail_unknown_output(from, outputs);
  const auto has_no_input = [&](const CarriedPair& pair) {
    return std::ranges::count(inputs, pair.input, &InputSpec::name) == 0;
  };
  if (std::ranges::all_of(pairs, has_no_input)) input_named(pairs.front().input, inputs, {});
  std::erase_if(pairs, has_no_input);
  return pairs;
}

}  // namespace

std::vector<CarriedPair> pair_carries(std::span<const std::string> arguments, const std::vector<std::string>& outputs,
                                      std::span<const InputSpec> inputs) {
  std::vector<CarriedPair> all;
  for (const std::string& argument : arguments) {
    for (const CarriedPair& pair : with_prefix("--carry: ", [&] { return pairs_of(argument, outputs, inputs); })) {
      const auto earlier = std::ranges::find(all, pair.input, &CarriedPair::input);
      if (earlier == all.end()) {
        all.push_back(pair);
      } else if (earlier->output != pair.output) {
        fail_input("the input {} is carried from both {} and {}", quote(pair.input), quote(earlier->output),
                   quote(pair.output));
      }
    }
  }
  return all;
}

}  // namespace heddle::cli
