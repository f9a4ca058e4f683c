// What an emulated library, such as NCCL, needs beyond the driver's functions.
#pragma once

#include <cuda.h>

namespace heddle::emulator {

// Reads device memory as a kernel on that stream would. Unlike a copy to the host, it doesn't count as the host's wait
// for the stream, which would hide a missing one.
CUresult read_on_stream(void* to, CUdeviceptr from, size_t bytes, CUstream stream);

}  // namespace heddle::emulator
