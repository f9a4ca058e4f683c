#include "runtime/support/error.h"

#include <algorithm>
#include <string_view>

namespace heddle {
namespace {

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

// The line that holds a location, split there.
struct Line {
  size_t number;
  std::string_view before, after;
};

Line line_at(const Location& location) {
  const std::string_view text = location.source->text;
  const size_t at = std::min<size_t>(location.offset, text.size());
  const std::string_view head = text.substr(0, at);
  const std::string_view tail = text.substr(at);
  return {.number = static_cast<size_t>(std::ranges::count(head, '\n')) + 1,
          .before = head.substr(head.rfind('\n') + 1),
          .after = tail.substr(0, tail.find_first_of("\r\n"))};
}

// The source line and a caret. A long line is cut to the part around the caret.
std::string excerpt(const Location& location) {
  constexpr size_t kReach = 100;
  auto [number, before, after] = line_at(location);
  std::string head(before), tail(after);
  if (head.size() > kReach) {
    const auto start = std::find_if(before.end() - kReach, before.end(), starts_character);
    head = "..." + std::string(start, before.end());
  }
  if (tail.size() > kReach) {
    const auto end = std::find_if(after.begin() + kReach, after.end(), starts_character);
    tail = std::string(after.begin(), end) + "...";
  }
  std::string line = head + tail;
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return fmt::format("  {}\n  {}^\n", line, std::string(std::ranges::count_if(head, starts_character), ' '));
}

std::string paragraph(const Location& location, std::string_view label, std::string_view message) {
  std::string text = fmt::format("{}: {} {}\n", location ? to_string(location) : "heddle", label, message);
  if (location && !location.source->text.empty()) text += excerpt(location);
  return text;
}

}  // namespace

Location in_file(std::string path) { return {std::make_shared<Source>(Source{.path = std::move(path)})}; }

std::string to_string(const Location& location) {
  if (!location) return "";
  if (location.source->text.empty()) return location.source->path;
  const Line line = line_at(location);
  return fmt::format("{}:{}:{}", location.source->path, line.number,
                     std::ranges::count_if(line.before, starts_character) + 1);
}

std::string render(const Error& error, bool colour) {
  std::string text = paragraph(error.location, colour ? "\033[1;31merror:\033[0m" : "error:", error.message);
  for (const Note& note : error.notes) {
    text += paragraph(note.location, colour ? "\033[1;36mnote:\033[0m" : "note:", note.message);
  }
  return text;
}

std::string render_warning(const Note& warning, bool colour) {
  return paragraph(warning.location, colour ? "\033[1;35mwarning:\033[0m" : "warning:", warning.message);
}

void fail_assertion(const char* condition, const char* file, int line) {
  fail_internal("{}:{}: assertion failed: {}", file, line, condition);
}

}  // namespace heddle
