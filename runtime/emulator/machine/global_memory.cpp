#include "runtime/emulator/machine/global_memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <sys/mman.h>

#include "runtime/emulator/machine/fault.h"
#include "runtime/emulator/machine/global_races.h"
#include "runtime/support/text.h"

namespace heddle::emulator {
namespace {

// Allocation i lies in the middle of slot i. It starts 256 bytes before a multiple of 4 GiB, so it is aligned no more
// than CUDA promises, and 32-bit arithmetic on its address fails at once.
constexpr int kSlotBits = 40;
constexpr uint64_t kAlignment = 256;
constexpr uint64_t kFirstAddress = (1ULL << 62) + (1ULL << (kSlotBits - 1)) - kAlignment;
constexpr uint64_t kMaxAllocations = 1 << 22;

// Each device's slots start this many after those of the one before.
constexpr uint64_t kDeviceSlots = 1 << 14;
// So many keep all addresses below 2^64.
constexpr int kDeviceNumbers = 256;

[[noreturn]] void fail_to_allocate(uint64_t size) {
  fail(CUDA_ERROR_OUT_OF_MEMORY, "the emulator can't allocate {}", plural(size, "byte"));
}

}  // namespace

void GlobalStorage::Unmap::operator()(void* pages) const { munmap(pages, bytes); }

GlobalStorage::GlobalStorage(uint64_t size) : size_(size), data_(new (std::nothrow) std::byte[size]) {
  const size_t bytes = size * (2 * sizeof(uint32_t) + 1) + 1;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages != MAP_FAILED) shadow_ = {pages, Unmap{bytes}};
  if (!data_ || !shadow_) fail_to_allocate(size);
  std::fill_n(data(), size, kPoison);
}

void GlobalStorage::forget_claims() {
  std::replace_if(claims(), claims() + size_, [](uint32_t claim) { return claim != 0; }, 0);
}

std::optional<uint64_t> GlobalStorage::find_unwritten(uint64_t position, uint64_t bytes) const {
  const void* found = is_all_written_ ? nullptr : std::memchr(flags() + position, 0, bytes);
  return found == nullptr ? std::nullopt : std::optional<uint64_t>(static_cast<const uint8_t*>(found) - flags());
}

void GlobalStorage::mark_written(uint64_t position, uint64_t bytes) {
  if (!is_all_written_) std::memset(flags() + position, 1, bytes);
}

void GlobalStorage::set_written(uint64_t position, uint64_t bytes, bool written) {
  if (written && bytes == size_) is_all_written_ = true;
  if (written) return mark_written(position, bytes);
  if (std::exchange(is_all_written_, false)) mark_written(0, size_);
  std::memset(flags() + position, 0, bytes);
  std::fill_n(data() + position, bytes, kPoison);
}

uint64_t GlobalMemory::add(Allocation allocation) {
  if (allocations_.size() == kMaxAllocations) fail_to_allocate(allocation.region.size);
  allocation.region.address =
      first_address_ + (allocations_.size() << kSlotBits) + allocation.region.position % kAlignment;
  return allocations_.emplace_back(std::move(allocation)).region.address;
}

GlobalMemory::GlobalMemory(uint64_t capacity, int device_number)
    : first_address_(kFirstAddress + (device_number % kDeviceNumbers * kDeviceSlots << kSlotBits)),
      capacity_(capacity) {}

uint64_t GlobalMemory::slot_at(uint64_t address) const {
  return (address >> kSlotBits) - (first_address_ >> kSlotBits);
}

uint64_t GlobalMemory::allocate(uint64_t size, std::string_view name) {
  if (size > available()) fail_to_allocate(size);
  const uint64_t address = add({{.size = size, .name = name}, std::make_shared<GlobalStorage>(size)});
  used_ += size;
  return address;
}

uint64_t GlobalMemory::view(uint64_t address, uint64_t size, Permission permission, int64_t tag) {
  const Allocation& whole = holder(address, size, Action::Read);
  uint64_t& viewed = views_[{address, size, permission, tag}];
  if (viewed == 0) {
    viewed = add({{.size = size, .position = whole.position_of(address), .is_view = true}, whole.storage, permission});
  }
  return viewed;
}

void GlobalMemory::free(uint64_t address) {
  const Allocation* allocation = find(address);
  if (allocation == nullptr || allocation->region.address != address || allocation->region.is_view) {
    fail(CUDA_ERROR_INVALID_VALUE, "0x{:x} is not the start of a live allocation", address);
  }
  used_ -= allocation->region.size;
  auto view = views_.lower_bound({address, 0, {}, INT64_MIN});
  for (; view != views_.end() && slot_at(std::get<0>(view->first)) == slot_at(address); view = views_.erase(view)) {
    if (view->second != 0) allocations_[slot_at(view->second)] = {};
  }
  allocations_[slot_at(address)] = {};
}

void GlobalMemory::free_all() {
  for (Allocation& allocation : allocations_) allocation = {};
  views_.clear();
  used_ = 0;
}

const GlobalMemory::Allocation* GlobalMemory::find(uint64_t address) const {
  const uint64_t slot = slot_at(address);
  return slot < allocations_.size() && allocations_[slot].storage ? &allocations_[slot] : nullptr;
}

std::vector<const GlobalMemory::Allocation*> GlobalMemory::pointed_to(std::span<const std::byte> parameters) const {
  std::vector<const Allocation*> found;
  for (uint64_t address = 0; parameters.size() >= sizeof address; parameters = parameters.subspan(sizeof address)) {
    std::memcpy(&address, parameters.data(), sizeof address);
    const Allocation* allocation = find(address);
    if (allocation != nullptr && allocation->region.holds(address, 1)) found.push_back(allocation);
  }
  return found;
}

const GlobalMemory::Allocation& GlobalMemory::holder(uint64_t address, uint64_t size, Action action) const {
  const Allocation* allocation = find(address);
  const Region* region = allocation != nullptr ? &allocation->region : nullptr;
  if (region == nullptr || !region->holds(address, size)) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, describe_stray_access(action, size, Space::Global, address, region));
  }
  return *allocation;
}

const std::byte* GlobalMemory::read(uint64_t address, uint64_t size) const {
  const Allocation& allocation = holder(address, size, Action::Read);
  return allocation.storage->data() + allocation.position_of(address);
}

std::byte* GlobalMemory::write(uint64_t address, uint64_t size) const {
  const Allocation& allocation = holder(address, size, Action::Write);
  allocation.storage->set_written(allocation.position_of(address), size, true);
  return allocation.storage->data() + allocation.position_of(address);
}

void GlobalMemory::copy(uint64_t to, uint64_t from, uint64_t size) const {
  const std::byte* bytes = read(from, size);
  const Allocation& destination = holder(to, size, Action::Write);
  const uint64_t position = destination.position_of(to);
  if (bytes == destination.storage->data() + position) return;
  std::memmove(write(to, size), bytes, size);
  for (uint64_t done = 0; const auto gap = find_unwritten(from + done, size - done); done += *gap + 1) {
    destination.storage->set_written(position + done + *gap, 1, false);
  }
}

void GlobalMemory::forget(uint64_t address, uint64_t size) const {
  const Allocation& allocation = holder(address, size, Action::Write);
  allocation.storage->set_written(allocation.position_of(address), size, false);
}

std::optional<uint64_t> GlobalMemory::find_unwritten(uint64_t address, uint64_t size) const {
  const Allocation& allocation = holder(address, size, Action::Read);
  const uint64_t position = allocation.position_of(address);
  const std::optional<uint64_t> found = allocation.storage->find_unwritten(position, size);
  return found ? std::optional(*found - position) : std::nullopt;
}

uint32_t GlobalMemory::begin_launch(std::span<const std::byte> parameters, uint64_t clusters) {
  for (const Allocation* view : pointed_to(parameters)) {
    if (view->permission == Permission::Fill)
      view->storage->set_written(view->region.position, view->region.size, false);
  }
  if (next_claimant_ > GlobalRaces::kMaxClusters) {
    for (const Allocation& each : allocations_) {
      if (each.storage && !each.region.is_view) each.storage->forget_claims();
    }
    next_claimant_ = 1;
  }
  return std::exchange(next_claimant_, next_claimant_ + std::min<uint64_t>(clusters, GlobalRaces::kMaxClusters));
}

}  // namespace heddle::emulator
