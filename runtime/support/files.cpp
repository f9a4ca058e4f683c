#include "runtime/support/files.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <mutex>

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Pieces = std::span<const std::string_view>;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }

 private:
  int number_;
};

struct Unmap {
  size_t size;
  void operator()(void* start) const { munmap(start, size); }
};

// After a failed read or write: whether to try again. It waits if the parent process left the descriptor non-blocking.
bool should_retry(int descriptor, short event) {
  pollfd request{.fd = descriptor, .events = event};
  return errno == EINTR || (errno == EAGAIN && (poll(&request, 1, -1) >= 0 || errno == EINTR));
}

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
  // Files under /proc and /sys have no true size, and can't be mapped.
  const auto size = static_cast<size_t>(status.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) return read_stream(file.get(), path);
  return {std::shared_ptr<void>(address, Unmap{size}), {static_cast<const std::byte*>(address), size}};
}

[[noreturn]] void fail_write(const std::string& path) {
  const char* reason = std::strerror(errno);
  fail_run("cannot write {}: {}", path == "-" ? "standard output" : quote(path), reason);
}

void write_all(int descriptor, Pieces pieces, const std::string& path) {
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      if (const ssize_t size = write(descriptor, piece.data(), piece.size()); size >= 0) {
        piece.remove_prefix(size);
      } else if (!should_retry(descriptor, POLLOUT)) {
        fail_write(path);
      }
    }
  }
}

// With its slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

// The name to replace when writing to a path, or "" if it must be written in place: it is a device, a pipe, or a file
// that is already open, as /dev/stdout may be.
std::string name_to_replace(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::string name = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    struct stat status{};
    if (lstat(name.c_str(), &status) != 0 || S_ISREG(status.st_mode)) return name;
    struct statfs system{};
    if (statfs(folder_of(name).c_str(), &system) != 0 || system.f_type == PROC_SUPER_MAGIC) break;
    std::array<char, PATH_MAX> target;
    const ssize_t size = readlink(name.c_str(), target.data(), target.size());
    if (size <= 0) break;
    name = (target[0] == '/' ? "" : folder_of(name)) + std::string(target.data(), size);
  }
  return "";
}

// A hidden name beside a file. Signals wait until it is renamed or removed, so that they leave no litter.
class TemporaryName {
 public:
  explicit TemporaryName(const std::string& beside) {
    static std::atomic<uint64_t> count = 0;
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    name_ = fmt::format("{}.heddle-{}-{}-{}.tmp", folder_of(beside), getpid(), count++, now.tv_nsec);
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &mask_);
  }
  ~TemporaryName() {
    unlink(name_.c_str());
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;

  const char* get() const { return name_.c_str(); }

 private:
  std::string name_;
  sigset_t mask_{};
};

void fill_replacement(int descriptor, const std::string& name, Pieces pieces, const std::string& path) {
  if (struct stat old{}; stat(name.c_str(), &old) == 0) fchmod(descriptor, old.st_mode & ACCESSPERMS);
  write_all(descriptor, pieces, path);
  // A network file system reports a full disk on closing.
  if (close(dup(descriptor)) != 0) fail_write(path);
}

// The new file has no name until it is whole, so not even SIGKILL leaves part of it. False if the system can't do that.
bool replace_with_unnamed(const std::string& name, Pieces pieces, const std::string& path) {
  const Descriptor file(open(folder_of(name).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE));
  if (file.get() < 0) return false;
  fill_replacement(file.get(), name, pieces, path);
  const std::string self = fmt::format("/proc/self/fd/{}", file.get());
  const auto link_as = [&](const char* to) { return !linkat(AT_FDCWD, self.c_str(), AT_FDCWD, to, AT_SYMLINK_FOLLOW); };
  if (link_as(name.c_str())) return true;
  const TemporaryName temporary(name);
  if (!link_as(temporary.get())) return false;
  if (rename(temporary.get(), name.c_str()) != 0) fail_write(path);
  return true;
}

void replace_with_named(const std::string& name, Pieces pieces, const std::string& path) {
  const TemporaryName temporary(name);
  const Descriptor file(open(temporary.get(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DEFFILEMODE));
  if (file.get() < 0) fail_write(path);
  fill_replacement(file.get(), name, pieces, path);
  if (rename(temporary.get(), name.c_str()) != 0) fail_write(path);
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

void release_pages(const Bytes& bytes) {
  if (bytes.span.empty() || !std::get_deleter<Unmap>(bytes.owner)) return;
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.span.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.span.data() - lead), lead + bytes.span.size(), MADV_DONTNEED);
}

void write_file(const std::string& path, Pieces pieces) {
  if (path == "-") return write_all(STDOUT_FILENO, pieces, path);
  if (const std::string name = name_to_replace(path); !name.empty()) {
    if (!replace_with_unnamed(name, pieces, path)) replace_with_named(name, pieces, path);
    return;
  }
  // Appending keeps what a shell has already sent to a file behind /dev/stdout.
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (file.get() < 0) fail_write(path);
  write_all(file.get(), pieces, path);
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
