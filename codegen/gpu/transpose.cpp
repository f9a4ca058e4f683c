// Maps that read along one axis and write along another.
//
// A block takes a tile. It loads the crossing reads down the tile into shared memory, and then computes across it, each
// way 16 bytes a thread where the sizes allow.
//
//              stores are contiguous ->
//   reads    | t0 t0 t0 t0 t1 t1 t1 t1 ... t7 |         In either direction a warp covers 32 elements of as many lines
//   are      | t8 t8 t8 t8 ...                |         as a thread has lanes. In shared memory each element has a
//    |       | t16 ...                        |         bank's word to itself, and a line is one longer than the tile,
//    v       | t24 ...                        |         so the warp's accesses to one lane all fall in different banks.

#include <algorithm>
#include <optional>
#include <string>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/frame.h"
#include "runtime/cuda/architectures.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int kBankBytes = 4, kBanks = 32;
// Along a shorter axis, a plain map's neighbouring threads already share their sectors.
constexpr int64_t kShortestSide = 12;
constexpr int64_t kLongestSide = 64, kThreadElements = 16;
// The bytes that one place in the tile may take, if the GPU has the room. More would leave a block alone on its
// multiprocessor.
constexpr int64_t kMostBytes = 16;

int slot_bytes(Term read) { return std::max(size_of(read.dtype()), kBankBytes); }

// The reads that run along one axis while the stores run along the last.
struct Crossing {
  int axis;
  Terms reads;
};

std::optional<Crossing> find_crossing(const Kernel& kernel, const Architecture& gpu) {
  const int64_t room = std::min(kMostBytes, gpu.max_shared_bytes / (kLongestSide * (kLongestSide + 1)));
  const Dims& domain = std::get<PointwiseKernel>(kernel.form).domain;
  const int last = static_cast<int>(domain.size()) - 1;
  if (domain[last].usual() < kShortestSide) return std::nullopt;
  const Terms axes = indices(domain), terms = subterms(roots_of(kernel));
  for (int axis = last - 1; axis >= 0; --axis) {
    if (domain[axis].usual() < kShortestSide) continue;
    Crossing crossing{axis};
    for (int bytes = 0; const Term term : terms) {
      if (term.kind() != TermKind::Read || !is_always_safe(kernel, term)) continue;
      const Term offset = term.operand(0);
      if (!is_contiguous(offset, axes[axis]) || !uses_index(offset, last) || is_contiguous(offset, axes[last]))
        continue;
      bytes += slot_bytes(term);
      if (bytes <= room) crossing.reads.push_back(term);
    }
    if (!crossing.reads.empty()) return crossing;
  }
  return std::nullopt;
}

// One of the two axes of a tile.
struct Side {
  int axis;
  Dim extent;
  int64_t length;
};

// A thread's vector: where it starts in the tile, along its own side and along the other.
struct Run {
  Term along, line;
  int lanes;
  Visit visit;
};

class TransposeSchedule : InFrame {
 public:
  TransposeSchedule(Frame& frame, const Crossing& crossing)
      : InFrame{frame},
        form_(std::get<PointwiseKernel>(frame.kernel.form)),
        crossing_(crossing),
        down_(side(crossing_.axis)),
        across_(side(static_cast<int>(form_.domain.size()) - 1)),
        threads_(down_.length * across_.length / kThreadElements) {}

  void build() {
    Dims tiles = form_.domain;
    for (const Side* each : {&down_, &across_}) tiles[each->axis] = ceil_div(each->extent, each->length);
    frame_.launch(element_count(tiles), threads_, [&](Term block, Term thread) {
      thread_ = thread;
      for (const Term place : unflatten(block, tiles)) corner_.push_back(frame_.opaque(place));
      std::vector<Array> arrays;
      for (const Term read : crossing_.reads) arrays.push_back(stage(read));
      builder_.run(Intrinsic::Barrier);
      compute(arrays);
    });
  }

 private:
  Side side(int axis) const {
    const Dim extent = form_.domain[axis];
    return {axis, extent, extent.usual() > kLongestSide / 2 ? kLongestSide : kLongestSide / 2};
  }

  Term slot(Term read, Term down, Term across) const {
    return (across * (down_.length + 1) + down) * (slot_bytes(read) / size_of(read.dtype()));
  }

  // This thread's share of the tile, in vectors along one side. A warp's span is one slot for each bank.
  std::vector<Run> runs(const Side& own, const Side& other, int wanted_lanes, int slot_size) {
    const int lanes = static_cast<int>(common_factor(wanted_lanes, own.extent));
    const int64_t span = kBanks * kBankBytes / slot_size, lines = kWarpSize * lanes / span;
    std::vector<Run> result;
    for (int64_t first = 0; first < kThreadElements / lanes * threads_; first += threads_) {
      const Terms at = unflatten(thread_ + first, {other.length / lines, own.length / span, lines, span / lanes});
      const Term along = at[1] * span + at[3] * lanes, line = at[0] * lines + at[2];
      Point point{corner_};
      point.indices[own.axis] = corner_[own.axis] * own.length + along + lowering_.lane(lanes);
      point.indices[other.axis] = corner_[other.axis] * other.length + line;
      const Term inside =
          lt(corner_[own.axis] * own.length + along, own.extent) & lt(point.indices[other.axis], other.extent);
      result.push_back({along, line, lanes, {point, inside}});
    }
    return result;
  }

  Array stage(Term read) {
    const Array array = builder_.allocate(read.dtype(), *slot(read, 0, across_.length).as_int());
    const std::vector<Run> own = runs(down_, across_, kChunkBytes / size_of(read.dtype()), slot_bytes(read));
    Exprs values;
    for (const Run& run : own)
      values.push_back(broadcast(lowering_.value(run.visit.point(read), run.visit.guard), run.lanes));
    for (size_t i = 0; const Run& run : own) {
      lowering_.write(array, slot(read, run.along + lowering_.lane(run.lanes), run.line), values[i++]);
    }
    return array;
  }

  void compute(const std::vector<Array>& arrays) {
    const int slot_size = slot_bytes(std::ranges::max(crossing_.reads, {}, slot_bytes));
    std::vector<Visit> visits;
    for (Run& run : runs(across_, down_, vector_lanes(frame_.kernel), slot_size)) {
      for (size_t i = 0; const Term read : crossing_.reads) {
        const Expr value = lowering_.load(arrays[i++], slot(read, run.line, run.along + lowering_.lane(run.lanes)));
        run.visit.point.locals.push_back(lowering_.local(value));
      }
      visits.push_back(run.visit);
    }
    frame_.store(with_locals_for(form_.stores, crossing_.reads, 0), visits);
  }

  const PointwiseKernel& form_;
  const Crossing& crossing_;
  const Side down_, across_;
  const int64_t threads_;
  Term thread_;
  Terms corner_;  // In tiles, along the two sides.
};

Answer judge_transpose(const Job& job) {
  const std::optional<Crossing> crossing = find_crossing(job.kernel, *job.target.gpu);
  if (!crossing) return refuse("none of its reads runs along another long axis than its stores do");
  return {.build = in_frame(job, [crossing](Frame& frame) { TransposeSchedule(frame, *crossing).build(); }),
          .cost = {Tier::Staged},
          .choices = is_fixed(extents_of(job.kernel)) ? "" : "down axis " + std::to_string(crossing->axis)};
}

}  // namespace

ScheduleFamily transpose_family() { return {is_one_of<PointwiseKernel>, {{"transpose", judge_transpose}}}; }

}  // namespace heddle::gpu
