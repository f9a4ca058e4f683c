#include "codegen/cpu/products/segments.h"

#include <algorithm>

#include "codegen/cpu/cost.h"
#include "compiler/builder/idioms.h"
#include "runtime/support/arithmetic.h"

namespace heddle::cpu {
namespace {

// The sizes of a piece of one group's run. No dim of a graph has their names.
struct RunPiece {
  explicit RunPiece(const ContractionKernel& kernel) : cuts_rows(kernel.segments->axis == Segments::Axis::Rows) {
    // Where groups seldom have more rows than this, the tiles for so few take their rows in several pieces.
    constexpr int64_t kFewRows = 3;
    const Dim whole = cuts_rows ? kernel.m : kernel.k;
    const int64_t usual = ceil_div(typical(whole), kernel.batch.fixed());
    most = cuts_rows && usual < kFewRows ? std::min(kFewRows, whole.high()) : whole.high();
    start = Dim::named("(start)", {0, whole.high()});
    length = Dim::named("(length)", {cuts_rows ? 1 : 0, most, std::clamp<int64_t>(usual, 1, most)});
  }

  bool cuts_rows;
  int64_t most;
  Dim start, length;
};

}  // namespace

ContractionKernel product_of_group(const ContractionKernel& kernel) {
  if (!kernel.segments) return kernel;
  const RunPiece piece(kernel);
  ContractionKernel product = kernel;
  product.segments.reset();
  // A group with no rows sums one product of zeros.
  const Dim extent = (piece.cuts_rows ? product.m : product.k) = maximum(piece.length, 1);
  const int axis = piece.cuts_rows ? ContractionKernel::kM : ContractionKernel::kK;
  const Terms at = with(Terms(axis + 1), axis, index(axis, extent) + piece.start);
  for (Term* operand : {&product.a, &product.b}) *operand = zero_unless(lt(0, piece.length), substitute(*operand, at));
  for (Store& store : product.stores) store = {store.output, substitute(store.offset, at), substitute(store.value, at)};
  return product;
}

// One group may have all the rows, so each is shared among several tasks.
void for_each_group_block(Nest& nest, const ContractionKernel& kernel, const Dims& blocks,
                          const std::function<void(const Terms&)>& body) {
  constexpr int64_t kShares = 16, kLeastSharedWork = 1 << 19;
  loop::Lowering& lowering = nest.lowering;
  const RunPiece piece(kernel);
  const Dims grid = {kernel.batch, kShares};
  const bool is_small = typical_count({kernel.m, kernel.n, kernel.k}) < kLeastSharedWork / kShares;
  nest.task_elements({element_count(grid), is_small ? element_count(grid) : 1}, [&](Term task) {
    const Terms place = unflatten(task, grid);
    const auto bound = [&](Term term) {
      return lowering.index(lowering.value(substitute(term, {place[0]})), piece.start.high() + 1);
    };
    const Term begin = bound(kernel.segments->begin), end = bound(kernel.segments->end);
    const auto take = [&](const loop::Expr& first) {
      lowering.bind(piece.start, first);
      if (!piece.length.is_fixed())
        lowering.bind(piece.length, lowering.value(minimum(end - lowering.local(first), piece.most)));
      const Dim count = element_count(blocks);
      const auto edge = [&](Term share) { return lowering.value(floor_div(share * count, kShares)); };
      nest.builder.loop(edge(place[1]), edge(place[1] + 1), 1, [&](const loop::Expr& block) {
        body(joined({place[0]}, unflatten(lowering.index(block, count), blocks)));
      });
    };
    if (!piece.cuts_rows) return take(lowering.value(begin));
    nest.builder.loop(lowering.value(begin), lowering.value(end), piece.most, take);
  });
}

}  // namespace heddle::cpu
