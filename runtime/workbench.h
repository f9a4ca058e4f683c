// Runs and times many small programs on a device that is opened once, to choose among forms of one kernel. A Session
// for each would make a context, load, allocate and upload every time.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/backend.h"
#include "runtime/execution/device_sizes.h"
#include "runtime/execution/memory.h"

namespace heddle {

class Workbench {
 public:
  // Loads the kernels of all the programs, in parallel on a GPU. Each program has only inputs, outputs and a step,
  // which is some copies and then the variants of one kernel. They are known afterwards by their positions.
  Workbench(std::vector<Program> programs, const Device& device);

  // Replaces the buffers with those that this program needs. Until the next call, every program that is run or timed
  // shares them, and so must have the same types of inputs and outputs. The inputs of a lone kernel may not
  // bind its sizes, so those are given by name. One that is not has its usual value.
  void set_inputs(size_t program, std::span<const Tensor> inputs, const std::map<std::string, int64_t>& sizes = {});
  // The outputs of one step. What it doesn't write has every bit set, whatever an earlier program left there.
  std::vector<Tensor> run(size_t program);
  // The milliseconds that each program's launch takes when many run back to back. Without a number of `launches`, each
  // gets as many as fit in a few milliseconds. The programs must have been run.
  std::vector<double> time(std::span<const size_t> programs, std::optional<int64_t> launches);

 private:
  class Batch;
  struct Sizes {
    Sizes(const Program& program, Backend& backend) : values(program), on_device(values, backend) {}
    SizeValues values;
    DeviceSizes on_device;
  };

  DeviceSizes& sizes_for(size_t program);
  DeviceAddress output_address(size_t index) const;
  // Each batch's milliseconds for one launch.
  std::vector<double> time_round(std::span<const std::unique_ptr<Batch>> batches);

  std::vector<Program> programs_;
  bool is_gpu_;  // Whether the device works on while the host queues more.
  std::unique_ptr<Backend> backend_;
  std::optional<ProgramMemory> memory_;
  std::map<std::string, int64_t> size_values_;
  std::map<size_t, Sizes> sizes_;  // For the programs that have used these buffers.
  DeviceBuffer poison_;            // As large as any output.
};

}  // namespace heddle
