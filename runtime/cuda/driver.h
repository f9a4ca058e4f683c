// The CUDA driver as one table of functions, filled from libcuda.so.1 or by the emulator.
#pragma once

#include <string>
#include <string_view>

#include <cuda.h>

namespace heddle {

// Each row is a member of Driver and the symbol that libcuda.so.1 exports for it, which also names its type in cuda.h.
// The loader takes each symbol as spelled here, not as cuda.h's macros rename it, so a newer header doesn't ask for a
// newer driver: CUDA 12 has all of these. (cuEventElapsedTime_v2, from CUDA 12.8, has the type of the original.)
#define HEDDLE_DRIVER_FUNCTIONS(X)                     \
  X(init, cuInit)                                      \
  X(driver_get_version, cuDriverGetVersion)            \
  X(get_error_name, cuGetErrorName)                    \
  X(get_error_string, cuGetErrorString)                \
  X(device_get_count, cuDeviceGetCount)                \
  X(device_get, cuDeviceGet)                           \
  X(device_get_name, cuDeviceGetName)                  \
  X(device_get_attribute, cuDeviceGetAttribute)        \
  X(device_total_mem, cuDeviceTotalMem_v2)             \
  X(primary_ctx_retain, cuDevicePrimaryCtxRetain)      \
  X(primary_ctx_release, cuDevicePrimaryCtxRelease_v2) \
  X(ctx_set_current, cuCtxSetCurrent)                  \
  X(ctx_synchronize, cuCtxSynchronize)                 \
  X(module_load_data_ex, cuModuleLoadDataEx)           \
  X(module_unload, cuModuleUnload)                     \
  X(module_get_function, cuModuleGetFunction)          \
  X(func_set_attribute, cuFuncSetAttribute)            \
  X(mem_alloc, cuMemAlloc_v2)                          \
  X(mem_free, cuMemFree_v2)                            \
  X(mem_get_info, cuMemGetInfo_v2)                     \
  X(pointer_get_attributes, cuPointerGetAttributes)    \
  X(mem_host_alloc, cuMemHostAlloc)                    \
  X(mem_free_host, cuMemFreeHost)                      \
  X(memcpy_htod, cuMemcpyHtoD_v2)                      \
  X(memcpy_dtoh, cuMemcpyDtoH_v2)                      \
  X(memcpy_dtod, cuMemcpyDtoD_v2)                      \
  X(memcpy_htod_async, cuMemcpyHtoDAsync_v2)           \
  X(memcpy_dtoh_async, cuMemcpyDtoHAsync_v2)           \
  X(memcpy_dtod_async, cuMemcpyDtoDAsync_v2)           \
  X(memset_d8, cuMemsetD8_v2)                          \
  X(memset_d8_async, cuMemsetD8Async)                  \
  X(stream_create, cuStreamCreate)                     \
  X(stream_destroy, cuStreamDestroy_v2)                \
  X(stream_synchronize, cuStreamSynchronize)           \
  X(stream_wait_event, cuStreamWaitEvent)              \
  X(stream_is_capturing, cuStreamIsCapturing)          \
  X(stream_begin_capture, cuStreamBeginCapture_v2)     \
  X(stream_end_capture, cuStreamEndCapture)            \
  X(graph_instantiate, cuGraphInstantiateWithFlags)    \
  X(graph_launch, cuGraphLaunch)                       \
  X(graph_destroy, cuGraphDestroy)                     \
  X(graph_exec_destroy, cuGraphExecDestroy)            \
  X(event_create, cuEventCreate)                       \
  X(event_destroy, cuEventDestroy_v2)                  \
  X(event_record, cuEventRecord)                       \
  X(event_synchronize, cuEventSynchronize)             \
  X(event_elapsed_time, cuEventElapsedTime)            \
  X(tensor_map_encode_tiled, cuTensorMapEncodeTiled)   \
  X(tensor_map_encode_im2col, cuTensorMapEncodeIm2col) \
  X(max_active_clusters, cuOccupancyMaxActiveClusters) \
  X(launch_kernel, cuLaunchKernelEx)

struct Driver {
#define HEDDLE_MEMBER(member, symbol) decltype(&::symbol) member = nullptr;  // NOLINT(bugprone-macro-parentheses)
  HEDDLE_DRIVER_FUNCTIONS(HEDDLE_MEMBER)
#undef HEDDLE_MEMBER

  // Only the emulator has this: why the calling thread's last failed call failed. For a fault in a kernel it names the
  // kernel, the line of PTX, the block and the thread.
  std::string (*last_fault)() = nullptr;
};

// The machine's driver, loaded and initialised on first use. Where there is none, or no GPU, a RunError says why.
const Driver& cuda_driver();
// The same, or null.
const Driver* find_cuda_driver();

// "CUDA_ERROR_OUT_OF_MEMORY: out of memory". The emulator's own account replaces the second part.
std::string describe(const Driver& driver, CUresult result);
// Unless the result is success, throws the RunError "WHAT failed: " followed by its description.
void check(const Driver& driver, CUresult result, std::string_view what);

}  // namespace heddle
