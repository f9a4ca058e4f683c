#include "runtime/support/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/support/descriptor.h"
#include "runtime/support/error.h"
#include "runtime/support/mappings.h"
#include "runtime/support/staged_files.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

struct Reads {
  std::mutex mutex;
  int logs = 0;
  std::vector<std::string> paths;
} reads;

[[noreturn]] void fail_read(const std::string& path) {
  const char* reason = std::strerror(errno);
  fail_input("cannot read {}: {}", path == "-" ? "standard input" : quote(path), reason);
}

Bytes read_stream(int descriptor, const std::string& path) {
  std::string text;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t size = read(descriptor, buffer.data(), buffer.size())) {
    if (size > 0) {
      text.append(buffer.data(), size);
    } else if (!should_retry(descriptor, POLLIN)) {
      fail_read(path);
    }
  }
  return Bytes::from_string(std::move(text));
}

Bytes read_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail_input("the path {} holds a null character", quote(path));
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_read(path);
  if (S_ISCHR(status.st_mode) && !isatty(file.get()) && path != "/dev/null") {
    fail_input("cannot read {}: it is a device, which may never end", quote(path));
  }
  if (!S_ISREG(status.st_mode)) return read_stream(file.get(), path);

  if (const std::lock_guard lock(reads.mutex); reads.logs > 0) reads.paths.push_back(path);
  std::optional<Bytes> mapped = map_file(file.get(), path);
  return mapped ? std::move(*mapped) : read_stream(file.get(), path);
}

}  // namespace

Bytes Bytes::from_string(std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return {owner, std::as_bytes(std::span(*owner))};
}

Bytes read_file(const std::string& path) {
  constexpr size_t kLongestPointer = 1024;
  Bytes bytes = path == "-" ? read_stream(STDIN_FILENO, path) : read_path(path);
  if (bytes.span.size() < kLongestPointer && bytes.text().starts_with("version https://git-lfs.github.com/spec/")) {
    fail_input(in_file(path), "this is a Git LFS pointer, not the file itself; fetch it with 'git lfs pull'");
  }
  return bytes;
}

void write_file(const std::string& path, std::span<const std::string_view> pieces) {
  StagedFiles files;
  files.add(path, pieces);
  files.commit();
}

void make_directories(const std::string& path) {
  size_t end = 0;
  do {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (mkdir(folder.c_str(), ACCESSPERMS) == 0) continue;
    const int cause = errno == EEXIST ? ENOTDIR : errno;
    if (struct stat status{}; stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
      fail_run("cannot make the folder {}: {}", quote(path), std::strerror(cause));
    }
  } while (end != std::string::npos);
}

ReadLog::ReadLog() {
  const std::lock_guard lock(reads.mutex);
  ++reads.logs;
  first_ = reads.paths.size();
}

ReadLog::~ReadLog() {
  const std::lock_guard lock(reads.mutex);
  if (--reads.logs == 0) reads.paths.clear();
}

std::vector<std::string> ReadLog::paths() const {
  const std::lock_guard lock(reads.mutex);
  std::vector<std::string> paths(reads.paths.begin() + first_, reads.paths.end());
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  return paths;
}

}  // namespace heddle
