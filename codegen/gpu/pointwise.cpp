// Maps and views. The domain is one flat run, of which each thread takes 16 bytes. The first threads also take what is
// left.
//
//   | t0 t0 t0 t0 | t1 t1 t1 t1 | t2 t2 t2 t2 | ... | t0 | t1 |

#include <algorithm>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {
namespace {

using namespace loop;

void emit_pointwise(Frame& frame, int lanes) {
  const auto& form = std::get<PointwiseKernel>(frame.kernel.form);
  Lowering& lowering = frame.lowering;
  const Dims domain = spelled_as_strides(frame.kernel, form.domain);
  const Dim size = element_count(form.domain), vectors = floor_div(size, lanes);
  const Dim left_over = divides(lanes, size) ? 0 : floor_mod(size, lanes);
  const auto store_at = [&](Term position) {
    const Point point{unflatten(position, domain)};
    for (const Store& store : form.stores) lowering.store(store, point);
  };
  frame.launch(maximum(ceil_div(vectors, kItemThreads), 1), kItemThreads, [&](Term block, Term thread) {
    const Term item = block * kItemThreads + thread;
    frame.when_below(item, vectors, [&](Term vector) { store_at(vector * lanes + lowering.lane(lanes)); });
    frame.when_below(item, left_over, [&](Term rest) { store_at(vectors * lanes + rest); });
  });
}

// Ranged strides may leave each lane with its own address for every read, and its own division by every size. Too many
// of those at once would spill.
int lanes_for(const Kernel& kernel) {
  constexpr int64_t kMostAddresses = 128;
  int lanes = vector_lanes(kernel);
  if (sizes_of(kernel).empty()) return lanes;
  const int64_t addresses = std::ranges::count_if(subterms(roots_of(kernel)), [](Term term) {
    const bool divides = term.is(ScalarOp::FloorDiv) || term.is(ScalarOp::FloorMod);
    return term.kind() == TermKind::Read || (divides && term.operand(1).has(TermKind::Size));
  });
  while (lanes > 1 && lanes * addresses > kMostAddresses) lanes /= 2;
  return lanes;
}

Answer judge_pointwise(const bool& has_vectors, const Job& job) {
  const int lanes = has_vectors ? lanes_for(job.kernel) : 1;
  return {in_frame(job, [lanes](Frame& frame) { emit_pointwise(frame, lanes); }),
          {has_vectors ? Tier::General : Tier::Plain}};
}

}  // namespace

ScheduleFamily map_family() {
  return {is_one_of<PointwiseKernel>, configs_of(judge_pointwise, {{"plain", false}, {"vectors", true}})};
}

}  // namespace heddle::gpu
