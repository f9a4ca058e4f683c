#include "runtime/cuda/staging.h"

#include <algorithm>
#include <utility>

#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

// PCIe takes some 50 us for this, which dwarfs the calls, and it stays in the host's cache meanwhile.
constexpr size_t kBufferBytes = 2 << 20;
constexpr int64_t kCacheLine = 64;

}  // namespace

Staging::Staging(const Context& context, CUstream stream) : context_(context), stream_(stream) {
  for (Buffer& buffer : buffers_) {
    buffer = {context.allocate_pinned(kBufferBytes), context.make_event(CU_EVENT_DISABLE_TIMING)};
  }
}

Staging::~Staging() { context_.call(&Driver::stream_synchronize, stream_); }

std::byte* Staging::reserve(size_t bytes) {
  if (bytes > kBufferBytes - used_) {
    context_.require("recording an event", &Driver::event_record, buffers_[0].last_copy.get(), stream_);
    context_.require("waiting for the GPU", &Driver::event_synchronize, buffers_[1].last_copy.get());
    std::swap(buffers_[0], buffers_[1]);
    used_ = 0;
  }
  const size_t start = std::exchange(used_, used_ + round_up(static_cast<int64_t>(bytes), kCacheLine));
  return static_cast<std::byte*>(buffers_[0].memory.get()) + start;
}

void Staging::upload(CUdeviceptr to, std::span<const std::byte> from) {
  for (size_t done = 0; done < from.size(); done += kBufferBytes) {
    const size_t bytes = std::min(from.size() - done, kBufferBytes);
    std::byte* piece = reserve(bytes);
    std::copy_n(&from[done], bytes, piece);
    context_.require("copying to the GPU", &Driver::memcpy_htod_async, to + done, piece, bytes, stream_);
  }
}

void Staging::download(std::span<std::byte> to, CUdeviceptr from) {
  std::span<const std::byte> arriving;
  auto next = to.begin();
  for (size_t done = 0; done < to.size(); done += kBufferBytes) {
    const size_t bytes = std::min(to.size() - done, kBufferBytes);
    std::byte* piece = reserve(bytes);
    context_.require("copying from the GPU", &Driver::memcpy_dtoh_async, piece, from + done, bytes, stream_);
    // The piece before this filled the other buffer.
    if (done > 0) context_.require("waiting for the GPU", &Driver::event_synchronize, buffers_[1].last_copy.get());
    next = std::ranges::copy(std::exchange(arriving, {piece, bytes}), next).out;
  }
  if (to.empty()) return;
  context_.require("waiting for the GPU", &Driver::stream_synchronize, stream_);
  std::ranges::copy(arriving, next);
}

}  // namespace heddle
