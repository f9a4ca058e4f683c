#include "runtime/support/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <immintrin.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/support/limits.h"

namespace heddle {
namespace {

constexpr size_t kCacheLine = 64;

// A number that threads can wait on. Changing it makes a system call only if one of them has gone to sleep.
class alignas(kCacheLine) Counter {
 public:
  int load() const { return value_; }

  void add(int amount) {
    value_ += amount;
    if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  // Returns the new value.
  int wait_while(int old) {
    // Longer than the gap between two kernels, and too short for an idle pool to matter to other processes.
    constexpr std::chrono::microseconds kSpin(200);
    constexpr int kPausesPerYield = 128;
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    do {
      for (int i = 0; i < kPausesPerYield; ++i) {
        if (const int value = value_; value != old) return value;
        _mm_pause();
      }
      // With more threads than cores, the thread that we wait for may need this one's.
      sched_yield();
    } while (std::chrono::steady_clock::now() < deadline);

    ++sleepers_;
    while (value_ == old) syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, old, nullptr);
    --sleepers_;
    return value_;
  }

 private:
  std::atomic<int> value_ = 0, sleepers_ = 0;
};

struct alignas(kCacheLine) Share {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

// Workers inherit this mask. Signals from outside then go to the caller's threads, which can hold them off.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&blocked, signal);
    pthread_sigmask(SIG_BLOCK, &blocked, &mask_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &mask_, nullptr); }

 private:
  sigset_t mask_{};
};

}  // namespace

// A worker counts itself in `active` before it looks at `phase`, and the caller closes `phase` before it looks at
// `active`. So the caller never waits for a worker that slept through a loop, and no worker sees a loop that has ended.
struct ThreadPool::State {
  Counter phase;  // Odd while a loop is open.
  Counter active;
  std::atomic<bool> stopping = false;
  std::vector<std::thread> workers;

  const Body* body = nullptr;
  int64_t grain = 1;
  std::vector<Share> shares;

  std::mutex failure_mutex;
  std::atomic<int64_t> failed_at = INT64_MAX;
  std::exception_ptr failure;

  void call(int64_t begin, int64_t end, int thread) {
    // Lower iterations still run after a failure, since one of them may fail too.
    if (begin > failed_at) return;
    try {
      (*body)(begin, end, thread);
    } catch (...) {
      const std::lock_guard lock(failure_mutex);
      if (begin > failed_at) return;
      failed_at = begin;
      failure = std::current_exception();
    }
  }

  void work(int thread) {
    for (size_t i = 0; i < shares.size(); ++i) {
      Share& share = shares[(thread + i) % shares.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t begin = share.next.fetch_add(grain);
        if (begin < share.end) call(begin, std::min(begin + grain, share.end), thread);
      }
    }
  }

  void serve(int thread) {
    for (int seen = phase.wait_while(0); !stopping; seen = phase.wait_while(seen)) {
      if (seen % 2 == 0) continue;
      active.add(1);
      if (phase.load() == seen) work(thread);
      active.add(-1);
    }
  }
};

int default_thread_count() {
  static const int count = [] {
    cpu_set_t mask;
    const int64_t cores =
        sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
    return static_cast<int>(std::max<int64_t>(1, std::min(cores, read_cgroup_limits().cpus.value_or(cores))));
  }();
  return count;
}

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  if (threads <= 0) threads = default_thread_count();
  const SignalsBlocked blocked;
  try {
    for (int thread = 1; thread < threads; ++thread) state_->workers.emplace_back(&State::serve, state_.get(), thread);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads give the same results.
  }
  state_->shares = std::vector<Share>(size());
}

ThreadPool::~ThreadPool() {
  state_->stopping = true;
  state_->phase.add(2);
  for (std::thread& worker : state_->workers) worker.join();
}

int ThreadPool::size() const { return static_cast<int>(state_->workers.size()) + 1; }

void ThreadPool::run(int64_t count, int64_t grain, const Body& body) {
  const int threads = size();
  if (count <= grain || threads == 1) {
    for (int64_t begin = 0; begin < count; begin += grain) body(begin, std::min(begin + grain, count), 0);
    return;
  }
  State& state = *state_;
  state.body = &body;
  state.grain = grain;
  int64_t start = 0;
  for (int thread = 0; thread < threads; ++thread) {
    state.shares[thread].next.store(start, std::memory_order_relaxed);
    start += count / threads + (thread < count % threads ? 1 : 0);
    state.shares[thread].end = start;
  }

  state.phase.add(1);
  state.work(0);
  state.phase.add(1);
  for (int active = state.active.load(); active != 0;) active = state.active.wait_while(active);

  if (state.failure) {
    state.failed_at = INT64_MAX;
    std::rethrow_exception(std::exchange(state.failure, nullptr));
  }
}

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& body) {
  if (count <= 0) return;
  ThreadPool pool(static_cast<int>(std::min<int64_t>(count, threads > 0 ? threads : default_thread_count())));
  pool.run(count, 1, [&](int64_t index, int64_t, int) { body(index); });
}

}  // namespace heddle
