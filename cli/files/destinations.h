// Checks on the paths that a command will write. They come before the work, which may be long, and change nothing.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/files/file_kinds.h"

namespace heddle::cli {

// `kind` is what will be written. Replacing one of the sources, or a file of another kind, is an InputError, and a path
// that can't be written is a RunError. An empty path is a flag that was not given.
void check_destination(const std::string& path, FileKind kind, const std::vector<std::string>& sources);
// The same for files in a folder, which need not exist yet.
void check_destinations_in(const std::string& folder, const std::vector<std::string>& paths, FileKind kind,
                           const std::vector<std::string>& sources);

struct Destination {
  std::string_view writer;  // A flag, or what else the user knows it by.
  std::string path;
};

// Refuses two writers of one file, however they spell it. They may share a device, such as /dev/null.
void check_distinct(const std::vector<Destination>& destinations);

// Neither needs to exist yet.
bool is_same_path(const std::string& a, const std::string& b);

}  // namespace heddle::cli
