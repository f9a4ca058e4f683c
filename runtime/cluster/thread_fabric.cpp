// The devices of a transfer meet, and the last to come does the work for all.
#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <span>

#include "runtime/cluster/fabric.h"
#include "runtime/program/parts.h"

namespace heddle {
namespace {

struct Side {
  const Transfer* transfer = nullptr;
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
};

template <class Number>
void add_as(std::byte* total, const std::byte* term, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += sizeof(Number)) {
    Number a, b;
    std::memcpy(&a, total + offset, sizeof a);
    std::memcpy(&b, term + offset, sizeof b);
    a += b;
    std::memcpy(total + offset, &a, sizeof a);
  }
}

// Unsigned sums wrap, and have the bits of signed ones.
void add(DType dtype, std::byte* total, const std::byte* term, size_t bytes) {
  const bool is_wide = size_of(dtype) == sizeof(uint64_t);
  const auto sum = is_float(dtype) ? (is_wide ? add_as<double> : add_as<float>)
                   : is_wide       ? add_as<uint64_t>
                                   : add_as<uint32_t>;
  sum(total, term, bytes);
}

void deliver(std::span<const Side> sides, size_t receiver) {
  using enum Transfer::Kind;
  const Transfer& transfer = *sides[receiver].transfer;
  const size_t bytes = transfer.to.bytes, block = bytes / sides.size();
  std::byte* to = sides[receiver].to;
  for (size_t sender = 0; sender < sides.size(); ++sender) {
    const std::byte* from = sides[sender].from;
    switch (transfer.kind) {
      case Send: break;
      case Receive:
        if (sender != receiver) std::memcpy(to, from, bytes);
        break;
      case AllGather: std::memcpy(to + sender * block, from, block); break;
      case AllToAll: std::memcpy(to + sender * block, from + receiver * block, block); break;
      case ReduceScatter: from += receiver * bytes; [[fallthrough]];
      case AllReduce: sender == 0 ? void(std::memcpy(to, from, bytes)) : add(transfer.dtype, to, from, bytes); break;
    }
  }
}

class ThreadFabric final : public Fabric {
 public:
  void run(const Transfer& transfer, int32_t device, const std::byte* from, std::byte* to) override {
    std::unique_lock lock(mutex_);
    if (is_abandoned_) throw Abandoned();
    Meeting& meeting = meetings_[transfer.devices];
    meeting.sides.resize(transfer.devices.size());
    meeting.sides[std::ranges::find(transfer.devices, device) - transfer.devices.begin()] = {&transfer, from, to};
    if (const int64_t round = meeting.round; ++meeting.present < meeting.sides.size()) {
      // Once all are there, one of them is using everyone's bytes.
      changed_.wait(
          lock, [&] { return meeting.round != round || (is_abandoned_ && meeting.present < meeting.sides.size()); });
      if (meeting.round == round) throw Abandoned();
      return;
    }
    const auto agrees = [&](const Side& side) {
      return side.transfer == &transfer || is_match(*side.transfer, transfer);
    };
    if (!std::ranges::all_of(meeting.sides, agrees)) {
      --meeting.present;
      fail_run("the devices are at different transfers");
    }
    lock.unlock();
    for (size_t receiver = 0; receiver < meeting.sides.size(); ++receiver) deliver(meeting.sides, receiver);
    lock.lock();
    meeting.present = 0;
    ++meeting.round;
    changed_.notify_all();
  }

  void abandon() override {
    const std::scoped_lock lock(mutex_);
    is_abandoned_ = true;
    changed_.notify_all();
  }

 private:
  struct Meeting {
    std::vector<Side> sides;
    size_t present = 0;
    int64_t round = 0;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::vector<int32_t>, Meeting> meetings_;
  bool is_abandoned_ = false;
};

}  // namespace

std::unique_ptr<Fabric> make_thread_fabric() { return std::make_unique<ThreadFabric>(); }

}  // namespace heddle
