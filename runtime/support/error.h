// The three kinds of error: the user's input, the run, and our own bugs. Only main turns them into exit codes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <fmt/core.h>

namespace heddle {

// A file that errors can point into. A binary file has no text, and its errors have no line.
struct Source {
  std::string path;
  std::string text;
};

struct Location {
  std::shared_ptr<const Source> source;  // Null if unknown.
  uint32_t offset = 0;                   // In bytes, into the source's text.

  explicit operator bool() const { return source != nullptr; }
};

// The location of a whole file.
Location in_file(std::string path);
// "path:line:column", or "path" alone. Columns count characters.
std::string to_string(const Location& location);

struct Note {
  Location location;
  std::string message;
};

class Error : public std::exception {
 public:
  explicit Error(std::string message, Location location = {})
      : message(std::move(message)), location(std::move(location)) {}
  const char* what() const noexcept override { return message.c_str(); }

  // Outer code that knows more may catch an error, add to these, and rethrow it.
  std::string message;
  Location location;
  std::vector<Note> notes;
};

// Bad usage or bad input.
class InputError : public Error {
  using Error::Error;
};
// No such device, out of memory, a full disk, an index out of range, a fault in a kernel.
class RunError : public Error {
  using Error::Error;
};
// A check of the graph's own data has failed: an assertion, or a subscript's range.
class CheckError : public RunError {
 public:
  explicit CheckError(const std::string& cause) : RunError(cause), cause(cause) {}
  std::string cause;  // The message, less the node.
};
// A length that depends on data has passed the bound that the program was compiled with.
class BoundError : public RunError {
 public:
  BoundError(std::string message, std::string value, int64_t needed)
      : RunError(std::move(message)), value(std::move(value)), needed(needed) {}
  std::string value;  // The name that --bound takes.
  int64_t needed;
};
// A bug in Heddle.
class InternalError : public Error {
  using Error::Error;
};

// "file:line:column: error: message", the source line with a caret, then each note likewise.
std::string render(const Error& error, bool colour = false);
std::string render_warning(const Note& warning, bool colour);

// What is wrong with something, if anything, for a caller that knows which kind of error that makes.
using Flaw = std::optional<std::string>;

template <class... Args>
[[noreturn]] void fail_input(const Location& location, fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...), location);
}
template <class... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}
template <class... Args>
[[noreturn]] void fail_run(fmt::format_string<Args...> format, Args&&... args) {
  throw RunError(fmt::format(format, std::forward<Args>(args)...));
}
template <class... Args>
[[noreturn]] void fail_internal(fmt::format_string<Args...> format, Args&&... args) {
  throw InternalError(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);

}  // namespace heddle

// An invariant of ours. It is checked in every build.
#define HEDDLE_ASSERT(condition) ((condition) ? void() : ::heddle::fail_assertion(#condition, __FILE_NAME__, __LINE__))
// Follows a switch that covers every enumerator.
#define HEDDLE_UNREACHABLE() ::heddle::fail_assertion("unreachable", __FILE_NAME__, __LINE__)
