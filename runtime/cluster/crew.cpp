#include "runtime/cluster/crew.h"

#include <system_error>

#include "runtime/support/error.h"

namespace heddle {

Crew::Crew(size_t size) {
  try {
    while (threads_.size() < size) threads_.emplace_back(&Crew::work, this, threads_.size());
  } catch (const std::system_error& error) {
    dismiss();
    fail_run("cannot start a thread for each of {} devices: {}", size, error.what());
  }
}

Crew::~Crew() { dismiss(); }

void Crew::dismiss() {
  {
    const std::scoped_lock lock(mutex_);
    job_ = nullptr;
    ++round_;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Crew::run(const std::function<void(size_t)>& job) {
  std::unique_lock lock(mutex_);
  job_ = &job;
  busy_ = threads_.size();
  ++round_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return busy_ == 0; });
}

void Crew::work(size_t member) {
  std::unique_lock lock(mutex_);
  for (int64_t round = 1;; ++round) {
    changed_.wait(lock, [&] { return round_ == round; });
    if (job_ == nullptr) return;
    lock.unlock();
    (*job_)(member);
    lock.lock();
    if (--busy_ == 0) changed_.notify_all();
  }
}

}  // namespace heddle
