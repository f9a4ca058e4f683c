#include "cli/depfile.h"

#include <algorithm>

#include <sys/stat.h>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

std::string escaped(const std::string& path) {
  // Make would take these for a recipe, an order-only prerequisite, another line or a member of an archive.
  const auto is_unspeakable = [](unsigned char c) { return c < ' ' || c == ';' || c == '|'; };
  if (std::ranges::any_of(path, is_unspeakable) || path.ends_with('\\') || path.ends_with(')')) {
    fail_input("a depfile can't name {}, because Make has no way to spell it", quote(path));
  }
  std::string text;
  size_t backslashes = 0;
  for (const char c : path) {
    if (c == ' ' || c == '#' || c == ':') text.append(backslashes + 1, '\\');
    // Make takes a line with a bare '=' for an assignment, and has no escape for it.
    text += c == '$' ? "$$" : c == '=' ? "$(if ,,=)" : std::string(1, c);
    backslashes = c == '\\' ? backslashes + 1 : 0;
  }
  return text;
}

}  // namespace

std::string depfile_text(const std::string& target, const std::vector<std::string>& sources) {
  if (target == "-") fail_input("--depfile needs an output file to name; give one with -o");
  std::string rule = escaped(target) + ":", empty_rules;
  for (const std::string& source : sources) {
    rule += " \\\n  " + escaped(source);
    empty_rules += "\n" + escaped(source) + ":\n";
  }
  return rule + "\n" + empty_rules;
}

void protect_sources(const std::string& path, const std::vector<std::string>& sources) {
  struct stat output{};
  if (path == "-" || stat(path.c_str(), &output) != 0) return;
  for (const std::string& source : sources) {
    struct stat input{};
    if (stat(source.c_str(), &input) == 0 && input.st_dev == output.st_dev && input.st_ino == output.st_ino) {
      fail_input("writing {} would replace the input {}", quote(path), quote(source));
    }
  }
}

}  // namespace heddle::cli
