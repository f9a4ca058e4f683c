#include "runtime/emulator/machine/memory.h"

#include <algorithm>

#include "runtime/emulator/fault.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/text.h"

namespace heddle::emulator {
namespace {

constexpr uint64_t kGap = 1024;

// Allocation i lies in the middle of slot i. It starts 256 bytes before a multiple of 4 GiB, so it is aligned no more
// than CUDA promises, and 32-bit arithmetic on its address fails at once.
constexpr int kSlotBits = 40;
constexpr uint64_t kFirstAddress = (1ULL << 62) + (1ULL << (kSlotBits - 1)) - 256;
constexpr uint64_t kMaxAllocations = 1 << 22;

uint64_t slot_of(uint64_t address) { return (address >> kSlotBits) - (kFirstAddress >> kSlotBits); }

}  // namespace

uint64_t Layout::add(std::string_view name, uint64_t size, uint64_t alignment) {
  const uint64_t position = round_up(bytes(), alignment);
  regions_.push_back({position + kGap * (regions_.size() + 1), size, position, name});
  return regions_.back().address;
}

const Region* Layout::find(uint64_t address) const {
  const auto found = std::ranges::partition_point(
      regions_, [&](const Region& region) { return region.address + region.size + kGap / 2 <= address; });
  return found != regions_.end() && address + kGap / 2 >= found->address ? &*found : nullptr;
}

uint64_t GlobalMemory::allocate(uint64_t size, std::string_view name) {
  std::unique_ptr<std::byte[]> data;
  if (size <= available() && allocations_.size() < kMaxAllocations) data.reset(new (std::nothrow) std::byte[size]);
  if (!data) fail(CUDA_ERROR_OUT_OF_MEMORY, "the emulator can't allocate {}", plural(size, "byte"));
  std::fill_n(data.get(), size, kPoison);
  const uint64_t address = kFirstAddress + (allocations_.size() << kSlotBits);
  allocations_.push_back({{.address = address, .size = size, .name = name}, std::move(data)});
  used_ += size;
  return address;
}

void GlobalMemory::free(uint64_t address) {
  const Allocation* allocation = find(address);
  if (allocation == nullptr || allocation->region.address != address) {
    fail(CUDA_ERROR_INVALID_VALUE, "0x{:x} is not the start of a live allocation", address);
  }
  used_ -= allocation->region.size;
  allocations_[slot_of(address)] = {};
}

void GlobalMemory::free_all() {
  for (Allocation& allocation : allocations_) allocation = {};
  used_ = 0;
}

const GlobalMemory::Allocation* GlobalMemory::find(uint64_t address) const {
  const uint64_t slot = slot_of(address);
  return slot < allocations_.size() && allocations_[slot].data ? &allocations_[slot] : nullptr;
}

std::byte* GlobalMemory::bytes(uint64_t address, uint64_t size, std::string_view action) const {
  const Allocation* allocation = find(address);
  const Region* region = allocation != nullptr ? &allocation->region : nullptr;
  if (region == nullptr || !region->holds(address, size)) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, describe_stray_access(action, size, Space::Global, address, region));
  }
  return allocation->data.get() + (address - region->address);
}

std::string describe_access(std::string_view action, uint64_t bytes, Space space, uint64_t address,
                            const Region* region) {
  const std::string access = fmt::format("{} of {}", action, plural(bytes, "byte"));
  if (region == nullptr) return fmt::format("{} at {} address 0x{:x}", access, to_string(space), address);
  return fmt::format(
      "{} at offset {} of {} ({})", access, static_cast<int64_t>(address - region->address),
      region->name.empty() ? "an allocation" : fmt::format("{} {}", to_string(space), quote(region->name)),
      plural(region->size, "byte"));
}

std::string describe_stray_access(std::string_view action, uint64_t bytes, Space space, uint64_t address,
                                  const Region* region) {
  return describe_access(action, bytes, space, address, region) +
         (region == nullptr ? ", where nothing is allocated" : " is out of bounds");
}

}  // namespace heddle::emulator
