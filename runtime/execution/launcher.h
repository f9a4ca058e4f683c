#pragma once

#include <vector>

#include "runtime/device/backend.h"
#include "runtime/execution/device_sizes.h"
#include "runtime/execution/memory.h"
#include "runtime/execution/recordings.h"

namespace heddle {

// One launch with its parameters laid out. What depends on sizes in them follows when it is next run.
class Launcher {
 public:
  // The instruction must be a Launch.
  Launcher(const Instruction& instruction, Backend& backend, const ProgramMemory& memory, DeviceSizes& sizes);

  // Call this when a buffer has moved.
  void bind();
  // False if there is nothing to launch at these sizes.
  bool run();
  void add_needs(StepNeeds& needs);

 private:
  struct RangedMap {
    const Argument::Address* address;
    DeviceAddress buffer;
    std::byte* place;  // In the parameters.
    TensorMap live;
    bool is_encoded = false;
  };

  void write_addresses(const Argument& argument, void* bytes);
  DeviceAddress address_of(const Slice& slice) const;
  void follow_sizes();
  void resize();
  void write_numbers(const Argument& argument, void* bytes) const;
  void encode(RangedMap& map) const;

  const Instruction& instruction_;
  const Launch& launch_;
  Backend& backend_;
  const ProgramMemory& memory_;
  DeviceSizes& sizes_;
  Parameters parameters_;
  std::vector<RangedMap> maps_;
  // A table holds this session's addresses, so it can't lie in its place among the weights, which sessions share.
  std::vector<DeviceBuffer> tables_;
  uint64_t version_ = 0;  // Of the sizes that the parameters are for.
  bool has_numbers_ = false;
  bool is_wanted_ = false;
};

}  // namespace heddle
