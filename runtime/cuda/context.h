#pragma once

#include <memory>
#include <shared_mutex>

#include "runtime/cuda/driver.h"

namespace heddle {

// A GPU's primary context, which is the one that other libraries in the process use too.
class Context {
 public:
  Context(const Driver& driver, CUdevice gpu) : driver_(driver), gpu_(gpu) {
    check(driver, driver.primary_ctx_retain(&handle_, gpu), "opening the GPU");
  }
  ~Context() { driver_.primary_ctx_release(gpu_); }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Driver& driver() const { return driver_; }
  CUcontext handle() const { return handle_; }

  // Calls a driver function. The context is set each time, as the thread may have used another since.
  template <class Function, class... Arguments>
  CUresult call(Function Driver::* function, Arguments... arguments) const {
    const CUresult result = driver_.ctx_set_current(handle_);
    return result == CUDA_SUCCESS ? (driver_.*function)(arguments...) : result;
  }

  // Unless the result is success, throws the RunError "WHAT failed: ...".
  void require(CUresult result, std::string_view what) const;
  template <class Function, class... Arguments>
  void require(std::string_view what, Function Driver::* function, Arguments... arguments) const {
    require(call(function, arguments...), what);
  }

  // Destroys a handle along with its last owner. That can fail only after a fault, which has been reported.
  template <class Handle>
  std::shared_ptr<Handle> own(Handle* handle, CUresult (*Driver::*destroy)(Handle*)) const {
    return {handle, [this, destroy](Handle* dead) { call(destroy, dead); }};
  }

  // Waits for all of the GPU's streams. That fails while any thread captures one, and spoils the capture. So a capture
  // holds the lock that `put_off_waits` gives.
  CUresult wait_for_all() const;
  static std::shared_lock<std::shared_mutex> put_off_waits();

  // It doesn't wait for the legacy stream, which other libraries may use.
  std::shared_ptr<CUstream_st> make_stream() const;
  std::shared_ptr<CUevent_st> make_event(CUevent_flags flags) const;
  // Null for no bytes.
  std::shared_ptr<void> allocate_pinned(size_t bytes) const;

 private:
  const Driver& driver_;
  CUdevice gpu_;
  CUcontext handle_ = nullptr;
};

// Where a GPU's kernels run.
struct CudaQueue {
  const Context& context;
  CUstream stream;
};

}  // namespace heddle
