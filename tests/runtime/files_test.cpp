#include "runtime/support/files.h"

#include <array>
#include <csignal>
#include <functional>
#include <thread>

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/support/error.h"
#include "runtime/support/mappings.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

using Names = std::vector<std::string>;

// Returns the wait status of a child that does the work and exits with 0, or with 3 after a RunError.
int in_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
    } catch (const RunError&) {
      _exit(3);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

// The system sends SIGXFSZ in the middle of a write that passes the limit, and then fails the write.
void write_past_limit(const std::string& path, sighandler_t handler) {
  const rlimit limit{4096, 4096};
  setrlimit(RLIMIT_FSIZE, &limit);
  signal(SIGTERM, SIG_DFL);  // doctest would report it as a crash.
  signal(SIGXFSZ, handler);
  write_file(path, std::string(10000, 'x'));
}

TEST_CASE("files: what is written reads back") {
  const TemporaryFolder folder;
  write_file(folder / "naïve name", std::array<std::string_view, 3>{"ab", "", std::string_view("\0c", 2)});
  write_file(folder / "empty", "");
  CHECK(read_text(folder / "naïve name") == std::string("ab\0c", 4));
  CHECK(read_text(folder / "empty").empty());
  CHECK(folder.names() == Names{"empty", "naïve name"});
}

TEST_CASE("files: released pages leave the process, and read the same") {
  const auto resident_bytes = [] {
    const std::string sizes = read_text("/proc/self/statm");
    return std::stoll(sizes.substr(sizes.find(' '))) * sysconf(_SC_PAGESIZE);
  };
  const TemporaryFolder folder;
  const std::string text(16 << 20, 'x');
  const Bytes mapped = read_file(folder.write("file", text)), copied = Bytes::from_string(text);
  CHECK((mapped.text() == text));
  const int64_t before = resident_bytes();
  for (const Bytes& bytes : {mapped, copied}) release_pages(bytes.slice(1, text.size() - 1));
  CHECK(before - resident_bytes() > 12 << 20);
  // Reading a piece maps its neighbours too, which were released before it.
  for (size_t at = 0; at < text.size(); at += 50'000) {
    CHECK(mapped.text()[at] == 'x');
    release_pages(mapped.slice(at, 1));
  }
  CHECK(before - resident_bytes() > 12 << 20);
  CHECK((mapped.text() == text && copied.text() == text));
}

TEST_CASE("files: replacing keeps the mode, and leaves readers the old bytes") {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "old");
  chmod(path.c_str(), 0750);
  const Bytes old = read_file(path);
  write_file(path, "newer");
  struct stat status{};
  stat(path.c_str(), &status);
  CHECK((status.st_mode & 0777) == 0750);
  CHECK(old.text() == "old");
  CHECK(read_text(path) == "newer");
  CHECK(folder.names() == Names{"file"});
}

TEST_CASE("files: a symbolic link stays, and its target is written") {
  const TemporaryFolder folder;
  folder.write("real/file", "old");
  REQUIRE(symlink("real/file", (folder / "link").c_str()) == 0);
  REQUIRE(symlink((folder / "link").c_str(), (folder / "chain").c_str()) == 0);
  REQUIRE(symlink("real/absent", (folder / "dangling").c_str()) == 0);
  write_file(folder / "chain", "new");
  write_file(folder / "dangling", "made");
  CHECK(read_text(folder / "real/file") == "new");
  CHECK(read_text(folder / "real/absent") == "made");
}

TEST_CASE("files: a pipe is written in place and read whole") {
  const TemporaryFolder folder;
  const std::string path = folder / "pipe", text(300000, 'p');
  REQUIRE(mkfifo(path.c_str(), 0600) == 0);
  const std::jthread writer([&] { write_file(path, text); });
  CHECK(read_text(path) == text);
}

TEST_CASE("files: a file that is already open is added to, not replaced") {
  const TemporaryFolder folder;
  const std::string path = folder.write("log", "first ");
  const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND);
  write_file(fmt::format("/dev/fd/{}", descriptor), "second");
  close(descriptor);
  CHECK(read_text(path) == "first second");
}

TEST_CASE("files: an interrupted write leaves the old file and no litter") {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "old");
  SUBCASE("no room") {
    CHECK(WEXITSTATUS(in_child([&] { write_past_limit(path, SIG_IGN); })) == 3);
  }
  SUBCASE("SIGTERM") {
    CHECK(WTERMSIG(in_child([&] { write_past_limit(path, [](int) { raise(SIGTERM); }); })) == SIGTERM);
  }
  SUBCASE("SIGKILL") {
    CHECK(WTERMSIG(in_child([&] { write_past_limit(path, [](int) { raise(SIGKILL); }); })) == SIGKILL);
  }
  CHECK(read_text(path) == "old");
  CHECK(folder.names() == Names{"file"});
}

TEST_CASE("files: failures name the file and the cause") {
  const TemporaryFolder folder;
  const auto about = [](const char* start, const std::string& path, const char* cause) {
    return doctest::String(fmt::format("{} '{}': {}", start, path, cause).c_str());
  };
  const std::string absent = folder / "no/file", loop = folder / "loop", plain = folder.write("plain", "");
  REQUIRE(symlink("loop", loop.c_str()) == 0);
  CHECK_THROWS_WITH_AS(read_file(absent), about("cannot read", absent, "No such file or directory"), InputError);
  CHECK_THROWS_WITH_AS(read_file(folder.path()), about("cannot read", folder.path(), "Is a directory"), InputError);
  CHECK_THROWS_WITH_AS(read_file("/dev/zero"), "cannot read '/dev/zero': it is a device, which may never end",
                       InputError);
  CHECK_THROWS_WITH_AS(read_file(std::string("a\0b", 3)), "the path 'a\\x00b' holds a null character", InputError);
  CHECK_THROWS_WITH_AS(write_file(absent, "x"), about("cannot write", absent, "No such file or directory"), RunError);
  CHECK_THROWS_WITH_AS(write_file(folder.path(), "x"), about("cannot write", folder.path(), "Is a directory"),
                       RunError);
  CHECK_THROWS_WITH_AS(write_file(loop, "x"), about("cannot write", loop, "Too many levels of symbolic links"),
                       RunError);
  CHECK_THROWS_WITH_AS(write_file("/dev/full", "x"), "cannot write '/dev/full': No space left on device", RunError);
  CHECK_THROWS_WITH_AS(make_directories(plain), about("cannot make the folder", plain, "Not a directory"), RunError);
}

TEST_CASE("files: a Git LFS pointer is called that") {
  const TemporaryFolder folder;
  const std::string path =
      folder.write("w.npy", "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 12345\n");
  CHECK_THROWS_WITH_AS(read_file(path), "this is a Git LFS pointer, not the file itself; fetch it with 'git lfs pull'",
                       InputError);
}

TEST_CASE("files: a log holds the files read in its lifetime") {
  const TemporaryFolder folder;
  const std::string a = folder.write("a", "1"), b = folder.write("b", "2"), c = folder.write("c", "3");
  read_file(c);
  const ReadLog outer;
  read_file(b);
  {
    const ReadLog inner;
    std::jthread([&] { read_file(a); }).join();
    CHECK(inner.paths() == Names{a});
  }
  read_file(b);
  read_file("/dev/null");
  CHECK(outer.paths() == Names{a, b});
}

}  // namespace
}  // namespace heddle::testing
