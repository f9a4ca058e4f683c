#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace heddle {

// A thread for each of some jobs that wait for one another, and so can't share a pool.
class Crew {
 public:
  explicit Crew(size_t size);
  ~Crew();

  // Calls job(0) to job(size - 1) at once, and returns when all have. The job doesn't throw.
  void run(const std::function<void(size_t)>& job);

 private:
  void work(size_t member);
  void dismiss();

  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void(size_t)>* job_ = nullptr;  // Null in the last round.
  int64_t round_ = 0;
  size_t busy_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace heddle
