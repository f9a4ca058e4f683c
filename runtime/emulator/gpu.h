// One emulated device with its primary context. Failures are thrown as a Fault.
#pragma once

#include <atomic>
#include <functional>
#include <map>

#include "runtime/emulator/decode/module.h"
#include "runtime/emulator/emulator.h"
#include "runtime/emulator/machine/cluster.h"
#include "runtime/emulator/machine/fault.h"
#include "runtime/emulator/streams.h"
#include "runtime/support/parallel.h"

namespace heddle::emulator {

struct LaunchRequest {
  Dim3 grid, block;
  uint32_t dynamic_shared_bytes;
  void** parameters;
  void** extra;
  bool starts_early = false;
  std::optional<Dim3> cluster;
  bool is_cooperative = false;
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

  // Checks the request, and copies its parameters.
  Work launch(const Function& function, const LaunchRequest& request);
  // How many of the request's clusters the device has room for at once.
  int max_active_clusters(const Function& function, const LaunchRequest& request) const;
  MemoryCounts take_counts();

  const Architecture& architecture;
  const int multiprocessors, number;
  GlobalMemory memory;
  Handles<Module> modules;
  Streams streams;
  Handles<Event> events;
  Handles<WorkGraph> graphs, executable_graphs;

 private:
  void run(const Function& function, const LaunchRequest& request, std::vector<std::byte> parameters);
  void run_clusters(const Grid& grid);
  void check_fits_at_once(const Function& function, const LaunchRequest& request) const;
  uint64_t clear_grid_barrier();

  int references_ = 0;
  std::optional<Fault> kernel_fault_;
  std::map<const void*, Function*> functions_;
  std::function<void(std::string_view)> print_;
  uint64_t grid_barrier_ = 0;  // Allocated by the first cooperative launch.
  std::atomic<uint64_t> time_ = 0;
  ThreadPool pool_;
  std::vector<Cluster> clusters_;  // One for each thread of the pool.
};

}  // namespace heddle::emulator
