// Happens-before, by vector clocks. An agent is anything that does its work in order: a warp, a queue of asynchronous
// operations, or the phases of an mbarrier. An asynchronous operation is carried out when it is issued, but it is
// stamped with a time of its own agent, which a warp gets to see only through a wait. So it completes as late as is
// legal.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace heddle::emulator {

using Agent = uint32_t;

struct Stamp {
  Agent agent = 0;
  uint32_t time = 0;  // From 1.
  bool operator==(const Stamp&) const = default;
};

class Clock {
 public:
  void clear() { times_.clear(); }

  uint32_t time_of(Agent agent) const { return agent < times_.size() ? times_[agent].seen : 0; }
  bool has_seen(Stamp stamp) const { return stamp.time <= time_of(stamp.agent); }
  // Whether a fence.proxy.async lies between.
  bool has_fenced(Stamp stamp) const { return stamp.agent < times_.size() && stamp.time <= times_[stamp.agent].fenced; }

  void see(Stamp stamp) {
    if (stamp.agent >= times_.size()) times_.resize(stamp.agent + 1);
    times_[stamp.agent].seen = std::max(times_[stamp.agent].seen, stamp.time);
  }
  void join(const Clock& other) {
    if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
    for (size_t i = 0; i < other.times_.size(); ++i) {
      times_[i] = {std::max(times_[i].seen, other.times_[i].seen), std::max(times_[i].fenced, other.times_[i].fenced)};
    }
  }
  void fence_proxy() {
    for (Times& times : times_) times.fenced = times.seen;
  }

 private:
  struct Times {
    uint32_t seen = 0, fenced = 0;
  };
  std::vector<Times> times_;
};

// Copies that are committed in groups, and waited for by group.
class CopyQueue {
 public:
  explicit CopyQueue(Agent agent) : next_{agent, 1} {}

  Stamp next() const { return next_; }
  // The stamp that covers every copy so far, and no later one.
  Stamp close() { return {next_.agent, next_.time++}; }
  void commit() { groups_.push_back(close()); }
  void wait(size_t spared, Clock& clock) {
    if (groups_.size() <= spared) return;
    const auto end = groups_.end() - static_cast<std::ptrdiff_t>(spared);
    clock.see(end[-1]);
    groups_.erase(groups_.begin(), end);
  }

 private:
  Stamp next_;
  std::vector<Stamp> groups_;
};

}  // namespace heddle::emulator
