// What a session asks of one device, or of several together. It has checked the program and each request.
#pragma once

#include <memory>

#include "runtime/backend.h"
#include "runtime/session.h"

namespace heddle {

struct Session::State {
  explicit State(Program compiled) : program(std::move(compiled)) {}
  virtual ~State() = default;

  virtual void set_input(size_t index, const Tensor& tensor) = 0;
  virtual void store_variable(size_t index, const Tensor& tensor) = 0;
  // An output or a variable.
  virtual void read(Storage storage, size_t index, std::span<std::byte> buffer) const = 0;

  virtual void start_step(bool with_marks) = 0;
  virtual void finish_steps() = 0;
  // Of the last step, which had marks: one for each instruction, device by device.
  virtual std::vector<Span> spans() const = 0;

  const Program program;
  std::optional<MemoryCounts> counts;  // Of the last step.
  // The session's own.
  std::vector<bool> inputs_set = std::vector<bool>(program.inputs.size());
  bool is_profiling = false;  // For the next step.
};

std::unique_ptr<Backend> make_backend(const Device& device);
std::unique_ptr<Session::State> load_on_device(Program program, std::unique_ptr<Backend> backend);

}  // namespace heddle
