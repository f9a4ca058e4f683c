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

// The files that a command has read, by device and inode, which don't depend on how a path is spelled.
class Sources {
 public:
  explicit Sources(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      if (struct stat status{}; stat(path.c_str(), &status) == 0)
        paths_.try_emplace({status.st_dev, status.st_ino}, path);
    }
  }

  void protect_from(const std::string& path) const {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return;
    if (const auto source = paths_.find({status.st_dev, status.st_ino}); source != paths_.end())
      fail_input("writing {} would replace the input {}", quote(path), quote(source->second));
  }

 private:
  std::map<std::pair<dev_t, ino_t>, std::string> paths_;
};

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

void check_file(const std::string& path, FileKind kind, const Sources& sources) {
  sources.protect_from(path);
  protect_other_kinds(path, kind);
  check_writable(path);
}

}  // namespace

void check_destination(const std::string& path, FileKind kind, const std::vector<std::string>& sources) {
  if (!path.empty() && path != "-") check_file(path, kind, Sources(sources));
}

void check_destinations_in(const std::string& folder, const std::vector<std::string>& paths, FileKind kind,
                           const std::vector<std::string>& sources) {
  const auto refuse = [&](std::string_view reason) {
    fail_run("cannot make the folder {}: {}", quote(folder), reason);
  };
  std::error_code error;
  if (fs::is_directory(folder, error)) {
    const Sources read(sources);
    for (const std::string& path : paths) check_file(path, kind, read);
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
