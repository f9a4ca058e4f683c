#include "runtime/execution/shared_weights.h"

#include <algorithm>
#include <map>
#include <tuple>

#include <unistd.h>

#include "runtime/program/inspect.h"

namespace heddle {
namespace {

bool only_makes_weights(const Instruction& instruction) {
  const auto* loop = std::get_if<Loop>(&instruction.action);
  if (std::holds_alternative<ReadSize>(instruction.action) || std::holds_alternative<SetSize>(instruction.action) ||
      (loop && loop->count >= 0))
    return false;
  return std::ranges::none_of(slices_of(instruction), [](const SliceUse& use) {
    return use.written && (use.slice.storage == Storage::Output || use.slice.storage == Storage::Variable);
  });
}

bool changes_weights(const Instruction& instruction) {
  return std::ranges::any_of(slices_of(instruction),
                             [](const SliceUse& use) { return use.written && use.slice.storage == Storage::Prepared; });
}

// A forked process has none of its parent's, whose locks it may have found taken.
struct WeightsInUse {
  std::mutex mutex;
  std::map<std::tuple<pid_t, DeviceKind, int, std::string>, std::weak_ptr<SharedWeights>> by_key;
};

}  // namespace

std::shared_ptr<SharedWeights> weights_for(const Program& program, const Device& device) {
  // Each emulated session has a device of its own.
  if (device.weights_key.empty() || device.kind == DeviceKind::Emulator) return nullptr;
  if (!std::ranges::all_of(program.prepare, only_makes_weights) || std::ranges::any_of(program.step, changes_weights))
    return nullptr;
  static auto* const all = new WeightsInUse;  // A static session may outlive a static map.
  const std::scoped_lock lock(all->mutex);
  std::erase_if(all->by_key, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<SharedWeights>& entry = all->by_key[{getpid(), device.kind, device.ordinal, device.weights_key}];
  std::shared_ptr<SharedWeights> weights = entry.lock();
  if (!weights) entry = weights = std::make_shared<SharedWeights>();
  return weights;
}

}  // namespace heddle
