// The device's global memory. Its addresses are never reused, and are not valid on the host.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "runtime/emulator/machine/memory.h"
#include "runtime/emulator/machine/permission.h"

namespace heddle::emulator {

// The bytes of one allocation, and what the checks know of them.
class GlobalStorage {
 public:
  explicit GlobalStorage(uint64_t size);

  std::byte* data() const { return data_.get(); }
  // Two words for each piece, for GlobalRaces. They start as zero.
  uint32_t* claims() const { return static_cast<uint32_t*>(shadow_.get()); }
  uint32_t* claiming_ops() const { return claims() + size_; }
  void forget_claims();

  // The first of these bytes that nothing has written.
  std::optional<uint64_t> find_unwritten(uint64_t position, uint64_t bytes) const;
  // Threads may call this at once, for different bytes.
  void mark_written(uint64_t position, uint64_t bytes);
  // For the host alone.
  void set_written(uint64_t position, uint64_t bytes, bool written);

  // How many kernels may write it that the host has not yet waited for.
  std::atomic<int> writers_in_flight = 0;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* pages) const;
  };
  uint8_t* flags() const { return reinterpret_cast<uint8_t*>(claiming_ops() + size_); }

  uint64_t size_;
  std::unique_ptr<std::byte[]> data_;
  std::unique_ptr<void, Unmap>
      shadow_;  // The claims, their ops, then a flag for each byte. A page takes no room until it is used.
  bool is_all_written_ = false;  // The flags then mean nothing.
};

class GlobalMemory {
 public:
  // An allocation, or a view of part of one.
  struct Allocation {
    Region region;
    std::shared_ptr<GlobalStorage> storage;  // Null once freed.
    Permission permission = Permission::Update;

    uint64_t position_of(uint64_t address) const { return region.position + address - region.address; }
  };

  explicit GlobalMemory(uint64_t capacity, int device_number = 0);

  uint64_t allocate(uint64_t size, std::string_view name = {});
  // Another address for these bytes, aligned like theirs, with nothing mapped on either side. It lasts as they do.
  // Equal arguments give the same view, and `tag` serves only to tell views apart.
  uint64_t view(uint64_t address, uint64_t size, Permission permission, int64_t tag = 0);
  // The size must be at most the one that the view was made with.
  void resize_view(uint64_t view, uint64_t size) { allocations_[slot_at(view)].region.size = size; }
  void free(uint64_t address);
  void free_all();
  uint64_t capacity() const { return capacity_; }
  uint64_t available() const { return capacity_ - used_; }

  // The live allocation that holds the address, or whose margin does; else null.
  const Allocation* find(uint64_t address) const;
  // Those that a launch's parameters point into, taking every 8 bytes for an address.
  std::vector<const Allocation*> pointed_to(std::span<const std::byte> parameters) const;

  // For the host's copies.
  const std::byte* read(uint64_t address, uint64_t size) const;
  std::byte* write(uint64_t address, uint64_t size) const;
  // What nothing wrote stays so in the copy.
  void copy(uint64_t to, uint64_t from, uint64_t size) const;
  // From now on the bytes count as never written.
  void forget(uint64_t address, uint64_t size) const;
  // The offset of the first of these bytes that nothing has written.
  std::optional<uint64_t> find_unwritten(uint64_t address, uint64_t size) const;

  // Empties the views to be filled that a launch's parameters point to. Returns the first of `clusters` numbers for
  // GlobalRaces, which no claim has yet.
  uint32_t begin_launch(std::span<const std::byte> parameters, uint64_t clusters);

 private:
  const Allocation& holder(uint64_t address, uint64_t size, Action action) const;
  uint64_t add(Allocation allocation);

  uint64_t slot_at(uint64_t address) const;

  std::vector<Allocation> allocations_;
  uint64_t first_address_;
  std::map<std::tuple<uint64_t, uint64_t, Permission, int64_t>, uint64_t> views_;
  uint64_t capacity_;
  uint64_t used_ = 0;
  uint32_t next_claimant_ = 1;
};

}  // namespace heddle::emulator
