// The driver's copies, and pinned host memory.
//
// A copy from pinned memory checks, when the host has waited for it, that the host left the bytes alone meanwhile. A
// copy to pinned memory leaves poison there until then.
#pragma once

#include "runtime/emulator/machine/global_memory.h"
#include "runtime/emulator/streams.h"

namespace heddle::emulator {

// Pinned memory serves every device.
void* allocate_pinned(size_t bytes);
void free_pinned(void* start);
bool is_pinned(const void* start, size_t bytes);

Work copy_to_device(GlobalMemory& memory, CUdeviceptr to, const void* from, size_t bytes);
Work copy_to_host(GlobalMemory& memory, void* to, CUdeviceptr from, size_t bytes);
Work copy_on_device(GlobalMemory& memory, CUdeviceptr to, CUdeviceptr from, size_t bytes);
Work fill(GlobalMemory& memory, CUdeviceptr to, unsigned char value, size_t bytes);

}  // namespace heddle::emulator
