#include "tests/runtime/caller.h"

#include <bit>
#include <cstdlib>
#include <cstring>

#include <dlfcn.h>
#include <doctest/doctest.h>
#include <malloc.h>

#include "runtime/program/file.h"
#include "runtime/support/arithmetic.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

void* find_call_counter() {
  static void* const function =
      find_cuda_driver() ? dlsym(dlopen("libcuda.so.1", RTLD_NOW), "stand_in_calls") : nullptr;
  return function;
}

}  // namespace

Caller::Caller(std::string device) : device_(std::move(device)) {
  if (device_ == "cuda") context_ = std::make_unique<Context>(cuda_driver(), 0);
}

SessionOwner Caller::load(const Program& program) const {
  const TemporaryFolder folder;
  write_program(folder / "program", program);
  return load(folder / "program");
}

SessionOwner Caller::load(const std::string& path) const {
  heddle_session* session = nullptr;
  REQUIRE(said(heddle_load(path.c_str(), device_.c_str(), 1, &session)) == "ok");
  return {session, heddle_free};
}

float* Caller::allocate(const Floats& values) {
  const int64_t bytes = std::ssize(values) * 4;
  if (is_gpu()) {
    CUdeviceptr address = 0;
    context_->require("allocating", &Driver::mem_alloc, &address, bytes);
    allocations_.emplace_back(std::bit_cast<void*>(address),
                              [this, address](void*) { context_->call(&Driver::mem_free, address); });
  } else {
    allocations_.emplace_back(std::aligned_alloc(kBufferAlignment, round_up(bytes, kBufferAlignment)), std::free);
  }
  write(allocations_.back().get(), values);
  return static_cast<float*>(allocations_.back().get());
}

void Caller::write(void* to, const Floats& values) const {
  if (!is_gpu()) return void(std::memcpy(to, values.data(), values.size() * 4));
  context_->require("writing", &Driver::memcpy_htod, std::bit_cast<CUdeviceptr>(to), values.data(), values.size() * 4);
  context_->require("waiting", &Driver::stream_synchronize, nullptr);
}

Floats Caller::read(const void* from, size_t count) const {
  Floats values(count);
  if (is_gpu()) {
    context_->require("reading", &Driver::memcpy_dtoh, values.data(), std::bit_cast<CUdeviceptr>(from), count * 4);
  } else {
    std::memcpy(values.data(), from, count * 4);
  }
  return values;
}

int64_t Caller::bytes_in_use() const {
  if (!is_gpu()) return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  size_t available = 0, total = 0;
  context_->require("measuring", &Driver::mem_get_info, &available, &total);
  return static_cast<int64_t>(total - available);
}

int64_t Caller::calls(const char* function) {
  const int64_t count = reinterpret_cast<long (*)(const char*)>(find_call_counter())(function);
  REQUIRE(count >= 0);
  return count;
}

bool has_stand_in() { return find_call_counter() != nullptr; }

void for_each_caller(const std::function<void(Caller&)>& test) {
  for (const std::string device : {"cpu", "cuda"}) {
    if (device == "cuda" && !find_cuda_driver()) continue;
    CAPTURE(device);
    Caller caller(device);
    test(caller);
  }
}

std::string said(heddle_status status) {
  return status == HEDDLE_OK ? "ok" : std::to_string(status) + ": " + heddle_last_error();
}

std::string bind_dense(const SessionOwner& session, const char* name, const Shape& shape, const void* data) {
  return said(heddle_bind_device_input(session.get(), name, shape.size(), shape.data(), nullptr, data,
                                       element_count(shape) * 4));
}

Floats output_of(const SessionOwner& session, const char* name) {
  size_t bytes = 0;
  REQUIRE(said(heddle_output_shape(session.get(), name, nullptr, &bytes)) == "ok");
  Floats values(bytes / 4);
  REQUIRE(said(heddle_read_output(session.get(), name, values.data(), bytes)) == "ok");
  return values;
}

}  // namespace heddle::testing
