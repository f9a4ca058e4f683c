// Vectors: the domain is one flat run, of which each thread takes 16 bytes. The first threads also take what is left.
//
//   | t0 t0 t0 t0 | t1 t1 t1 t1 | t2 t2 t2 t2 | ... | t0 | t1 |
//
// Transpose: a thread takes a square, loads it by columns and stores it by rows. A warp's squares adjoin, so that both
// fill whole sectors.
//
//            stores are contiguous ->
//   reads    t0  t1  ... t7
//   are      t8  t9  ... t15        each t is 4 x 4 elements
//    |       t16 t17 ... t23
//    v       t24 t25 ... t31
#include "codegen/gpu/pointwise.h"

#include <algorithm>
#include <optional>

#include "codegen/gpu/access.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int64_t kThreads = 128;
constexpr int kSide = 4, kSquaresDown = 4, kSquaresAcross = 8;

void build_flat(Frame& frame, const PointwiseKernel& form, int lanes) {
  Lowering& lowering = frame.lowering;
  const int64_t size = element_count(form.domain), vectors = size / lanes;
  const auto store_at = [&](Term position) {
    const Point point{unflatten(position, form.domain)};
    for (const Store& store : form.stores) lowering.store(store, point);
  };
  frame.launch(std::max<int64_t>(1, ceil_div(vectors, kThreads)), kThreads, [&](Term block, Term thread) {
    const Term item = block * kThreads + thread;
    frame.when_below(item, vectors, [&](Term vector) { store_at(vector * lanes + lowering.lane(lanes)); });
    frame.when_below(item, size % lanes, [&](Term rest) { store_at(vectors * lanes + rest); });
  });
}

// The reads that run along one axis while the stores run along the last.
struct Crossing {
  int axis;
  Terms reads;
};

std::optional<Crossing> find_crossing(const Kernel& kernel) {
  const Shape& domain = std::get<PointwiseKernel>(kernel.form).domain;
  const int last = static_cast<int>(domain.size()) - 1;
  if (domain[last] % kSide != 0) return std::nullopt;
  const Terms axes = indices(domain), terms = subterms(roots_of(kernel));
  for (int axis = last - 1; axis >= 0; --axis) {
    if (domain[axis] % kSide != 0) continue;
    Crossing crossing{axis};
    for (const Term term : terms) {
      if (term.kind() != TermKind::Read) continue;
      const Term offset = term.operand(0);
      if (!offset.has(TermKind::Read) && !offset.has(TermKind::Checked) &&
          offset.range().within(kernel.inputs[term.id()].size) && is_contiguous(offset, axes[axis]) &&
          uses_index(offset, last) && !is_contiguous(offset, axes[last])) {
        crossing.reads.push_back(term);
      }
    }
    if (!crossing.reads.empty()) return crossing;
  }
  return std::nullopt;
}

void build_square(Lowering& lowering, const PointwiseKernel& form, const Crossing& crossing, const Terms& corner) {
  const Term lane = lowering.lane(kSide);
  const auto at = [&](Term down, Term across) {
    Point point{corner};
    point.indices[crossing.axis] = corner[crossing.axis] + down;
    point.indices.back() = corner.back() + across;
    return point;
  };
  for (const Term read : crossing.reads) {
    Exprs columns;
    for (int across = 0; across < kSide; ++across) columns.push_back(lowering.value(at(lane, across)(read)));
    for (int down = 0; down < kSide; ++down) {
      Exprs row;
      for (const Expr& column : columns) row.push_back(slice(broadcast(column, kSide), down));
      const Term wanted = at(down, lane)(read);
      if (lowering.lanes_of(wanted) == kSide) lowering.bind(wanted, concat(row));
    }
  }
  for (int down = 0; down < kSide; ++down) {
    for (const Store& store : form.stores) lowering.store(store, at(down, lane));
  }
}

void build_transpose(Frame& frame, const PointwiseKernel& form, const Crossing& crossing) {
  Lowering& lowering = frame.lowering;
  const int64_t height = form.domain[crossing.axis] / kSide, width = form.domain.back() / kSide;
  Shape layout = form.domain;
  layout[crossing.axis] = ceil_div(height, kSquaresDown);
  layout.back() = ceil_div(width, kSquaresAcross);
  const int64_t warps = element_count(layout), block_warps = kThreads / (kSquaresDown * kSquaresAcross);
  frame.launch(ceil_div(warps, block_warps), kThreads, [&](Term block, Term thread) {
    const Terms place = unflatten(thread, {block_warps, kSquaresDown, kSquaresAcross});
    frame.when_below(block * block_warps + place[0], warps, [&](Term warp) {
      Terms corner = unflatten(warp, layout);
      const Term down = corner[crossing.axis] * kSquaresDown + place[1];
      const Term across = corner.back() * kSquaresAcross + place[2];
      lowering.when(lt(down, height) & lt(across, width), [&] {
        corner[crossing.axis] = lowering.index(lowering.offset(down), height) * kSide;
        corner.back() = lowering.index(lowering.offset(across), width) * kSide;
        build_square(lowering, form, crossing, corner);
      });
    });
  });
}

}  // namespace

bool takes(PointwiseConfig config, const Kernel& kernel) {
  return std::holds_alternative<PointwiseKernel>(kernel.form) &&
         (config != PointwiseConfig::Transpose || find_crossing(kernel));
}

PointwiseConfig choose_pointwise_config(const Kernel& kernel) {
  return find_crossing(kernel) ? PointwiseConfig::Transpose : PointwiseConfig::Vectors;
}

void build(Frame& frame, PointwiseConfig config) {
  const auto& form = std::get<PointwiseKernel>(frame.kernel.form);
  switch (config) {
    case PointwiseConfig::Scalars: return build_flat(frame, form, 1);
    case PointwiseConfig::Vectors: return build_flat(frame, form, vector_lanes(frame.kernel));
    case PointwiseConfig::Transpose: return build_transpose(frame, form, *find_crossing(frame.kernel));
  }
}

}  // namespace heddle::gpu
