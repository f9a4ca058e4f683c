#include "cli/comparing/diff_text.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "cli/reports/json.h"
#include "cli/terminal/terminal.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// Three marks for each power of ten above an f32's rounding, up to an error as large as the value.
std::string bar_for(const ValueError& error) {
  constexpr double kDigits = 8;
  const double digits =
      std::isnan(error.relative) ? kDigits : std::clamp(kDigits + std::log10(error.relative), 0.0, kDigits);
  return painted(std::string(static_cast<size_t>(3 * digits), '#'),
                 error.difference.empty() ? Colour::Green : Colour::Red);
}

// Of a large graph it shows evenly spaced values, the last, the first that differs and the one before that.
std::string growth_table(const DiffReport& report) {
  constexpr int64_t kMostRows = 20;
  std::vector<ValueError> errors = report.errors;
  // The run that hid the fault tells nothing of how it grows.
  if (report.first && report.first->was_hidden)
    std::erase_if(errors, [](const ValueError& error) { return !error.is_as_run; });
  const int64_t count = std::ssize(errors), stride = (count + kMostRows - 1) / kMostRows;
  const int64_t first =
      report.first ? std::ranges::find(errors, report.first->error.name, &ValueError::name) - errors.begin() : -1;
  std::vector<std::vector<std::string>> rows = {{"value", "max error", "relative", ""}};
  for (int64_t i = 0; i < count; ++i) {
    if (i % stride != 0 && i != count - 1 && i != first && i != first - 1) continue;
    const ValueError& error = errors[i];
    const std::string mark = i == first ? "first to differ" : error.difference.empty() ? "" : "differs";
    rows.push_back({printable(error.name), fmt::format("{:.1e}", error.max_abs), fmt::format("{:.1e}", error.relative),
                    is_terminal(Stream::Output) ? bar_for(error) + (i == first ? " " + mark : "") : mark});
  }
  return table(rows, "lrrl");
}

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return printable(word + "'");
}

std::string losses_text(const LossReport& losses) {
  constexpr size_t kLeastRows = 5;
  if (losses.scopes.empty()) return "";
  std::vector<std::vector<std::string>> rows = {{"scope that loses most", "own error", "in"}};
  for (const auto& [scope, value, relative] : losses.scopes | std::views::take(std::max(losses.kept, kLeastRows)))
    rows.push_back({printable(scope), fmt::format("{:.1e}", relative), printable(value)});
  const auto flag = [](const ScopeLoss& loss) { return "--scope " + shell_word(wide_flag(loss.scope)); };
  return fmt::format("{}\nTo bring the outputs' relative error from {:.1e} to {:.1e}, add:\n  {}\n\n",
                     table(rows, "lrl"), losses.before, losses.after,
                     join(std::span(losses.scopes).first(losses.kept), " \\\n  ", flag));
}

std::string cause_of(const Divergence& first) {
  if (!first.reproducer) return "No part of the graph with fixed sizes differs by itself.";
  const auto& [cut, inputs, rules] = *first.reproducer;
  const std::string start =
      inputs.empty() ? "its constants"
                     : "the expected " + join(inputs, ", ", [](const NamedTensor& each) { return quote(each.name); });
  if (!rules.empty()) {
    return fmt::format("From {} it still differs, in {} that the rule{} {} rewrite{}.", start,
                       plural(cut.nodes.size(), "node"), rules.size() == 1 ? "" : "s",
                       join(rules, ", ", [](const std::string& rule) { return quote(rule); }),
                       rules.size() == 1 ? "s" : "");
  }
  if (cut.nodes.size() == 1) return fmt::format("That node makes the error itself: from {} it still differs.", start);
  return fmt::format("The error may be inherited: it takes the {} from {} to make it.",
                     plural(cut.nodes.size(), "node"), start);
}

}  // namespace

std::string diff_text(const DiffReport& report) {
  const std::string growth = (report.errors.empty() ? "" : growth_table(report) + "\n") + losses_text(report.losses);
  if (!report.first) return growth + fmt::format("no difference in {}\n", plural(report.errors.size(), "value"));
  const Divergence& first = *report.first;
  const std::string place = to_string(first.origin.location);
  return growth + fmt::format("{}{}{} is the first value that differs, and {} makes it\n  {}\n  {}\n{}", place,
                              place.empty() ? "" : ": ", quote(first.error.name), first.origin.label,
                              first.error.difference, cause_of(first),
                              first.was_hidden
                                  ? "  Storing every value hides this, so it was found by cutting the graph.\n"
                                  : "");
}

std::string diff_json(const DiffReport& report) {
  JsonReport values = JsonReport::object();
  for (const ValueError& error : report.errors)
    values[error.name] = {{"max_abs", error.max_abs}, {"relative", error.relative}};
  JsonReport json = {{"first", report.first ? JsonReport(report.first->error.name) : JsonReport()}, {"values", values}};
  for (size_t i = 0; const ScopeLoss& loss : report.losses.scopes)
    json["scopes"][loss.scope] = {{"relative", loss.relative}, {"keep_wide", i++ < report.losses.kept}};
  return json_line(json);
}

}  // namespace heddle::cli
