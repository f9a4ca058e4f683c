// The driver's functions. Each is written to throw, and `guarded` turns that into a result and last_fault.
#include "runtime/emulator/emulator.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "runtime/emulator/attributes.h"
#include "runtime/emulator/gpu.h"
#include "runtime/emulator/machine/tensor_map.h"

namespace heddle {
namespace emulator {
namespace {

std::mutex devices_mutex;

// By ordinal. Null where an emulator has gone. It is made on first use, so that it outlives even a static Emulator.
std::vector<Gpu*>& devices() {
  static std::vector<Gpu*> all;
  return all;
}

thread_local CUcontext current_context = nullptr;
thread_local std::string last_fault;

// A context's handle is its device's address. It is looked up before it is used.
Gpu* find_context(CUcontext context) {
  const std::scoped_lock lock(devices_mutex);
  const auto found = std::ranges::find(devices(), reinterpret_cast<Gpu*>(context));
  return found == devices().end() ? nullptr : *found;
}

Gpu& device_at(int ordinal) {
  const std::scoped_lock lock(devices_mutex);
  if (ordinal < 0 || ordinal >= std::ssize(devices()) || devices()[ordinal] == nullptr) {
    fail(CUDA_ERROR_INVALID_DEVICE, "there is no emulated device {}", ordinal);
  }
  return *devices()[ordinal];
}

// For calls that only give things back, which work after a fault too.
Gpu& current_gpu() {
  Gpu* gpu = find_context(current_context);
  if (gpu == nullptr || !gpu->is_retained()) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return *gpu;
}

Gpu& working_gpu(CUstream stream = nullptr) {
  Gpu& gpu = current_gpu();
  gpu.check_healthy();
  // The smallest handles name the default streams.
  if (reinterpret_cast<uintptr_t>(stream) > 2) gpu.streams.at(stream);
  return gpu;
}

std::string describe_ptx_error(const InputError& error) {
  return fmt::format("line {}: {}", ptx::line_number(*error.location.source, error.location.offset), error.message);
}

// Returns the length written.
size_t copy_text(std::string_view text, char* buffer, size_t size) {
  if (buffer == nullptr || size == 0) return 0;
  const size_t length = text.copy(buffer, size - 1);
  buffer[length] = '\0';
  return length;
}

struct JitOptions {
  std::span<CUjit_option> keys;
  void** values;

  void** find(CUjit_option key) const {
    const auto found = std::ranges::find(keys, key);
    return found == keys.end() ? nullptr : values + (found - keys.begin());
  }

  // The size is passed in place of a pointer, and comes back as the length written.
  void write_log(CUjit_option buffer_key, CUjit_option size_key, std::string_view text) const {
    void** buffer = find(buffer_key);
    void** size = find(size_key);
    if (buffer == nullptr || size == nullptr) return;
    const auto capacity = static_cast<unsigned>(std::bit_cast<uintptr_t>(*size));
    const uintptr_t length = copy_text(text, static_cast<char*>(*buffer), capacity);
    std::memcpy(static_cast<void*>(size), &length, sizeof(length));
  }
};

namespace api {

void init(unsigned flags) {
  if (flags != 0) fail(CUDA_ERROR_INVALID_VALUE, "the flags must be 0, found {}", flags);
}
void driver_get_version(int* version) { *version = CUDA_VERSION; }
void get_error_name(CUresult result, const char** name) { *name = result_text(result).name; }
void get_error_string(CUresult result, const char** text) { *text = result_text(result).description; }

void device_get_count(int* count) {
  const std::scoped_lock lock(devices_mutex);
  *count = static_cast<int>(devices().size());
}
void device_get(CUdevice* device, int ordinal) {
  device_at(ordinal);
  *device = ordinal;
}
void device_get_name(char* name, int size, CUdevice device) {
  copy_text(fmt::format("PTX emulator ({})", device_at(device).architecture.name), name, std::max(size, 0));
}
void device_get_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = device_attribute(device_at(device), attribute);
}
void device_total_mem(size_t* bytes, CUdevice device) { *bytes = device_at(device).memory.capacity(); }

void primary_ctx_retain(CUcontext* context, CUdevice device) {
  Gpu& gpu = device_at(device);
  gpu.retain();
  *context = reinterpret_cast<CUcontext>(&gpu);
}
void primary_ctx_release(CUdevice device) { device_at(device).release(); }
void ctx_set_current(CUcontext context) {
  if (context != nullptr && find_context(context) == nullptr) fail(CUDA_ERROR_INVALID_CONTEXT, "no such context");
  current_context = context;
}
void ctx_synchronize() { working_gpu(); }

void module_load_data_ex(CUmodule* module, const void* image, unsigned count, CUjit_option* keys, void** values) {
  Gpu& gpu = working_gpu();
  const JitOptions options{{keys, count}, values};
  options.write_log(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
  try {
    auto loaded = std::make_unique<Module>(static_cast<const char*>(image), gpu.architecture, gpu.memory);
    *module = reinterpret_cast<CUmodule>(gpu.modules.add(std::move(loaded)));
  } catch (const InputError& error) {
    options.write_log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, describe_ptx_error(error));
    throw;
  }
  options.write_log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, "");
}
void module_unload(CUmodule module) { current_gpu().unload(module); }
void module_get_function(CUfunction* function, CUmodule module, const char* name) {
  Gpu& gpu = working_gpu();
  *function = reinterpret_cast<CUfunction>(gpu.get_function(gpu.modules.at(module), name));
}
void func_get_attribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  *value = function_attribute(working_gpu().function(function), attribute);
}
void func_set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  const Gpu& gpu = working_gpu();
  set_function_attribute(gpu.function(function), gpu.architecture, attribute, value);
}

void mem_alloc(CUdeviceptr* address, size_t bytes) {
  Gpu& gpu = working_gpu();
  if (bytes == 0) fail(CUDA_ERROR_INVALID_VALUE, "an allocation can't be empty");
  *address = gpu.memory.allocate(bytes);
}
void mem_free(CUdeviceptr address) {
  Gpu& gpu = current_gpu();
  if (address != 0) gpu.memory.free(address);
}
void mem_get_info(size_t* available, size_t* total) {
  const GlobalMemory& memory = working_gpu().memory;
  *available = memory.available();
  *total = memory.capacity();
}

void memcpy_htod_async(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  const GlobalMemory& memory = working_gpu(stream).memory;
  if (bytes > 0) std::memcpy(memory.write(to, bytes), from, bytes);
}
void memcpy_dtoh_async(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const GlobalMemory& memory = working_gpu(stream).memory;
  if (bytes > 0) std::memcpy(to, memory.read(from, bytes), bytes);
}
void memcpy_dtod_async(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const GlobalMemory& memory = working_gpu(stream).memory;
  if (bytes == 0) return;
  if (to != from && (to - from < bytes || from - to < bytes)) {
    fail(CUDA_ERROR_INVALID_VALUE, "the source and destination of a copy overlap");
  }
  memory.copy(to, memory, from, bytes);
}
void memset_d8_async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  const GlobalMemory& memory = working_gpu(stream).memory;
  if (bytes > 0) std::memset(memory.write(to, bytes), value, bytes);
}
void memcpy_htod(CUdeviceptr to, const void* from, size_t bytes) { memcpy_htod_async(to, from, bytes, nullptr); }
void memcpy_dtoh(void* to, CUdeviceptr from, size_t bytes) { memcpy_dtoh_async(to, from, bytes, nullptr); }
void memcpy_dtod(CUdeviceptr to, CUdeviceptr from, size_t bytes) { memcpy_dtod_async(to, from, bytes, nullptr); }
void memset_d8(CUdeviceptr to, unsigned char value, size_t bytes) { memset_d8_async(to, value, bytes, nullptr); }

void stream_create(CUstream* stream, unsigned /*flags*/) {
  *stream = reinterpret_cast<CUstream>(working_gpu().streams.add(std::make_unique<Stream>()));
}
void stream_destroy(CUstream stream) { current_gpu().streams.remove(stream); }
void stream_synchronize(CUstream stream) { working_gpu(stream); }

void event_create(CUevent* event, unsigned flags) {
  const Event created{.timed = (flags & CU_EVENT_DISABLE_TIMING) == 0};
  *event = reinterpret_cast<CUevent>(working_gpu().events.add(std::make_unique<Event>(created)));
}
void event_destroy(CUevent event) { current_gpu().events.remove(event); }
void event_record(CUevent event, CUstream stream) {
  working_gpu(stream).events.at(event).recorded = std::chrono::steady_clock::now();
}
void event_synchronize(CUevent event) { working_gpu().events.at(event); }
void event_elapsed_time(float* milliseconds, CUevent start, CUevent end) {
  const auto time_of = [](CUevent handle) {
    const Event& event = working_gpu().events.at(handle);
    if (!event.timed || !event.recorded) fail(CUDA_ERROR_INVALID_HANDLE, "the event has recorded no time");
    return *event.recorded;
  };
  *milliseconds = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
}

void tensor_map_encode_tiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                             const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                             const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                             CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  encode_tensor_map(map, working_gpu().architecture,
                    {type, rank, address, extents, strides, box, steps, interleave, swizzle, promotion, fill});
}

void launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                   void** extra) {
  Gpu& gpu = working_gpu(stream);
  gpu.launch(gpu.function(function),
             {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra});
}

}  // namespace api

// Call in a handler. Our own bugs go on to the caller.
CUresult record_failure() {
  try {
    throw;
  } catch (const Fault& fault) {
    last_fault = fault.message;
    return fault.result;
  } catch (const InputError& error) {
    last_fault = describe_ptx_error(error);
    return CUDA_ERROR_INVALID_PTX;
  } catch (const std::bad_alloc&) {
    last_fault = "the host is out of memory";
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

template <auto kFunction, class... Args>
CUresult guarded(Args... args) {
  try {
    kFunction(args...);
    return CUDA_SUCCESS;
  } catch (...) {
    return record_failure();
  }
}

constexpr Driver kDriver = {
#define HEDDLE_GUARD(member, symbol) .member = guarded<api::member>,
    HEDDLE_DRIVER_FUNCTIONS(HEDDLE_GUARD)
#undef HEDDLE_GUARD
        .last_fault = [] { return last_fault; },
};

}  // namespace
}  // namespace emulator

Emulator::Emulator(const EmulatorOptions& options) : gpu_(std::make_unique<emulator::Gpu>(options)) {
  using emulator::devices;
  const std::scoped_lock lock(emulator::devices_mutex);
  ordinal_ = static_cast<int>(std::ranges::find(devices(), nullptr) - devices().begin());
  if (ordinal_ == std::ssize(devices())) devices().emplace_back();
  devices()[ordinal_] = gpu_.get();
}

Emulator::~Emulator() {
  using emulator::devices;
  const std::scoped_lock lock(emulator::devices_mutex);
  devices()[ordinal_] = nullptr;
  while (!devices().empty() && devices().back() == nullptr) devices().pop_back();
}

const Driver& Emulator::driver() { return emulator::kDriver; }

MemoryCounts Emulator::take_counts() { return gpu_->take_counts(); }

}  // namespace heddle
