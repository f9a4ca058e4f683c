// Copies between the host and one stream, through two buffers of pinned memory. The host fills or empties one while the
// GPU works on the other, and small uploads share a buffer, so they wait for nothing.
#pragma once

#include <array>
#include <span>

#include "runtime/cuda/context.h"

namespace heddle {

class Staging {
 public:
  // The stream must outlive it.
  Staging(const Context& context, CUstream stream);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  // Returns when `from` has been read, which may be long before the stream reaches the copy.
  void upload(CUdeviceptr to, std::span<const std::byte> from);
  // Waits for the stream.
  void download(std::span<std::byte> to, CUdeviceptr from);

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    std::shared_ptr<CUevent_st> last_copy;
  };

  // Room for a piece of at most one buffer's size, which no copy in flight uses.
  std::byte* reserve(size_t bytes);

  const Context& context_;
  CUstream stream_;
  std::array<Buffer, 2> buffers_;  // The first is being filled.
  size_t used_ = 0;
};

}  // namespace heddle
