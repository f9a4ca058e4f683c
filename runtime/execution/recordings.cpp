#include "runtime/execution/recordings.h"

#include <algorithm>
#include <bit>

#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

constexpr size_t kMostRecordings = 64;

// From an eighth to a quarter more. All the amounts of a step get their room at once, so those that grow together
// outgrow it together. A few blocks get none, since each may stand for a whole plane of the grid.
int64_t with_room(int64_t value, const StepNeeds::Amount& amount) {
  const int64_t groups = ceil_div(value, amount.multiple), least = groups + (groups + 4) / 8;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(least)) / 8);
  return std::min(round_up(least, std::max<int64_t>(step, 1)) * amount.multiple, amount.capacity);
}

bool fits(const Recording& recording, const StepNeeds& needs) {
  const auto suits = [](int64_t recorded, const StepNeeds::Amount& amount) {
    return recorded >= *amount.live && recorded <= with_room(with_room(*amount.live, amount), amount);
  };
  return recording.exact == needs.exact && std::ranges::equal(recording.amounts, needs.amounts, suits);
}

}  // namespace

Recording& Recordings::find(const StepNeeds& needs) {
  const auto found =
      std::find_if(recordings_.rbegin(), recordings_.rend(), [&](const Recording& each) { return fits(each, needs); });
  if (found != recordings_.rend()) {
    std::rotate(found.base() - 1, found.base(), recordings_.end());
    return recordings_.back();
  }
  if (recordings_.size() == kMostRecordings) recordings_.erase(recordings_.begin());
  Recording& added = recordings_.emplace_back(needs.exact);
  for (const StepNeeds::Amount& amount : needs.amounts) added.amounts.push_back(with_room(*amount.live, amount));
  return added;
}

}  // namespace heddle
