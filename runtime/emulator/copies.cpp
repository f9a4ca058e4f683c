#include "runtime/emulator/copies.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <mutex>
#include <span>

#include "runtime/support/checksum.h"

namespace heddle::emulator {
namespace {

using HostBytes = std::span<const std::byte>;

struct Loan {
  HostBytes bytes;
  bool is_written;
};

struct PinnedMemory {
  std::mutex mutex;
  std::map<const std::byte*, std::pair<std::unique_ptr<std::byte[]>, size_t>, std::greater<>> allocations;
  std::list<Loan> loans;  // To the copies in flight.
};

// It is never destroyed, so that it outlives even a static Emulator.
PinnedMemory& pinned() {
  static auto* const memory = new PinnedMemory;
  return *memory;
}

void refuse_if_lent(const Loan& wanted, std::string_view what) {
  const auto clashes = [&](const Loan& loan) {
    return (loan.is_written || wanted.is_written) &&
           std::less()(loan.bytes.data(), wanted.bytes.data() + wanted.bytes.size()) &&
           std::less()(wanted.bytes.data(), loan.bytes.data() + loan.bytes.size());
  };
  if (std::ranges::none_of(pinned().loans, clashes)) return;
  fail(CUDA_ERROR_LAUNCH_FAILED, "{} pinned memory before the host has waited for an earlier copy that uses it", what);
}

// Returns what to call when the copy has arrived.
std::function<void()> lend(const Loan& loan) {
  const auto sum = [bytes = loan.bytes] {
    return checksum({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  };
  const std::scoped_lock lock(pinned().mutex);
  refuse_if_lent(loan, "a copy uses");
  return [sum, before = sum(), entry = pinned().loans.insert(pinned().loans.end(), loan)] {
    const std::scoped_lock later_lock(pinned().mutex);
    pinned().loans.erase(entry);
    if (sum() != before)
      fail(CUDA_ERROR_LAUNCH_FAILED, "the host wrote to pinned memory while a copy of it was in flight");
  };
}

}  // namespace

void* allocate_pinned(size_t bytes) {
  auto data = std::make_unique_for_overwrite<std::byte[]>(bytes);
  std::byte* start = data.get();
  const std::scoped_lock lock(pinned().mutex);
  pinned().allocations.try_emplace(start, std::move(data), bytes);
  return start;
}

void free_pinned(void* start) {
  const std::scoped_lock lock(pinned().mutex);
  const auto found = pinned().allocations.find(static_cast<const std::byte*>(start));
  if (found == pinned().allocations.end()) fail(CUDA_ERROR_INVALID_VALUE, "this is not the start of pinned memory");
  refuse_if_lent({{found->first, found->second.second}, true}, "the host frees");
  pinned().allocations.erase(found);
}

bool is_pinned(const void* start, size_t bytes) {
  const std::scoped_lock lock(pinned().mutex);
  const auto found = pinned().allocations.lower_bound(static_cast<const std::byte*>(start));
  if (found == pinned().allocations.end()) return false;
  const size_t offset = reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(found->first);
  const size_t size = found->second.second;
  if (offset < size && bytes > size - offset)
    fail(CUDA_ERROR_INVALID_VALUE, "a copy runs past the end of pinned memory");
  return offset < size;
}

Work copy_to_device(GlobalMemory& memory, CUdeviceptr to, const void* from, size_t bytes) {
  return {"a copy from the host", [=, &memory] {
            std::memcpy(memory.write(to, bytes), from, bytes);
            Effects effects{{extent_at(memory, to, bytes, true)}};
            if (is_pinned(from, bytes))
              effects.on_arrival = lend({{static_cast<const std::byte*>(from), bytes}, false});
            return effects;
          }};
}

Work copy_to_host(GlobalMemory& memory, void* to, CUdeviceptr from, size_t bytes) {
  return {"a copy to the host", [=, &memory] {
            const std::byte* source = memory.read(from, bytes);
            auto* destination = static_cast<std::byte*>(to);
            Effects effects{{extent_at(memory, from, bytes, false)}};
            if (!is_pinned(to, bytes)) {
              std::memcpy(to, source, bytes);
              return effects;
            }
            std::fill_n(destination, bytes, kPoison);
            effects.on_arrival = [give_back = lend({{destination, bytes}, true}),
                                  data = std::vector(source, source + bytes), destination] {
              give_back();
              std::ranges::copy(data, destination);
            };
            return effects;
          }};
}

Work copy_on_device(GlobalMemory& memory, CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return {"a copy", [=, &memory] {
            if (to != from && (to - from < bytes || from - to < bytes)) {
              fail(CUDA_ERROR_INVALID_VALUE, "the source and destination of a copy overlap");
            }
            memory.copy(to, from, bytes);
            return Effects{{extent_at(memory, from, bytes, false), extent_at(memory, to, bytes, true)}};
          }};
}

Work fill(GlobalMemory& memory, CUdeviceptr to, unsigned char value, size_t bytes) {
  return {"a fill", [=, &memory] {
            std::memset(memory.write(to, bytes), value, bytes);
            return Effects{{extent_at(memory, to, bytes, true)}};
          }};
}

}  // namespace heddle::emulator
