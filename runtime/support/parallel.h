// Loops over several threads. Results never depend on the number of threads, and neither does the error: if several
// iterations throw, the caller gets the exception of the lowest.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace heddle {

// As many threads as the affinity mask and the cgroup's CPU quota allow.
int default_thread_count();

// Threads that stay ready between loops: they spin briefly, so that the next loop starts in about a microsecond, and
// then sleep. One loop runs at a time.
class ThreadPool {
 public:
  // Runs [begin, end) in order. `thread` is below size(), and no two calls with the same one overlap.
  using Body = std::function<void(int64_t begin, int64_t end, int thread)>;

  // The count includes the calling thread, which is thread 0. Zero means default_thread_count().
  explicit ThreadPool(int threads = 0);
  ~ThreadPool();

  int size() const;
  // Covers [0, count) with calls of at most `grain` iterations. Each thread starts on its own contiguous share, the
  // same one in every loop so that it finds its data in its cache, and then helps with the others'. A loop that fits in
  // one call runs on the calling thread.
  void run(int64_t count, int64_t grain, const Body& body);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Calls body(0) to body(count - 1) on threads of its own, so calls may nest. Zero threads means the default.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& body);

}  // namespace heddle
