// Scratch folders and child processes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle::testing {

// A new, empty folder, removed with its contents at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  // Makes the folders on the way, and returns the file's path.
  std::string write(const std::string& name, std::string_view text) const;
  // What the folder itself holds, sorted.
  std::vector<std::string> names() const;

 private:
  std::string path_;
};

std::string read_text(const std::string& path);

struct Outcome {
  int status = 0;  // As a shell gives it: 128 plus the signal, if one ended the process.
  std::string out, err;
};

// Runs a program, found on PATH, with no shell and an empty standard input.
Outcome run_process(const std::vector<std::string>& arguments);

}  // namespace heddle::testing
