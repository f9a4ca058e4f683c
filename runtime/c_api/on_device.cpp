// The C API for a caller that has memory and streams on the device.
#include <bit>
#include <ctime>

#include "runtime/c_api/session.h"
#include "runtime/cuda/context.h"
#include "runtime/execution/device_access.h"
#include "runtime/steps.h"

using namespace heddle;

struct heddle_buffer {
  DeviceBuffer memory;
};

namespace {

DeviceAccess& access_of(heddle_session* session) {
  DeviceAccess* access = given(session, "session")->session.device_access();
  if (!access) fail_input("the program is for several devices, so its inputs and outputs must be in host memory");
  return *access;
}

DeviceTensor memory_at(const void* data, size_t bytes) {
  if (bytes > 0) given(data, "data");
  return {std::bit_cast<DeviceAddress>(data), static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX))};
}

// It is called for each kernel, and this clock costs a few nanoseconds.
int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

heddle_status heddle_set_interrupt(heddle_session* session, int (*function)(void*), void* data) {
  return guard([&] {
    DeviceAccess* access = given(session, "session")->session.device_access();
    if (!access) return;
    access->backend().poll = nullptr;
    if (!function) return;
    access->backend().poll = [function, data, asked = coarse_milliseconds()]() mutable {
      constexpr int64_t kInterval = 50;
      if (coarse_milliseconds() - asked < kInterval) return;
      const bool is_interrupted = function(data) != 0;
      asked = coarse_milliseconds();
      if (is_interrupted) fail_run("the step was interrupted");
    };
  });
}

int heddle_gpu(const heddle_session* session) { return session ? session->gpu : -1; }

heddle_status heddle_bind_device_input(heddle_session* session, const char* name, size_t rank, const int64_t* shape,
                                       const int64_t* strides, const void* data, size_t bytes) {
  return guard([&] {
    access_of(session);
    DeviceTensor tensor = memory_at(data, bytes);
    tensor.layout.type = session->input_type(name, rank, shape);
    if (strides) tensor.layout.strides.assign(strides, strides + rank);
    session->session.set_device_input(name, std::move(tensor));
    session->end_stream(name);
  });
}

heddle_status heddle_bind_device_output(heddle_session* session, const char* name, void* data, size_t bytes) {
  return guard([&] {
    CallerMemory& memory = access_of(session).caller_memory();
    memory.bind_output(session->find_output(name), data ? std::optional(memory_at(data, bytes)) : std::nullopt);
  });
}

heddle_status heddle_step_on_stream(heddle_session* session, void* stream) {
  return guard([&] {
    Backend& backend = access_of(session).backend();
    if (!session->collected.empty()) fail_input("an output is to be collected, which needs heddle_run");
    backend.wait_for_stream(stream);
    for (const NamedTensor& each : session->streams)
      session->session.set_input(each.name, slice_for_step(each, session->session.steps_taken()));
    session->session.queue_step();  // If it fails, it has waited for what it had queued.
    backend.hold_up_stream(stream);
  });
}

heddle_status heddle_wait(heddle_session* session) {
  return guard([&] { given(session, "session")->session.wait(); });
}

void* heddle_stream(const heddle_session* session) {
  DeviceAccess* access = session ? session->session.device_access() : nullptr;
  const CudaQueue* queue = access ? access->backend().cuda_queue() : nullptr;
  return queue ? queue->stream : nullptr;
}

heddle_status heddle_keep_output(heddle_session* session, const char* name, heddle_buffer** buffer) {
  return guard([&] {
    *given(buffer, "buffer") = nullptr;
    DeviceAccess& access = access_of(session);
    const size_t index = session->find_output(name);
    session->session.wait();
    session->session.output_type(index);  // It refuses if there are no outputs.
    DeviceBuffer memory = access.copy_of_output(index);
    access.backend().synchronize();
    *buffer = new heddle_buffer{std::move(memory)};  // NOLINT(bugprone-unhandled-exception-at-new)
  });
}

void* heddle_buffer_data(const heddle_buffer* buffer) {
  return buffer ? std::bit_cast<void*>(buffer->memory.address) : nullptr;
}

void heddle_buffer_free(heddle_buffer* buffer) { delete buffer; }
