#include "cli/files/destinations.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>

#include <sys/stat.h>

#include "runtime/support/error.h"
#include "runtime/support/staged_files.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

namespace fs = std::filesystem;

void protect_sources(const std::string& path, const std::vector<std::string>& sources) {
  struct stat output{};
  if (stat(path.c_str(), &output) != 0) return;
  for (const std::string& source : sources) {
    struct stat input{};
    if (stat(source.c_str(), &input) == 0 && input.st_dev == output.st_dev && input.st_ino == output.st_ino) {
      fail_input("writing {} would replace the input {}", quote(path), quote(source));
    }
  }
}

// The file that writing to a path makes or replaces. A link leads to its target even if that doesn't exist yet.
fs::path resolved(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path full = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks && fs::is_symlink(full, error); ++links) {
    full = full.parent_path() / fs::read_symlink(full, error);
  }
  full = fs::weakly_canonical(full, error);
  if (error) return path;
  return full.has_filename() ? full : full.parent_path();
}

// Whoever opened the file behind such a name has chosen to have it written, as a log that is appended to.
bool is_descriptor(std::string_view path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/fd/");
}

void protect_other_kinds(const std::string& path, FileKind kind) {
  std::error_code error;
  if (is_descriptor(path) || !fs::is_regular_file(path, error) || fs::is_empty(path, error)) return;
  const FileKind found = kind_of_file(path, resolved(path).string());
  // An earlier report is always known by its contents, but an earlier graph or listing may have any name and no mark.
  const bool is_report = kind == FileKind::Stats || kind == FileKind::Trace || kind == FileKind::Junit;
  if (found == kind || (found == FileKind::Other && !is_report)) return;
  fail_input("writing {} would replace {} with another kind of file; remove it, or choose another name", quote(path),
             describe(found));
}

}  // namespace

void check_destination(const std::string& path, FileKind kind, const std::vector<std::string>& sources) {
  if (path.empty() || path == "-") return;
  protect_sources(path, sources);
  protect_other_kinds(path, kind);
  check_writable(path);
}

void check_destinations_in(const std::string& folder, const std::vector<std::string>& paths,
                           const std::vector<std::string>& sources) {
  const auto refuse = [&](std::string_view reason) {
    fail_run("cannot make the folder {}: {}", quote(folder), reason);
  };
  std::error_code error;
  if (fs::is_directory(folder, error)) {
    for (const std::string& path : paths) check_destination(path, FileKind::Npy, sources);
    return;
  }
  // Making the folder now would leave it behind if the run fails, and Make would take it for the result. So the nearest
  // one that exists stands in for it.
  fs::path nearest = fs::absolute(folder, error);
  struct stat status{};
  for (; lstat(nearest.c_str(), &status) != 0; nearest = nearest.parent_path()) {
    if (errno != ENOENT || !nearest.has_relative_path()) refuse(std::strerror(errno));
  }
  if (!fs::is_directory(nearest, error)) refuse(std::strerror(ENOTDIR));
  try {
    for (const std::string& path : paths) {
      if (const fs::path trial = nearest / fs::path(path).filename(); !fs::exists(trial, error)) check_writable(trial);
    }
  } catch (const RunError& failure) {
    fail_run("cannot write into {}{}", quote(folder), failure.message.substr(failure.message.rfind(": ")));
  }
}

void check_distinct(const std::vector<Destination>& destinations) {
  std::map<fs::path, std::string_view> writers;
  for (const auto& [writer, path] : destinations) {
    if (std::error_code error; path.empty() || fs::is_character_file(path, error)) continue;
    const std::string_view first =
        writers.try_emplace(path == "-" ? fs::path(path) : resolved(path), writer).first->second;
    if (first != writer) fail_input("{} and {} both write {}", first, writer, quote(path));
  }
}

bool is_same_path(const std::string& a, const std::string& b) { return resolved(a) == resolved(b); }

}  // namespace heddle::cli
