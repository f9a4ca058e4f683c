// What a session needs from a device: memory, kernels, and one queue of work that runs in order.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/emulator/machine/counts.h"
#include "runtime/support/error.h"
#include "runtime/tensor/strided.h"

namespace heddle {

using DeviceAddress = uint64_t;

// Device memory. It may outlive its back end.
struct DeviceBuffer {
  std::shared_ptr<const void> owner;
  DeviceAddress address = 0;
};

// A launch's live size, and its arguments with their addresses filled in.
struct Parameters {
  LaunchSize size;
  std::vector<uint64_t> words;  // One argument after another, each padded to whole words.
  std::vector<void*> starts;    // Where each begins.
};

// How a device reaches the others. Each step starts all of its part's transfers, in order.
class Link {
 public:
  virtual ~Link() = default;
  virtual void start(const Transfer& transfer, DeviceAddress from, DeviceAddress to) = 0;
  virtual void await(int32_t transfer) = 0;
};

struct CudaQueue;
struct Driver;
class Emulator;

// Failures are RunErrors. Queued work may report its failure from any later call.
class Backend {
 public:
  virtual ~Backend() = default;

  // Refuses a program that is for another device.
  virtual void load_kernels(const Program& program) = 0;
  // Called before a launch is first queued, to check it and set aside what it needs at its capacity.
  virtual void admit(const Launch& launch) = 0;
  // Writes the TensorMap::kBytes by which a kernel knows the buffer at this address.
  virtual void encode(const TensorMap& /*map*/, DeviceAddress /*buffer*/, std::byte* /*to*/) {
    fail_run("this device has no tensor maps");
  }

  virtual int64_t available_bytes() = 0;
  // Aligned to kBufferAlignment, and not null even if it is empty. Nothing if it doesn't fit.
  virtual std::optional<DeviceBuffer> allocate(int64_t bytes) = 0;
  // The same, for a buffer that a step may use little of. The host's is zeros, takes memory only where it is touched,
  // and may be larger than all there is. It is `is_clustered` if what a step touches lies in a few long runs.
  virtual std::optional<DeviceBuffer> reserve(int64_t bytes, bool /*is_clustered*/) { return allocate(bytes); }
  // Whether kernels can read a tensor where it lies, if its elements are aligned.
  virtual bool reads_host_memory() const = 0;

  // It has read the bytes when it returns, though the copy may still be in the queue.
  virtual void upload(DeviceAddress to, std::span<const std::byte> from) = 0;
  // These two wait for the queue.
  virtual void download(std::span<std::byte> to, DeviceAddress from) = 0;
  virtual void synchronize() = 0;

  virtual void launch(const Launch& launch, Parameters& parameters) = 0;
  virtual void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) = 0;

  // Memory for a result that the caller will keep. Nothing if it doesn't fit.
  virtual std::optional<DeviceBuffer> allocate_result(int64_t bytes) { return allocate(bytes); }
  // Why these bytes, which the caller says are on this device, are not. The host can't tell.
  virtual Flaw find_flaw_in(DeviceAddress /*start*/, int64_t /*bytes*/) { return std::nullopt; }
  // Queues a copy into row-major order.
  virtual void gather(DeviceAddress to, DeviceAddress first, const Strided& from) = 0;
  // On a GPU, the queue waits for what a caller's stream has been given so far, and that stream for the queue. The
  // host waits for neither. A stream that can't be used is an InputError from the first.
  virtual void wait_for_stream(void* /*stream*/) {}
  virtual void hold_up_stream(void* /*stream*/) {}

  virtual bool can_record() const { return false; }
  // Takes a function that only launches and copies, and gives one that queues the same work more cheaply. It queues
  // nothing itself. Where that can't be done, it gives the function back. The result must not outlive the back end.
  virtual std::function<void()> record(const std::function<void()>& queue_work) { return queue_work; }

  // A mark records when the queue reaches it.
  virtual void reserve_marks(size_t count) = 0;
  virtual void mark(size_t index) = 0;
  virtual double milliseconds_between(size_t first_mark, size_t second_mark) = 0;

  // What kernels have done since the last call, on a device that counts.
  virtual std::optional<MemoryCounts> take_counts() { return std::nullopt; }
  // For the checks that a driver has no functions for. Null on a real device.
  virtual Emulator* emulator() const { return nullptr; }

  // On a GPU, what a link needs to work beside the queue.
  virtual const CudaQueue* cuda_queue() const { return nullptr; }
  // If it is set, it is called between the pieces of a step, and may throw a RunError to end that.
  std::function<void()> poll;
  Link* link = nullptr;  // Set for a part of a program.
};

std::unique_ptr<Backend> make_cpu_backend(const Device& device);
// For a GPU or the emulator.
std::unique_ptr<Backend> make_cuda_backend(const Device& device);
// For a GPU of this driver, which must outlive it.
std::unique_ptr<Backend> make_cuda_backend(const Driver& driver, const Device& device);

}  // namespace heddle
