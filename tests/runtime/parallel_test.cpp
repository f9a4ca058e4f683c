#include "runtime/support/parallel.h"

#include <algorithm>
#include <atomic>
#include <latch>
#include <thread>

#include <doctest/doctest.h>

#include "runtime/support/error.h"
#include "runtime/support/limits.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

TEST_CASE("parallel: every iteration runs once, loop after loop") {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    REQUIRE(pool.size() == threads);
    std::vector<std::atomic<int>> inside(threads);
    std::atomic<int> faults = 0;
    for (int round = 0; round < 2000; ++round) {
      const int64_t count = round % 67, grain = 1 + round % 5;
      std::vector<int> visits(count);
      pool.run(count, grain, [&](int64_t begin, int64_t end, int thread) {
        if (inside.at(thread)++ != 0 || end - begin > grain || end <= begin) ++faults;
        for (int64_t i = begin; i < end; ++i) ++visits[i];
        --inside[thread];
      });
      if (std::ranges::count(visits, 1) != count) ++faults;
    }
    CHECK(faults == 0);
  }
}

TEST_CASE("parallel: sleeping workers wake, and all work at once") {
  ThreadPool pool(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_started(3);
  std::vector<int> calls(3);
  pool.run(3, 1, [&](int64_t, int64_t, int thread) {
    all_started.arrive_and_wait();
    ++calls[thread];
  });
  CHECK(calls == std::vector{1, 1, 1});
}

TEST_CASE("parallel: one call's worth runs on the calling thread") {
  ThreadPool pool(4);
  std::thread::id runner;
  pool.run(8, 8, [&](int64_t, int64_t, int) { runner = std::this_thread::get_id(); });
  CHECK(runner == std::this_thread::get_id());
}

TEST_CASE("parallel: the lowest iteration's exception wins, and the pool works on") {
  ThreadPool pool(4);
  const auto body = [](int64_t index, int64_t, int) {
    if (index == 7) std::this_thread::yield();
    if (index % 10 == 7) fail_run("iteration {}", index);
  };
  for (int round = 0; round < 50; ++round) CHECK_THROWS_WITH_AS(pool.run(100, 1, body), "iteration 7", RunError);
  std::atomic<int> count = 0;
  pool.run(100, 1, [&](int64_t, int64_t, int) { ++count; });
  CHECK(count == 100);
}

TEST_CASE("parallel: loops nest") {
  std::atomic<int64_t> sum = 0;
  parallel_for(4, 3, [&](int64_t i) { parallel_for(10, 0, [&](int64_t j) { sum += 10 * i + j; }); });
  CHECK(sum == 39 * 40 / 2);
}

TEST_CASE("limits: the tightest cgroup on the way up counts") {
  const TemporaryFolder root;
  SUBCASE("version 2") {
    root.write("proc/self/cgroup", "0::/outer/inner\n");
    root.write("sys/fs/cgroup/outer/cpu.max", "250000 100000\n");
    root.write("sys/fs/cgroup/outer/memory.max", "max\n");
    root.write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    root.write("sys/fs/cgroup/outer/inner/memory.max", "4096\n");
    root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  }
  SUBCASE("version 1, in a container that sees its own group as the top") {
    root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n3:memory:/\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  }
  const CgroupLimits limits = read_cgroup_limits(root.path());
  CHECK(limits.cpus == 3);
  CHECK(limits.memory_bytes == 4096);
}

TEST_CASE("limits: a quota of -1 is none") {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "4:cpu:/\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  CHECK(!read_cgroup_limits(root.path()).cpus);
}

}  // namespace
}  // namespace heddle::testing
