#include "runtime/cuda/architectures.h"

#include <algorithm>
#include <charconv>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int kSince80 = Architecture::kCopyAsync | Architecture::kDeepMma | Architecture::kBf16 | Architecture::kTf32;
constexpr int kSince89 = kSince80 | Architecture::kFp8;
constexpr int kSince90 = kSince89 | Architecture::kTma | Architecture::kEarlyStart;
constexpr int kWgmma = Architecture::kWgmma;

// A block's limit is the multiprocessor's shared memory, less the 1 KiB that the system keeps from sm_80 on. The counts
// of multiprocessors are a T4's, then an A100's before sm_90, and an H100's from there on. PTX 7.0 brought `tanh`.
constexpr Architecture kArchitectures[] = {
    {"sm_75", 75, 70, 64 * kKiB, 40},
    {"sm_80", 80, 70, 163 * kKiB, 108, kSince80},
    {"sm_86", 86, 71, 99 * kKiB, 108, kSince80},
    {"sm_87", 87, 74, 163 * kKiB, 108, kSince80},
    {"sm_89", 89, 78, 99 * kKiB, 108, kSince89},
    {"sm_90", 90, 78, 227 * kKiB, 132, kSince90},
    {"sm_90a", 90, 80, 227 * kKiB, 132, kSince90 | kWgmma},
    {"sm_100", 100, 86, 227 * kKiB, 132, kSince90},
    {"sm_100a", 100, 86, 227 * kKiB, 132, kSince90},
    {"sm_103", 103, 88, 227 * kKiB, 132, kSince90},
    {"sm_103a", 103, 88, 227 * kKiB, 132, kSince90},
    {"sm_110", 110, 90, 227 * kKiB, 132, kSince90},
    {"sm_110a", 110, 90, 227 * kKiB, 132, kSince90},
    {"sm_120", 120, 87, 99 * kKiB, 132, kSince90},
    {"sm_120a", 120, 87, 99 * kKiB, 132, kSince90},
    {"sm_121", 121, 88, 99 * kKiB, 132, kSince90},
    {"sm_121a", 121, 88, 99 * kKiB, 132, kSince90},
};

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture* find_architecture(std::string_view name) {
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  return found == std::end(kArchitectures) ? nullptr : found;
}

const Architecture& architecture_named(std::string_view name) {
  if (const Architecture* found = find_architecture(name)) return *found;
  fail_input("unknown GPU architecture {}; expected one of {}", quote(name),
             join(kArchitectures, ", ", [](const Architecture& each) { return each.name; }));
}

const Architecture* architecture_for(int capability) {
  const Architecture* best = nullptr;
  for (const Architecture& each : kArchitectures) {
    if (each.capability == capability || (each.capability < capability && !each.name.ends_with('a'))) best = &each;
  }
  return best;
}

bool runs_on(std::string_view target, const Architecture& device) {
  if (!target.starts_with("sm_")) return false;
  int capability = 0;
  const char* end = target.data() + target.size();
  const auto [rest, error] = std::from_chars(target.data() + 3, end, capability);
  if (error != std::errc() || capability <= 0 || capability > device.capability) return false;
  const std::string_view suffix(rest, end);
  if (suffix == "a") return capability == device.capability;
  if (suffix == "f") return capability / 10 == device.capability / 10;
  return suffix.empty();
}

}  // namespace heddle
