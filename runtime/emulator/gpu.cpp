#include "runtime/emulator/gpu.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

#include "runtime/emulator/machine/scheduler.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/limits.h"
#include "runtime/support/text.h"

namespace heddle::emulator {
namespace {

// Less work than this, in ops, is not worth handing to another thread.
constexpr int64_t kOpsPerTask = 2048;

// The driver takes this much of a multiprocessor's shared memory for each block.
constexpr int64_t kDriverSharedBytes = 1024;

// A cluster's blocks share one group of multiprocessors. An H100's groups have at most this many.
constexpr int kGroupMultiprocessors = 18;

template <class Extent>
Dim3 to_dim3(const Extent& extent) {
  return {static_cast<uint32_t>(extent[0]), static_cast<uint32_t>(extent[1]), static_cast<uint32_t>(extent[2])};
}

[[noreturn]] void refuse(const Function& function, const std::string& reason) {
  fail(CUDA_ERROR_INVALID_VALUE, "kernel {}: {}", quote(function.entry.name), reason);
}

void check_extent(const Function& function, std::string_view what, const Dim3& extent, const Dim3& limit) {
  if (std::ranges::equal(extent, limit, [](uint32_t size, uint32_t most) { return size >= 1 && size <= most; })) return;
  refuse(function,
         fmt::format("the {} must be from (1, 1, 1) to {}, found {}", what, to_string(limit), to_string(extent)));
}

void check_limits(const Function& function, const LaunchRequest& request) {
  const ptx::Entry& entry = function.entry;
  check_extent(function, "grid", request.grid, to_dim3(kMaxGridSize));
  check_extent(function, "block", request.block, to_dim3(kMaxBlockSize));
  const int64_t most = function.max_block_threads();
  if (volume(request.block) > most) {
    refuse(function, fmt::format("a block may have {} threads, found {}", most, volume(request.block)));
  }
  if (entry.required_block && to_dim3(*entry.required_block) != request.block) {
    refuse(function, fmt::format(".reqntid requires the block {}, found {}", to_string(to_dim3(*entry.required_block)),
                                 to_string(request.block)));
  }
  if (request.dynamic_shared_bytes > function.max_dynamic_shared_bytes) {
    refuse(function, fmt::format("it may have {} bytes of dynamic shared memory, found {}; more must be asked for with "
                                 "cuFuncSetAttribute",
                                 function.max_dynamic_shared_bytes, request.dynamic_shared_bytes));
  }
}

Dim3 cluster_size(const Function& function, const LaunchRequest& request) {
  const ptx::Entry& entry = function.entry;
  const Dim3& grid = request.grid;
  if (!entry.cluster && !request.cluster && entry.needs_cluster) {
    refuse(function, "it needs a cluster, and neither its PTX nor the launch gives a size");
  }
  const Dim3 size = entry.cluster ? to_dim3(*entry.cluster) : request.cluster.value_or(Dim3{1, 1, 1});
  if (const Architecture& device = function.module.architecture(); volume(size) > 1 && device.capability < 90) {
    refuse(function, fmt::format("clusters need sm_90, but the device is {}", device.name));
  }
  if (request.cluster.value_or(size) != size) {
    refuse(function, fmt::format("its PTX has the cluster {}, and the launch has {}", to_string(size),
                                 to_string(*request.cluster)));
  }
  const int64_t most = std::min(kMaxClusterBlocks, entry.max_cluster_blocks.value_or(kMaxClusterBlocks));
  if (volume(size) < 1 || volume(size) > most) {
    refuse(function, fmt::format("a cluster may have from 1 to {} blocks, found {}", most, volume(size)));
  }
  if (!std::ranges::equal(grid, size, [](uint32_t blocks, uint32_t each) { return blocks % each == 0; })) {
    refuse(function, fmt::format("the grid {} is not a multiple of the cluster {}", to_string(grid), to_string(size)));
  }
  return size;
}

// The buffer that cuLaunchKernel's `extra` describes.
std::span<const std::byte> packed_parameters(void** extra) {
  const std::byte* data = nullptr;
  size_t size = 0;
  for (; extra != nullptr && reinterpret_cast<uintptr_t>(extra[0]) != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
    const auto key = reinterpret_cast<uintptr_t>(extra[0]);
    if (key == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) data = static_cast<const std::byte*>(extra[1]);
    if (key == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) size = *static_cast<const size_t*>(extra[1]);
  }
  return {data, data == nullptr ? 0 : size};
}

std::vector<std::byte> gather_parameters(const Function& function, const LaunchRequest& request) {
  const Layout& layout = function.kernel.parameters;
  if (request.parameters == nullptr) {
    const std::span<const std::byte> packed = packed_parameters(request.extra);
    if (packed.size() != layout.bytes()) {
      refuse(function, fmt::format("its parameters take {}, found {}", plural(layout.bytes(), "byte"), packed.size()));
    }
    return {packed.begin(), packed.end()};
  }
  std::vector<std::byte> bytes(layout.bytes());
  void** next = request.parameters;
  for (const Region& region : layout.regions()) {
    if (*next == nullptr) {
      refuse(function, fmt::format("it has {}, found {}", plural(layout.regions().size(), "parameter"),
                                   plural(next - request.parameters, "argument")));
    }
    std::memcpy(&bytes[region.position], *next++, region.size);
  }
  return bytes;
}

// Returns what to call when the host has waited for the launch.
std::function<void()> note_writer(const GlobalMemory& memory, std::span<const std::byte> parameters) {
  std::vector<std::shared_ptr<GlobalStorage>> written;
  for (const GlobalMemory::Allocation* buffer : memory.pointed_to(parameters)) {
    if (buffer->permission != Permission::Read) ++written.emplace_back(buffer->storage)->writers_in_flight;
  }
  return [written] {
    for (const auto& storage : written) --storage->writers_in_flight;
  };
}

void print_to_standard_output(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace

// Device memory is filled when it is allocated, so it is all real. The other half is the host's.
Gpu::Gpu(const EmulatorOptions& options)
    : architecture(architecture_named(options.architecture)),
      multiprocessors(options.multiprocessors),
      number(options.number),
      memory(options.memory_bytes > 0 ? options.memory_bytes : host_memory_bytes() / 2, options.number),
      print_(options.print ? options.print : print_to_standard_output),
      pool_(options.threads),
      clusters_(pool_.size()) {
  if (multiprocessors < 1) fail_input("the emulator needs at least 1 multiprocessor, found {}", multiprocessors);
}

void Gpu::release() {
  if (!is_retained()) fail(CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained");
  if (--references_ > 0) return;
  functions_.clear();
  modules.clear();
  streams.clear();
  events.clear();
  graphs.clear();
  executable_graphs.clear();
  memory.free_all();
  grid_barrier_ = 0;
  kernel_fault_.reset();
}

void Gpu::check_healthy() const {
  if (kernel_fault_) throw Fault(*kernel_fault_);
}

Function* Gpu::get_function(Module& module, std::string_view name) {
  Function* function = &module.function(name);
  functions_.emplace(function, function);
  return function;
}

Function& Gpu::function(const void* handle) const {
  const auto found = functions_.find(handle);
  if (found == functions_.end()) fail(CUDA_ERROR_INVALID_HANDLE, "the function is not a loaded one of this context");
  return *found->second;
}

void Gpu::unload(const void* module) {
  std::erase_if(functions_, [&](const auto& each) { return &each.second->module == module; });
  modules.remove(module);
}

Work Gpu::launch(const Function& function, const LaunchRequest& request) {
  check_limits(function, request);
  if (request.is_cooperative) check_fits_at_once(function, request);
  return {"the kernel " + quote(function.entry.name),
          [this, handle = &function, request, parameters = gather_parameters(function, request)] {
            run(this->function(handle), request, parameters);
            return Effects{reach_of(memory, parameters), note_writer(memory, parameters)};
          },
          true, request.starts_early};
}

// A GPU may hold fewer, for want of registers, which PTX doesn't count.
void Gpu::check_fits_at_once(const Function& function, const LaunchRequest& request) const {
  const int64_t shared = static_cast<int64_t>(function.kernel.static_shared_bytes) + request.dynamic_shared_bytes;
  const int64_t each = std::min({int64_t{kMaxMultiprocessorBlocks},
                                 kMaxMultiprocessorThreads / round_up(volume(request.block), kWarpSize),
                                 (architecture.max_shared_bytes + kDriverSharedBytes) / (shared + kDriverSharedBytes)});
  if (volume(request.grid) <= each * multiprocessors) return;
  fail(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
       "kernel {}: a cooperative launch needs room for all its blocks at once, and {} hold {} of them, found {}",
       quote(function.entry.name), plural(multiprocessors, "multiprocessor"), each * multiprocessors,
       volume(request.grid));
}

// Cooperative groups expect a word with its size, and then a counter.
uint64_t Gpu::clear_grid_barrier() {
  const std::array<uint32_t, 2> words{8, 0};
  if (grid_barrier_ == 0) grid_barrier_ = memory.allocate(sizeof(words), "grid barrier");
  std::memcpy(memory.write(grid_barrier_, sizeof(words)), words.data(), sizeof(words));
  return grid_barrier_;
}

// Each multiprocessor is taken to hold one block.
int Gpu::max_active_clusters(const Function& function, const LaunchRequest& request) const {
  check_limits(function, request);
  const auto blocks = static_cast<int>(volume(cluster_size(function, request)));
  return multiprocessors / kGroupMultiprocessors * (kGroupMultiprocessors / blocks) +
         multiprocessors % kGroupMultiprocessors / blocks;
}

void Gpu::run(const Function& function, const LaunchRequest& request, std::vector<std::byte> parameters) {
  const Dim3 cluster = cluster_size(function, request);
  Layout shared = function.kernel.shared;
  if (function.kernel.has_dynamic_shared) shared.resize_last(request.dynamic_shared_bytes);
  std::atomic<bool> has_waited = false;
  const int64_t claimants = volume(request.grid) * (request.is_cooperative ? GlobalRaces::kMaxPhases : 1);
  try {
    run_clusters({.kernel = function.kernel,
                  .name = function.entry.name,
                  .syntax = function.module.syntax(),
                  .size = request.grid,
                  .cluster_size = cluster,
                  .block_size = request.block,
                  .shared = shared,
                  .dynamic_shared_bytes = request.dynamic_shared_bytes,
                  .parameters = parameters.data(),
                  .constants = function.module.constants(),
                  .constant_data = function.module.constant_data(),
                  .global = memory,
                  .first_claimant = memory.begin_launch(parameters, claimants),
                  .multiprocessors = multiprocessors,
                  .starts_early = request.starts_early,
                  .has_waited = has_waited,
                  .barrier = request.is_cooperative ? clear_grid_barrier() : 0,
                  .start_time = time_,
                  .end_time = time_,
                  .print = print_});
    // The next kernel waits only for this one, so it could overtake the one before.
    if (request.starts_early && !has_waited) {
      fail(CUDA_ERROR_LAUNCH_FAILED,
           "kernel {} starts early, and ends with no thread having executed griddepcontrol.wait",
           quote(function.entry.name));
    }
  } catch (const Fault& fault) {
    kernel_fault_ = fault;
    throw;
  }
}

// Blocks that interact run in order on one thread, which makes their atomics atomic and their sums repeatable.
// Those of a cooperative launch take turns on it.
void Gpu::run_clusters(const Grid& grid) {
  const int64_t count = volume(grid.clusters());
  if (grid.barrier != 0) {
    std::vector<Cluster> all(count);
    run_together(all, grid, 0);
    for (const Cluster& cluster : all) clusters_[0].counts += cluster.counts;
    return;
  }
  const int64_t block_ops = std::ssize(grid.kernel.ops) * ceil_div(volume(grid.block_size), kWarpSize);
  const int64_t grain = grid.kernel.blocks_interact ? count : ceil_div(kOpsPerTask, block_ops);
  pool_.run(count, grain, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t index = begin; index < end; ++index) run_together({&clusters_[thread], 1}, grid, index);
  });
}

MemoryCounts Gpu::take_counts() {
  MemoryCounts total;
  for (Cluster& cluster : clusters_) total += std::exchange(cluster.counts, {});
  return total;
}

}  // namespace heddle::emulator
