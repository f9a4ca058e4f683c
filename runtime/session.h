// A program loaded on a device, ready to step.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/execution/measures.h"
#include "runtime/stepper.h"

namespace heddle {

class DeviceAccess;
struct DeviceTensor;
struct LoadedProgram;

class Session final : public Stepper {
 public:
  // Loads the kernels, allocates all memory and runs `prepare`. The device is not Reference, which takes graphs.
  Session(Program program, const Device& device);
  ~Session() override;

  const Program& program() const override;
  // Those of the last step.
  const SizeValues& sizes() const;
  // Null if the program is for several devices.
  DeviceAccess* device_access() const;
  // As set_input, for memory on the device, which each later step reads. The session must have device access.
  void set_device_input(std::string_view name, DeviceTensor tensor);

  // A step that times each instruction of Program::step.
  std::vector<Span> profile_step();
  // An ordinary step, and its milliseconds by the device's own clock.
  double time_step();
  std::optional<MemoryCounts> memory_counts() const;
  Tally tally() const;
  // The part of the constructor's time that went to loading kernels, which on a GPU includes assembling their PTX.
  double kernel_load_ms() const;

 private:
  void step_with(Marks marks);

  void check_step(const SizeValues& next) const override;
  SizeValues& step_sizes() override;
  void store_input(size_t index, const Tensor& tensor) override;
  void carry_outputs(std::span<const Carry> carries) override;
  void start_step() override;
  void finish_steps() override;
  void copy_output(size_t index, std::span<std::byte> buffer) const override;
  void copy_variable(size_t index, std::span<std::byte> buffer) const override;
  void store_variable(size_t index, const Tensor& tensor) override;

  std::unique_ptr<LoadedProgram> state_;
  Marks marks_ = Marks::None;  // For the step that is starting.
};

}  // namespace heddle
