// One emulated device with its primary context. Failures are thrown as a Fault.
#pragma once

#include <chrono>
#include <map>

#include "runtime/emulator/emulator.h"
#include "runtime/emulator/fault.h"
#include "runtime/emulator/machine/cluster.h"
#include "runtime/emulator/module.h"
#include "runtime/support/parallel.h"

namespace heddle::emulator {

// Objects that callers hold by address, so that a stale handle is an error rather than a crash.
template <class T>
class Handles {
 public:
  T* add(std::unique_ptr<T> object) {
    T* address = object.get();
    objects_.emplace(address, std::move(object));
    return address;
  }
  T& at(const void* handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) fail(CUDA_ERROR_INVALID_HANDLE, "the handle is not a live one of this context");
    return *found->second;
  }
  void remove(const void* handle) { objects_.erase(&at(handle)); }
  void clear() { objects_.clear(); }

 private:
  std::map<const void*, std::unique_ptr<T>> objects_;
};

struct Stream {};

struct Event {
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> recorded;
};

struct LaunchRequest {
  Dim3 grid, block;
  uint32_t dynamic_shared_bytes;
  void** parameters;
  void** extra;
};

class Gpu {
 public:
  explicit Gpu(const EmulatorOptions& options);

  void retain() { ++references_; }
  // The last release destroys everything in the context.
  void release();
  bool is_retained() const { return references_ > 0; }
  // Throws again the fault of an earlier kernel.
  void check_healthy() const;

  Function* get_function(Module& module, std::string_view name);
  Function& function(const void* handle) const;
  void unload(const void* module);

  void launch(const Function& function, const LaunchRequest& request);
  MemoryCounts take_counts();

  const Architecture& architecture;
  const int multiprocessors;
  GlobalMemory memory;
  Handles<Module> modules;
  Handles<Stream> streams;
  Handles<Event> events;

 private:
  void run_clusters(const Grid& grid);

  int references_ = 0;
  std::optional<Fault> kernel_fault_;
  std::map<const void*, Function*> functions_;
  ThreadPool pool_;
  std::vector<Cluster> clusters_;  // One for each thread of the pool.
};

}  // namespace heddle::emulator
