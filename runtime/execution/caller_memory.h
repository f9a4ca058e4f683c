// Inputs and outputs that lie in the caller's memory on the device.
//
// Kernels use that memory where it lies if they safely can. Otherwise a step copies it to or from the port's own
// buffer, on the device. A CUDA graph holds its addresses, so on a GPU a set of addresses is used in place only once it
// has come up a few times. Ever new addresses thus cost a copy, and share the graph of the ports' own buffers.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "runtime/execution/ports.h"

namespace heddle {

// The address is that of the first element, and `bytes` may be used from there on.
struct DeviceTensor {
  DeviceAddress address = 0;
  int64_t bytes = 0;
  Strided layout;  // Not for an output, which is dense.
};

class CallerMemory {
 public:
  CallerMemory(const SizeValues& sizes, Backend& backend, ProgramMemory& memory, DevicePorts& ports);

  // Memory that is too small or elsewhere is an InputError, and changes nothing.
  void bind_input(size_t index, DeviceTensor tensor);
  void bind_output(size_t index, const std::optional<DeviceTensor>& room);
  void forget_input(size_t index) { inputs_[index].reset(); }

  // An InputError if an output won't fit its memory at the sizes that the next step's inputs bind.
  void check_room(const SizeValues& next) const;
  // These come before and after a step is queued. An output that is carried must stay in its own buffer.
  void begin_step(std::span<const Carry> carries);
  void end_step();

  // An InputError if the last step left the output in memory that has been unbound since.
  void check_readable(size_t output) const;

 private:
  struct Output {
    std::optional<DeviceTensor> room;
    bool is_in_place = false, is_gone = false;  // After the last step.
    bool is_prepared = false;  // `prepare` has written it to its own buffer, so no step may write it again.
  };

  bool is_unused() const;
  bool suits_kernels(Storage storage, size_t index, const DeviceTensor& tensor) const;
  bool outputs_overlap() const;
  bool addresses_recur();
  Flaw find_lack_of_room(size_t output, const SizeValues& sizes) const;

  const Program& program_;
  const SizeValues& sizes_;
  Backend& backend_;
  ProgramMemory& memory_;
  DevicePorts& ports_;
  std::vector<std::optional<DeviceTensor>> inputs_;
  std::vector<Output> outputs_;
  std::vector<bool> is_copied_whole_;  // For each input: a recorded copy may read past its live bytes.
  std::deque<std::vector<DeviceAddress>> recent_;
};

}  // namespace heddle
