#pragma once

#include <array>
#include <utility>
#include <vector>

#include "runtime/device/backend.h"
#include "runtime/execution/shared_weights.h"
#include "runtime/program/inspect.h"
#include "runtime/program/size_values.h"

namespace heddle {

// A program's buffers on a device. Each input, output and constant is an allocation of its own, so that the emulator
// and the sanitizers catch a kernel that strays from one.
//
// Ranged buffers have their capacity. On the host that is only address space, so what must fit is the live sizes.
class ProgramMemory {
 public:
  // Uploads the variables, and the constants that instructions use. If the whole doesn't fit, a RunError says how much
  // it needs.
  // It takes the weights from `shared`, if that is not null and is ready.
  ProgramMemory(const Program& program, Backend& backend, const SharedWeights* shared);

  DeviceAddress address_of(const Slice& slice) const {
    return buffers(slice.storage)[slice.index].address + slice.offset;
  }
  // These two are not for an input that grows in place. The second gives a place to which so many bytes can be copied.
  void set_input(int32_t index, const Tensor& tensor);
  DeviceAddress make_room_for_input(int32_t index, int64_t bytes);
  // Has kernels use the caller's memory for an input or an output, or for an output with 0 its own again.
  void place_port(Storage storage, int32_t index, DeviceAddress address);
  // Whether a port's address has changed since the last call.
  bool take_moves() { return std::exchange(has_moved_, false); }
  // Whether an input that set_input has left where it lies has a byte among these.
  bool borrows_input_within(DeviceAddress start, int64_t bytes) const;
  // Each port's address, which a recording holds.
  void add_port_addresses(std::vector<int64_t>& addresses) const;
  // On the host, a RunError if a step at these sizes would touch more memory than there is.
  void check_fit(const SizeValues& sizes) const;
  // Takes the instruction's constants out of the process's memory, where a file has them. They can still be read.
  void release_constants(const Instruction& instruction) const;
  // Frees the constants that only `prepare` reads.
  // It then fills in `shared`, unless that is null or ready.
  void finish_preparing(SharedWeights* shared);

 private:
  // Doubles, as their sums may pass 2^63.
  struct Usage {
    double weights = 0, ports = 0, temporaries = 0;
    double total() const { return weights + ports + temporaries; }
  };

  std::vector<DeviceBuffer>& buffers(Storage storage) { return buffers_[static_cast<size_t>(storage)]; }
  const std::vector<DeviceBuffer>& buffers(Storage storage) const { return buffers_[static_cast<size_t>(storage)]; }
  std::vector<Slice> plan(const SharedWeights* shared);
  std::optional<DeviceBuffer> borrow(const Tensor& tensor, bool must_be_aligned = true) const;
  DeviceBuffer allocate(const Slice& whole);
  void place(Storage storage, int32_t index, const DeviceBuffer& buffer);
  void list_temporaries();
  Usage usage_at(const SizeValues& sizes) const;
  [[noreturn]] void fail_to_fit(const Usage& usage, std::string_view when = "") const;

  const Program& program_;
  Backend& backend_;
  std::array<std::vector<DeviceBuffer>, kStorageKinds> buffers_;
  // The inputs' own allocations. A device that borrows tensors makes one only when it has to copy.
  std::vector<DeviceBuffer> input_copies_;
  std::vector<DeviceBuffer> own_outputs_;
  std::vector<int64_t> borrowed_bytes_;  // For each input.
  // On the host, empty inputs lie here. A kernel reads element 0 in place of one that is out of range.
  DeviceBuffer zeros_;
  bool has_moved_ = false;
  Usage capacity_;
  int64_t available_bytes_ = 0;
  bool is_overcommitted_ = false;
  std::vector<Slice> temporaries_;  // If it is: all uses of the arena, by offset.
};

}  // namespace heddle
