#include "runtime/cuda/context.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "runtime/support/error.h"

namespace heddle {
namespace {

bool is_kernel_fault(CUresult result) {
  constexpr std::array kFaults = {
      CUDA_ERROR_ILLEGAL_ADDRESS,       CUDA_ERROR_LAUNCH_TIMEOUT,      CUDA_ERROR_ASSERT,
      CUDA_ERROR_HARDWARE_STACK_ERROR,  CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS,
      CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,          CUDA_ERROR_LAUNCH_FAILED};
  return std::ranges::find(kFaults, result) != kFaults.end();
}

std::shared_mutex captures_mutex;

}  // namespace

CUresult Context::wait_for_all() const {
  const std::scoped_lock lock(captures_mutex);
  return call(&Driver::ctx_synchronize);
}

std::shared_lock<std::shared_mutex> Context::put_off_waits() { return std::shared_lock(captures_mutex); }

void Context::require(CUresult result, std::string_view what) const {
  try {
    check(driver_, result, what);
  } catch (RunError& error) {
    if (driver_.last_fault == nullptr && is_kernel_fault(result)) {
      error.notes.push_back({.message = "a GPU reports faults late, so the cause may be an earlier kernel; "
                                        "CUDA_LAUNCH_BLOCKING=1 or --device emu finds it"});
    }
    throw;
  }
}

std::shared_ptr<CUstream_st> Context::make_stream() const {
  CUstream stream = nullptr;
  require("making a stream", &Driver::stream_create, &stream, CU_STREAM_NON_BLOCKING);
  return own(stream, &Driver::stream_destroy);
}

std::shared_ptr<CUevent_st> Context::make_event(CUevent_flags flags) const {
  CUevent event = nullptr;
  require("making an event", &Driver::event_create, &event, flags);
  return own(event, &Driver::event_destroy);
}

std::shared_ptr<void> Context::allocate_pinned(size_t bytes) const {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  require("allocating pinned memory", &Driver::mem_host_alloc, &memory, bytes, 0);
  return own(memory, &Driver::mem_free_host);
}

}  // namespace heddle
