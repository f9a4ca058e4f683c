#include "runtime/cuda/result_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

constexpr size_t kMostReturned = 64, kMostReturnedBytes = 64 << 20;

// Sizes that are within an eighth of each other share their blocks.
size_t block_size(size_t bytes) {
  constexpr size_t kLeast = 512;
  return round_up(static_cast<int64_t>(std::max(bytes, kLeast)),
                  static_cast<int64_t>(std::max(std::bit_floor(bytes) / 8, kLeast)));
}

}  // namespace

void ResultPool::close() {
  free_all(idle_);
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  free_returned();
}

void ResultPool::free_returned() {
  if (!returned_.empty()) context_->wait_for_all();
  free_all(returned_);
}

void ResultPool::give_back(size_t size, CUdeviceptr address) {
  const std::scoped_lock lock(mutex_);
  returned_.emplace(size, address);
  returned_bytes_ += size;
  if (is_closed_) free_returned();
}

void ResultPool::free_all(Blocks& blocks) {
  for (const auto& [size, address] : std::exchange(blocks, {})) context_->call(&Driver::mem_free, address);
}

std::optional<CUdeviceptr> ResultPool::find_block(size_t size) {
  const auto reclaim = [&](bool is_urgent) {
    std::unique_lock lock(mutex_);
    if (!is_urgent && returned_.size() < kMostReturned && returned_bytes_ < kMostReturnedBytes) return;
    Blocks returned = std::exchange(returned_, {});
    returned_bytes_ = 0;
    lock.unlock();
    const CUresult result = context_->wait_for_all();
    free_all(idle_);  // No step has wanted those since the last time.
    idle_ = std::move(returned);
    if (is_urgent || result != CUDA_SUCCESS) free_all(idle_);
  };
  if (!idle_.contains(size)) reclaim(false);
  if (auto block = idle_.extract(size)) return block.mapped();
  CUdeviceptr address = 0;
  CUresult result = context_->call(&Driver::mem_alloc, &address, size);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    reclaim(true);
    result = context_->call(&Driver::mem_alloc, &address, size);
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return std::nullopt;
  context_->require(result, "allocating memory");
  return address;
}

std::shared_ptr<const CUdeviceptr> ResultPool::take(size_t bytes) {
  const size_t size = block_size(bytes);
  const std::optional<CUdeviceptr> address = find_block(size);
  if (!address) return nullptr;
  return {new CUdeviceptr(*address), [pool = shared_from_this(), size](const CUdeviceptr* block) {
            pool->give_back(size, *block);
            delete block;
          }};
}

}  // namespace heddle
