// Moves values into a program's inputs and out of its outputs on one device. To the caller they are dense, while a pair
// that grows in place lies in rows with room after each.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/device/backend.h"
#include "runtime/execution/memory.h"
#include "runtime/program/binding.h"

namespace heddle {

class DevicePorts {
 public:
  DevicePorts(const SizeValues& sizes, Backend& backend, ProgramMemory& memory);

  void set_input(size_t index, const Tensor& tensor);
  // These two give an input for one step, from the device's memory.
  void use_in_place(size_t index, DeviceAddress address);
  void copy_in(size_t index, DeviceAddress first, const Strided& layout);
  // These take the outputs at the present sizes.
  const TensorType& output_type(size_t index) const { return live_type(program_.outputs[index]); }
  void copy_out(size_t output, DeviceAddress to);
  void carry(std::span<const Carry> carries);
  void read_output(size_t index, std::span<std::byte> buffer) const;
  // Call this when the sizes are the step's, before it is queued.
  void begin_step();

 private:
  // Where the elements of a tensor lie: `count` runs of `bytes`, of which each starts `pitch` after the one before.
  struct Rows {
    int64_t count, bytes, pitch;
  };

  static Rows rows_of(const TensorType& type, const Growth* growth);
  const TensorType& live_type(const Port& port) const;
  DeviceAddress output_address(size_t index) const;
  void copy_rows(DeviceAddress to, int64_t to_pitch, DeviceAddress from, const Rows& rows);
  void scatter(DeviceAddress from, const TensorType& type, const Growth& growth);
  DeviceAddress spare_for(const Growth& growth);
  void forget_last_step();

  const Program& program_;
  const SizeValues& sizes_;
  Backend& backend_;
  ProgramMemory& memory_;
  // For each growth whose input was bound, and not carried. It is copied in only when a step begins, since the buffer
  // holds an output until then.
  std::vector<std::optional<Tensor>> bound_;
  // A step may write over old rows, at places that its inputs choose. So a step with other inputs needs a fresh copy.
  bool has_new_inputs_ = false;
  std::vector<DeviceBuffer> spares_;  // For each growth, once a value has needed to be dense on its way there.
  mutable TensorType live_type_;      // It is reused, so that a step allocates nothing.
};

}  // namespace heddle
