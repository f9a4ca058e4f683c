// GPU memory for results that a caller keeps, and gives back whenever it likes.
//
// The driver takes far longer to allocate and free than a small step takes to run, so blocks are used again. But when
// one comes back, the caller's own kernels may still be reading it, on streams that we don't know. So blocks wait aside
// until there are enough to be worth one wait for the whole GPU.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/cuda/context.h"

namespace heddle {

class ResultPool : public std::enable_shared_from_this<ResultPool> {
 public:
  explicit ResultPool(std::shared_ptr<const Context> context) : context_(std::move(context)) {}
  ResultPool(const ResultPool&) = delete;
  ResultPool& operator=(const ResultPool&) = delete;

  // It is null if there is no room. Its last owner may be on any thread, and may outlive the session.
  std::shared_ptr<const CUdeviceptr> take(size_t bytes);
  // The thread that takes blocks calls this when it will take no more. Blocks are then freed as they come back.
  void close();

 private:
  using Blocks = std::multimap<size_t, CUdeviceptr>;  // By their sizes.

  std::optional<CUdeviceptr> find_block(size_t size);
  void give_back(size_t size, CUdeviceptr address);
  void free_all(Blocks& blocks);
  void free_returned();  // The caller holds the mutex.

  std::shared_ptr<const Context> context_;
  std::mutex mutex_;
  Blocks returned_;
  size_t returned_bytes_ = 0;
  bool is_closed_ = false;
  Blocks idle_;  // Only the thread that takes blocks uses these.
};

}  // namespace heddle
