// Reading and writing files. A failed read is an InputError, a failed write a RunError; both name the file.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace heddle {

// Read-only bytes, with whatever keeps them alive.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> span;

  static Bytes from_string(std::string text);
  std::string_view text() const { return {reinterpret_cast<const char*>(span.data()), span.size()}; }
  Bytes slice(size_t offset, size_t size) const { return {owner, span.subspan(offset, size)}; }
};

// Maps a regular file, so that only the pages in use are read. Reads a pipe, or standard input for "-", whole.
// A Git LFS pointer is refused by that name.
Bytes read_file(const std::string& path);

// Writes beside the path and renames, so the old file stays whole on any failure. "-" is standard output. A symbolic
// link is followed, and a device or a pipe is written in place.
void write_file(const std::string& path, std::span<const std::string_view> pieces);
inline void write_file(const std::string& path, std::string_view text) { write_file(path, {&text, 1}); }

// Makes a folder and its missing parents.
void make_directories(const std::string& path);

// Collects the paths that read_file opens, on any thread, for as long as it lives.
class ReadLog {
 public:
  ReadLog();
  ~ReadLog();
  ReadLog(const ReadLog&) = delete;
  ReadLog& operator=(const ReadLog&) = delete;

  // Regular files only, spelled as they were given, sorted, each once.
  std::vector<std::string> paths() const;

 private:
  size_t first_;
};

}  // namespace heddle
