// The driver's functions. Each is written to throw, and `guarded` turns that into a result and last_fault.
#include "runtime/emulator/emulator.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <mutex>

#include "runtime/emulator/attributes.h"
#include "runtime/emulator/copies.h"
#include "runtime/emulator/gpu.h"
#include "runtime/emulator/libraries.h"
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

// The runtime gives a GPU's driver several modules at once, and the emulator may be standing in for that driver.
std::mutex loading_mutex;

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

Gpu& working_gpu() {
  Gpu& gpu = current_gpu();
  gpu.check_healthy();
  return gpu;
}

// For a call that acts at once, rather than in a stream.
Gpu& uncaptured_gpu(std::string_view what) {
  Gpu& gpu = working_gpu();
  gpu.streams.refuse_in_capture(what);
  return gpu;
}

// A stream may wait for an event of any device.
const Event& any_event(CUevent handle) {
  const std::scoped_lock lock(devices_mutex);
  const auto owner =
      std::ranges::find_if(devices(), [&](const Gpu* gpu) { return gpu && gpu->events.contains(handle); });
  if (owner == devices().end()) fail(CUDA_ERROR_INVALID_HANDLE, "the handle is not a live event");
  return (*owner)->events.at(handle);
}

void submit_copy(CUstream stream, size_t bytes, const Work& copy) {
  if (bytes > 0) working_gpu().streams.submit(stream, copy);
}

std::string describe_ptx_error(const InputError& error) {
  const auto describe = [](const Location& location, const std::string& message) {
    return fmt::format("line {}: {}", ptx::line_number(*location.source, location.offset), message);
  };
  std::string text = describe(error.location, error.message);
  for (const Note& note : error.notes) text += "\n  " + describe(note.location, note.message);
  return text;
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

LaunchRequest request_of(const CUlaunchConfig& config) {
  LaunchRequest request{{config.gridDimX, config.gridDimY, config.gridDimZ},
                        {config.blockDimX, config.blockDimY, config.blockDimZ},
                        config.sharedMemBytes};
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    const CUlaunchAttributeValue& value = attribute.value;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      request.starts_early = value.programmaticStreamSerializationAllowed != 0;
    } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      request.cluster = Dim3{value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
      request.is_cooperative = value.cooperative != 0;
    } else if (attribute.id != CU_LAUNCH_ATTRIBUTE_IGNORE) {
      fail(CUDA_ERROR_NOT_SUPPORTED, "the emulator lacks launch attribute {}", static_cast<int>(attribute.id));
    }
  }
  return request;
}

namespace api {

void init(unsigned flags) {
  if (flags != 0) fail(CUDA_ERROR_INVALID_VALUE, "the flags must be 0, found {}", flags);
}
// No PTX is too new for the emulator, which refuses by name each instruction that it lacks.
void driver_get_version(int* version) { *version = INT_MAX; }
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
void ctx_synchronize() { working_gpu().streams.synchronize_all(); }

void module_load_data_ex(CUmodule* module, const void* image, unsigned count, CUjit_option* keys, void** values) {
  const std::scoped_lock lock(loading_mutex);
  Gpu& gpu = uncaptured_gpu("loading a module");
  if (std::string_view(static_cast<const char*>(image)).starts_with("\177ELF")) {
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "the emulator runs only PTX");
  }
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
  const std::scoped_lock lock(loading_mutex);
  Gpu& gpu = working_gpu();
  *function = reinterpret_cast<CUfunction>(gpu.get_function(gpu.modules.at(module), name));
}
void func_set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  const Gpu& gpu = working_gpu();
  set_function_attribute(gpu.function(function), gpu.architecture, attribute, value);
}

void mem_alloc(CUdeviceptr* address, size_t bytes) {
  Gpu& gpu = uncaptured_gpu("allocating memory");
  if (bytes == 0) fail(CUDA_ERROR_INVALID_VALUE, "an allocation can't be empty");
  *address = gpu.memory.allocate(bytes);
}
void mem_free(CUdeviceptr address) {
  Gpu& gpu = current_gpu();
  gpu.streams.synchronize_all();
  if (address != 0) gpu.memory.free(address);
}
void mem_get_info(size_t* available, size_t* total) {
  const GlobalMemory& memory = working_gpu().memory;
  *available = memory.available();
  *total = memory.capacity();
}

// Emulators share nothing, so any address but this device's own gets zeros.
void pointer_get_attributes(unsigned count, CUpointer_attribute* keys, void** values, CUdeviceptr address) {
  const Gpu& gpu = current_gpu();
  const GlobalMemory::Allocation* found = gpu.memory.find(address);
  const Region region = found && found->region.holds(address, 1) ? found->region : Region();
  const std::scoped_lock lock(devices_mutex);
  const auto ordinal = static_cast<int>(std::ranges::find(devices(), &gpu) - devices().begin());
  for (unsigned i = 0; i < count; ++i) {
    const auto give = [&](auto value) { std::memcpy(values[i], &value, sizeof value); };
    switch (keys[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: give(region.size > 0 ? unsigned{CU_MEMORYTYPE_DEVICE} : 0U); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: give(ordinal); break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: give(region.address); break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: give(region.size); break;
      default: fail(CUDA_ERROR_NOT_SUPPORTED, "the emulator lacks pointer attribute {}", static_cast<int>(keys[i]));
    }
  }
}

void mem_host_alloc(void** start, size_t bytes, unsigned /*flags*/) {
  uncaptured_gpu("allocating memory");
  *start = allocate_pinned(bytes);
}
void mem_free_host(void* start) {
  current_gpu().streams.synchronize_all();
  free_pinned(start);
}

void memcpy_htod_async(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  Gpu& gpu = is_pinned(from, bytes) ? working_gpu() : uncaptured_gpu("copying from memory that is not pinned");
  submit_copy(stream, bytes, copy_to_device(gpu.memory, to, from, bytes));
}
void memcpy_dtoh_async(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  Gpu& gpu = is_pinned(to, bytes) ? working_gpu() : uncaptured_gpu("copying to memory that is not pinned");
  submit_copy(stream, bytes, copy_to_host(gpu.memory, to, from, bytes));
  if (!is_pinned(to, bytes)) gpu.streams.synchronize(stream);
}
void read_on_stream(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  submit_copy(stream, bytes, copy_to_host(working_gpu().memory, to, from, bytes));
}
void memcpy_dtod_async(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  submit_copy(stream, bytes, copy_on_device(working_gpu().memory, to, from, bytes));
}
void memset_d8_async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  submit_copy(stream, bytes, fill(working_gpu().memory, to, value, bytes));
}
// These use the legacy stream, and may return before they have written the device's memory.
void memcpy_htod(CUdeviceptr to, const void* from, size_t bytes) {
  Streams& streams = uncaptured_gpu("a synchronous copy").streams;
  memcpy_htod_async(to, from, bytes, nullptr);
  if (is_pinned(from, bytes)) streams.synchronize(nullptr);
}
void memcpy_dtoh(void* to, CUdeviceptr from, size_t bytes) {
  Streams& streams = uncaptured_gpu("a synchronous copy").streams;
  memcpy_dtoh_async(to, from, bytes, nullptr);
  streams.synchronize(nullptr);
}
void memcpy_dtod(CUdeviceptr to, CUdeviceptr from, size_t bytes) { memcpy_dtod_async(to, from, bytes, nullptr); }
void memset_d8(CUdeviceptr to, unsigned char value, size_t bytes) { memset_d8_async(to, value, bytes, nullptr); }

void stream_create(CUstream* stream, unsigned flags) {
  *stream = working_gpu().streams.create((flags & CU_STREAM_NON_BLOCKING) == 0);
}
void stream_destroy(CUstream stream) { current_gpu().streams.destroy(stream); }
void stream_synchronize(CUstream stream) { working_gpu().streams.synchronize(stream); }
void stream_wait_event(CUstream stream, CUevent event, unsigned flags) {
  if (flags != CU_EVENT_WAIT_DEFAULT) fail(CUDA_ERROR_NOT_SUPPORTED, "the emulator lacks waits for external events");
  working_gpu().streams.wait(stream, any_event(event));
}

void stream_is_capturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status =
      working_gpu().streams.is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
}

// Every mode is taken as the strictest.
void stream_begin_capture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  working_gpu().streams.begin_capture(stream);
}
void stream_end_capture(CUstream stream, CUgraph* graph) {
  *graph = nullptr;
  Gpu& gpu = working_gpu();
  *graph = reinterpret_cast<CUgraph>(gpu.graphs.add(std::make_unique<WorkGraph>(gpu.streams.end_capture(stream))));
}
void graph_instantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  if (flags != 0) fail(CUDA_ERROR_NOT_SUPPORTED, "the emulator lacks the flags of graphs");
  Gpu& gpu = uncaptured_gpu("instantiating a graph");
  *executable =
      reinterpret_cast<CUgraphExec>(gpu.executable_graphs.add(std::make_unique<WorkGraph>(gpu.graphs.at(graph))));
}
void graph_launch(CUgraphExec executable, CUstream stream) {
  Gpu& gpu = uncaptured_gpu("launching a graph");
  for (const Work& work : gpu.executable_graphs.at(executable)) gpu.streams.submit(stream, work);
}
void graph_destroy(CUgraph graph) { current_gpu().graphs.remove(graph); }
void graph_exec_destroy(CUgraphExec executable) { current_gpu().executable_graphs.remove(executable); }

void event_create(CUevent* event, unsigned flags) {
  const Event created{.timed = (flags & CU_EVENT_DISABLE_TIMING) == 0};
  *event = reinterpret_cast<CUevent>(working_gpu().events.add(std::make_unique<Event>(created)));
}
void event_destroy(CUevent event) { current_gpu().events.remove(event); }
void event_record(CUevent event, CUstream stream) {
  Gpu& gpu = working_gpu();
  gpu.streams.record(stream, gpu.events.at(event));
}
void event_synchronize(CUevent event) { working_gpu().streams.synchronize(any_event(event)); }
void event_elapsed_time(float* milliseconds, CUevent start, CUevent end) {
  const auto time_of = [](CUevent handle) {
    const Event& event = working_gpu().events.at(handle);
    if (!event.timed || !event.recorded || event.is_captured)
      fail(CUDA_ERROR_INVALID_HANDLE, "the event has recorded no time");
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

void tensor_map_encode_im2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                              const cuuint64_t* extents, const cuuint64_t* strides, const int* lower, const int* upper,
                              cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                              CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                              CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  encode_tensor_map(map, working_gpu().architecture,
                    {type, rank, address, extents, strides, nullptr, steps, interleave, swizzle, promotion, fill,
                     Im2colRequest{lower, upper, channels, pixels}});
}

void max_active_clusters(int* count, CUfunction function, const CUlaunchConfig* config) {
  const Gpu& gpu = working_gpu();
  *count = gpu.max_active_clusters(gpu.function(function), request_of(*config));
}

void launch_kernel(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  Gpu& gpu = working_gpu();
  LaunchRequest request = request_of(*config);
  request.parameters = parameters;
  request.extra = extra;
  gpu.streams.submit(config->hStream, gpu.launch(gpu.function(function), request));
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

CUresult read_on_stream(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return guarded<api::read_on_stream>(to, from, bytes, stream);
}

}  // namespace emulator

Emulator::Emulator(EmulatorOptions options) {
  using emulator::devices;
  const std::scoped_lock lock(emulator::devices_mutex);
  const auto is_taken = [&](const emulator::Gpu* gpu) { return gpu && gpu->number == options.number; };
  while (std::ranges::any_of(devices(), is_taken)) ++options.number;
  gpu_ = std::make_unique<emulator::Gpu>(options);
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

CUdeviceptr Emulator::view(CUdeviceptr address, size_t bytes, Permission permission, int64_t tag) {
  return gpu_->memory.view(address, bytes, permission, tag);
}

void Emulator::resize_view(CUdeviceptr view, size_t bytes) { gpu_->memory.resize_view(view, bytes); }

void Emulator::forget(CUdeviceptr address, size_t bytes) { gpu_->memory.forget(address, bytes); }

std::optional<size_t> Emulator::find_unwritten(CUdeviceptr address, size_t bytes) const {
  return gpu_->memory.find_unwritten(address, bytes);
}

}  // namespace heddle
