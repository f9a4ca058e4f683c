// What a session asks of one device, or of several together. It has checked the program and each request.
#pragma once

#include <memory>
#include <span>

#include "runtime/device/backend.h"
#include "runtime/execution/device_access.h"
#include "runtime/execution/measures.h"
#include "runtime/execution/shared_weights.h"
#include "runtime/program/binding.h"

namespace heddle {

struct LoadedProgram {
  explicit LoadedProgram(Program compiled) : program(std::move(compiled)) {}
  virtual ~LoadedProgram() = default;

  virtual void set_input(size_t index, const Tensor& tensor) = 0;
  // Makes the last step's outputs these inputs, all at once. `sizes` must still be that step's.
  virtual void carry(std::span<const Carry> carries) = 0;
  virtual void store_variable(size_t index, const Tensor& tensor) = 0;
  // An output at its live size, or a variable.
  virtual void read(Storage storage, size_t index, std::span<std::byte> buffer) const = 0;

  virtual void start_step(Marks marks) = 0;
  virtual void finish_steps() = 0;
  // Of the last step, device by device: one for the whole step or for each instruction, as its marks were.
  virtual std::vector<Span> spans() const = 0;

  // Null for several devices.
  virtual DeviceAccess* device_access() { return nullptr; }

  const Program program;
  SizeValues sizes{program};           // The caller sets those that inputs bind, before a step.
  std::optional<MemoryCounts> counts;  // Of the last step.
  std::vector<Carry> carried;          // Those that will follow the next step.
  Tally tally;
  double kernel_load_ms = 0;
};

std::unique_ptr<Backend> make_backend(const Device& device);
std::unique_ptr<LoadedProgram> load_on_device(Program program, std::unique_ptr<Backend> backend,
                                              const std::shared_ptr<SharedWeights>& shared = nullptr);

}  // namespace heddle
