#include "runtime/emulator/machine/history.h"

#include <bit>

namespace heddle::emulator {
namespace {

constexpr size_t kSpareRecords = 1 << 14;

}  // namespace

void History::reset(size_t bytes, int grain) {
  shift_ = std::countr_zero(static_cast<unsigned>(grain));
  pieces_.assign((bytes + grain - 1) >> shift_, kUntouched);
  records_.assign(1, {});
  most_records_ = kSpareRecords;
}

void History::begin(const Touch& touch, const Clock& clock) {
  if (records_.size() > most_records_) drop_unreachable();
  touch_ = touch;
  clock_ = &clock;
  ++access_;
  from_ = kNone;
  met_doubt_ = false;
  if (!touch.writes) return;
  written_ = records_.size();
  records_.push_back({.touch = touch, .write = written_, .successor = written_, .decided_by = access_});
}

bool History::races_with(const Touch& earlier) const {
  return !clock_->has_seen(earlier.stamp) && !(earlier.is_strong && touch_.is_strong);
}

// An ordinary read needs no proxy fence before a bulk copy overwrites it: its value has arrived when it is released.
std::optional<History::Conflict> History::find_conflict(Index head) const {
  const Index write = records_[head].write;
  for (Index each = touch_.writes ? head : write; each != kUntouched; each = records_[each].previous) {
    if (races_with(records_[each].touch)) return Conflict{.earlier = records_[each].touch};
  }
  const Touch& earlier = records_[write].touch;
  if (touch_.proxy == Proxy::Async && write != kUntouched && earlier.proxy != Proxy::Async &&
      !clock_->has_fenced(earlier.stamp)) {
    return Conflict{.earlier = earlier, .lacks_fence = true};
  }
  return std::nullopt;
}

History::Index History::add_read(Index head) {
  const Index write = records_[head].write;
  met_doubt_ |= write == kUntouched || records_[write].touch.is_doubtful;
  if (head != write && records_[head].touch.stamp == touch_.stamp) return head;
  // Whatever comes after this read also comes after those that it has seen, and those of its own agent.
  const auto is_covered = [&](Stamp stamp) { return stamp.agent == touch_.stamp.agent || clock_->has_seen(stamp); };
  while (head != write && is_covered(records_[head].touch.stamp)) head = records_[head].previous;
  const Index added = records_.size();
  records_.push_back({touch_, head, write, added, access_});
  return added;
}

bool History::decide(size_t piece) {
  const Index head = pieces_[piece];
  if (records_[head].decided_by != access_) {
    if (const std::optional<Conflict> found = find_conflict(head)) {
      conflict_ = *found;
      conflict_.position = piece << shift_;
      return false;
    }
    const Index successor = touch_.writes ? written_ : add_read(head);
    records_[head].successor = successor;
    records_[head].decided_by = access_;
  }
  from_ = head;
  to_ = records_[head].successor;
  return true;
}

bool History::record_repeat(size_t position, size_t bytes) {
  const Touch* earlier = last_write(conflict_.position);
  if (earlier == nullptr || !races_with(*earlier)) return false;
  std::fill_n(&pieces_[position >> shift_], bytes >> shift_, written_);
  return true;
}

const Touch* History::last_write(size_t position) const {
  const Index write = records_[pieces_[position >> shift_]].write;
  return write == kUntouched ? nullptr : &records_[write].touch;
}

// A record points only to itself and to older ones, so one pass renumbers them.
void History::drop_unreachable() {
  std::vector<Index> places(records_.size(), kNone);
  places[kUntouched] = 0;
  for (Index each : pieces_) {
    for (; places[each] == kNone; each = records_[each].previous) places[each] = 0;
  }
  Index count = 0;
  for (Index old = 0; old < places.size(); ++old) {
    if (places[old] == kNone) continue;
    places[old] = count;
    const Record& record = records_[old];
    records_[count++] = {record.touch, places[record.previous], places[record.write]};
  }
  records_.resize(count);
  for (Index& each : pieces_) each = places[each];
  most_records_ = 2 * size_t{count} + kSpareRecords;
}

}  // namespace heddle::emulator
