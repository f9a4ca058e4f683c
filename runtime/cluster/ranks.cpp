#include "runtime/cluster/ranks.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <map>
#include <optional>
#include <thread>

#include "runtime/cluster/mpi.h"
#include "runtime/cluster/shared_library.h"

namespace heddle {
namespace {

using mpi::Handle;

mpi::Library api;
std::optional<Ranks> started;

void load() {
  const SharedLibrary library("libmpi.so.40", "--mpi needs Open MPI");
#define HEDDLE_LOAD(member, symbol, ...) library.find(api.member, #symbol);
  HEDDLE_MPI_FUNCTIONS(HEDDLE_LOAD)
  HEDDLE_MPI_HANDLES(HEDDLE_LOAD)
#undef HEDDLE_LOAD
}

int to_count(int64_t count) {
  if (count > std::numeric_limits<int>::max())
    fail_run("MPI moves less than 2^31 items at once, and this is {}", count);
  return static_cast<int>(count);
}

// Starts a call and polls it, so that a long wait leaves the core to other ranks, and can be given up.
template <class Function, class... Arguments>
void complete(const std::atomic<bool>* is_abandoned, Function start, Arguments... arguments) {
  constexpr auto kEager = std::chrono::milliseconds(2);
  constexpr auto kNap = std::chrono::microseconds(100);
  const auto begin = std::chrono::steady_clock::now();
  Handle request = nullptr;
  start(arguments..., &request);
  for (int is_done = 0; api.test(&request, &is_done, nullptr), is_done == 0;) {
    if (is_abandoned != nullptr && *is_abandoned) throw Abandoned();
    if (std::chrono::steady_clock::now() - begin > kEager) std::this_thread::sleep_for(kNap);
  }
}

// Unsigned sums wrap, and have the bits of signed ones.
Handle mpi_summed_type(DType dtype) {
  const bool is_wide = size_of(dtype) == sizeof(uint64_t);
  return is_float(dtype) ? (is_wide ? api.f64 : api.f32) : is_wide ? api.u64 : api.u32;
}

class RankFabric final : public Fabric {
 public:
  explicit RankFabric(std::span<const std::vector<int32_t>> groups) {
    for (const std::vector<int32_t>& group : groups) {
      if (group[0] == kHostDevice) continue;
      const bool belongs = std::ranges::count(group, ranks().own) > 0;
      api.comm_split(api.world, belongs ? 0 : mpi::kUndefined, ranks().own, &communicators_[group]);
    }
  }

  void run(const Transfer& transfer, int32_t device, const std::byte* from, std::byte* to) override {
    using enum Transfer::Kind;
    const std::vector<int32_t>& devices = transfer.devices;
    if (rank_of(devices.front()) == rank_of(devices.back())) return within_rank_->run(transfer, device, from, to);
    const Handle group = devices[0] == kHostDevice ? api.world : communicators_.at(devices);
    const int other = devices[0] == device ? 1 : 0, peer = group == api.world ? rank_of(devices[other]) : other;
    const auto count = [&](int64_t divisor) { return to_count(transfer.to.bytes / divisor); };
    const auto call = [&](auto function, auto... arguments) {
      complete(&is_abandoned_, function, arguments..., group);
    };
    switch (transfer.kind) {
      case Send: return call(api.send, from, to_count(transfer.from.bytes), api.byte, peer, 0);
      case Receive: return call(api.receive, to, count(1), api.byte, peer, 0);
      case AllReduce:
      case ReduceScatter:
        return call(transfer.kind == AllReduce ? api.all_reduce : api.reduce_scatter, from, to,
                    count(size_of(transfer.dtype)), mpi_summed_type(transfer.dtype), api.sum);
      case AllGather:
      case AllToAll:
        return call(transfer.kind == AllGather ? api.all_gather : api.all_to_all, from, count(std::ssize(devices)),
                    api.byte, to, count(std::ssize(devices)), api.byte);
    }
  }

  void abandon() override {
    is_abandoned_ = true;
    within_rank_->abandon();
  }

 private:
  std::unique_ptr<Fabric> within_rank_ = make_thread_fabric();  // Between the host and gpu:0.
  std::map<std::vector<int32_t>, Handle> communicators_;
  std::atomic<bool> is_abandoned_ = false;
};

}  // namespace

const Ranks& ranks() {
  if (started) return *started;
  load();
  int provided = 0;
  api.init_thread(nullptr, nullptr, mpi::kThreadMultiple, &provided);
  Ranks& all = started.emplace();
  // Rank 0 runs the host's part beside its own.
  if (provided < mpi::kThreadMultiple) fail_run("--mpi needs an MPI that several threads can call");
  Handle machine = nullptr;
  api.comm_rank(api.world, &all.own);
  api.comm_size(api.world, &all.count);
  api.comm_split_type(api.world, mpi::kSharedMemory, all.own, api.no_info, &machine);
  api.comm_rank(machine, &all.local);
  return all;
}

void broadcast(std::span<std::byte> bytes, int from_rank) {
  constexpr size_t kMostBytes = 1 << 30;
  for (size_t done = 0; done < bytes.size(); done += kMostBytes) {
    const int count = static_cast<int>(std::min(kMostBytes, bytes.size() - done));
    complete(nullptr, api.broadcast, bytes.data() + done, count, api.byte, from_rank, api.world);
  }
}

void wait_for_ranks() { complete(nullptr, api.barrier, api.world); }

std::unique_ptr<Fabric> make_rank_fabric(std::span<const std::vector<int32_t>> groups) {
  return std::make_unique<RankFabric>(groups);
}

void finish_ranks() {
  if (started) api.finalize();
}

void abort_ranks(int exit_code) {
  if (started) api.abort(api.world, exit_code);
}

}  // namespace heddle
