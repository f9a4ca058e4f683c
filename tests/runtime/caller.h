// An application's side of the C API: its sessions, and its own memory and streams on their device.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <heddle/heddle.h>

#include "runtime/cuda/context.h"
#include "runtime/program/program.h"

namespace heddle::testing {

using Floats = std::vector<float>;
using SessionOwner = std::unique_ptr<heddle_session, decltype(&heddle_free)>;

class Caller {
 public:
  // "cpu" or "cuda".
  explicit Caller(std::string device);

  bool is_gpu() const { return context_ != nullptr; }
  std::string target() const { return is_gpu() ? "sm_80" : "cpu"; }
  const Context& context() const { return *context_; }

  SessionOwner load(const Program& program) const;
  SessionOwner load(const std::string& path) const;

  // An allocation with these values, aligned as a GPU's are. It lasts as long as the caller.
  float* allocate(const Floats& values);
  // These wait for their own copy, and for no stream that is not blocking.
  void write(void* to, const Floats& values) const;
  Floats read(const void* from, size_t count) const;

  // The bytes of the GPU's memory that are taken, or on the CPU those of the heap.
  int64_t bytes_in_use() const;
  // How often the stand-in driver's function of this name has been called.
  static int64_t calls(const char* function);

 private:
  std::string device_;
  std::unique_ptr<Context> context_;
  std::vector<std::shared_ptr<void>> allocations_;
};

// Whether the machine's driver is the stand-in, which counts calls and catches races.
bool has_stand_in();

// On the CPU, and on the GPU if there is a driver.
void for_each_caller(const std::function<void(Caller&)>& test);

// "ok", or the status and its message.
std::string said(heddle_status status);

// Binds dense f32 values of this shape.
std::string bind_dense(const SessionOwner& session, const char* name, const Shape& shape, const void* data);
// An output of the last step, through the host.
Floats output_of(const SessionOwner& session, const char* name);

}  // namespace heddle::testing
