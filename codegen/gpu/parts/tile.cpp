#include "codegen/gpu/parts/tile.h"

#include <algorithm>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "compiler/terms/linear.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using Axis = ContractionKernel::Axis;

constexpr int64_t kBankChunks = 8;

Dim extent_of(Term axis) { return axis.kind() == TermKind::Index ? axis.extent() : 1; }

Term exclusive_or(Term a, Term b) { return apply(ScalarOp::Xor, a, b); }

std::optional<Operand::Copy> find_copy(const Kernel& kernel, Term term, Term axis, DType dtype) {
  const int chunk = kChunkBytes / size_of(dtype);
  if (!divides(chunk, extent_of(axis))) return std::nullopt;
  Term condition = Scalar::from_bool(true), padding;
  if (term.kind() == TermKind::Cast && term.operand(0).dtype() == dtype) term = term.operand(0);
  if (term.is(ScalarOp::Select)) {
    if (term.operand(2) != constant_like(term, 0)) padding = term.operand(2);
    if (padding && (bits_of(dtype) != 8 || padding.has(TermKind::Index))) return std::nullopt;
    condition = term.operand(0);
    term = term.operand(1);
  }
  if (term.kind() == TermKind::Cast) term = term.operand(0);
  if (term.kind() != TermKind::Read || kernel.inputs[term.id()].dtype != dtype) return std::nullopt;
  if (padding && (condition.has(TermKind::Read) || condition.has(TermKind::Checked))) return std::nullopt;

  const Term lane = index(Axis::kK + 1, chunk);
  Terms chunks(axis.id() + 1);
  chunks.back() = index(axis.id(), floor_div(axis.extent(), chunk)) * chunk + lane;
  const Term start = substitute(term.operand(0), chunks) - lane;
  if (uses_index(start, lane.id()) || known_divisor(start) % chunk != 0 ||
      uses_index(substitute(condition, chunks), lane.id())) {
    return std::nullopt;
  }
  return Operand::Copy{term.id(), term.operand(0), condition, padding};
}

}  // namespace

Term SharedTile::offset(Term row, Term column, Term stage) const {
  const int64_t width = kChunkBytes / size_of(array.dtype), row_chunks = columns / width;
  const int64_t span = std::min(row_chunks, kBankChunks);
  const Term chunk = floor_div(column, width);
  Term key = 0;
  if (swizzle == Swizzle::Columns) key = floor_mod(floor_div(row, kBankChunks / span), span);
  if (swizzle == Swizzle::Pairs) {
    key = exclusive_or(floor_mod(row, 4), floor_mod(floor_div(row, 4), 4)) * 2 +
          floor_mod(floor_div(row * row_chunks + chunk, kBankChunks), 2);
  }
  if (swizzle == Swizzle::Halves) key = floor_mod(row, 2) * 4;
  if (swizzle == Swizzle::Quads) {
    // The low two bits of the key tell apart the four spans of the banks that a run of 32 chunks covers.
    const Term spans = row_chunks == kBankChunks ? floor_mod(floor_div(row, 2), 2) : floor_div(chunk, kBankChunks);
    key = exclusive_or(floor_mod(row, 4) * 2, floor_mod(spans, 4));
  }
  const Term moved =
      swizzle == Swizzle::None ? chunk : floor_div(chunk, span) * span + exclusive_or(floor_mod(chunk, span), key);
  return (stage * rows + row) * columns + moved * width + floor_mod(column, width);
}

Operand::Operand(const Kernel& kernel, Term term, Term outer, Term k, DType dtype, bool must_be_k_major)
    : term(term),
      outer(outer),
      k(k),
      dtype(dtype),
      is_k_major(must_be_k_major || size_of(dtype) == 1 ||
                 bytes_read_along(kernel, {term}, k) >= bytes_read_along(kernel, {term}, outer)),
      copy(find_copy(kernel, term, is_k_major ? k : outer, dtype)) {}

void TileLoader::fetch(Term first_k, Term stage) {
  Lowering& lowering = frame_.lowering;
  const int width = kChunkBytes / size_of(operand_.dtype);
  const int64_t row_chunks = tile_.columns / width;
  for (int64_t first = 0; first < tile_.rows * row_chunks; first += place_.threads) {
    const Terms chunk = unflatten(place_.thread + first, {tile_.rows, row_chunks});
    const Term has_chunk = lt(chunk[0], tile_.rows);  // A small tile has fewer than there are threads.
    const Term row = chunk[0], column = chunk[1] * width + (operand_.copy ? Term(0) : lowering.lane(width));
    const Term outer = place_.first_outer + (operand_.is_k_major ? row : column);
    const Term k = first_k + (operand_.is_k_major ? column : row);
    const Term inside =
        lt(outer, extent_of(operand_.outer)) & lt(k, place_.k_end ? place_.k_end : extent_of(operand_.k));
    // The operand has only one of M and N, whichever it is.
    const Point point{{place_.batch, outer, outer, k}};
    const Term destination = tile_.offset(row, column, stage);
    if (operand_.copy) {
      lowering.when(has_chunk, [&] { copy_chunk(point, inside, destination); });
    } else {
      const Expr value = lowering.value_as(operand_.dtype, point(operand_.term), inside);
      computed_.emplace_back(destination, select(lowering.value(inside), value, constant(0, {operand_.dtype})),
                             has_chunk);
    }
  }
}

// cp.async can fill in only zeros, so the thread stores any other padding itself.
void TileLoader::copy_chunk(const Point& point, Term inside, Term destination) {
  Lowering& lowering = frame_.lowering;
  const Operand::Copy& copy = *operand_.copy;
  // A condition that reads, as a sequence's length is read, may do so only inside the operand.
  const Term is_read =
      copy.condition.has(TermKind::Read) || copy.condition.has(TermKind::Checked)
          ? lowering.local(lowering.value(select(inside, point(copy.condition), Scalar::from_bool(false))))
          : inside & point(copy.condition);
  const Expr to = lowering.address(tile_.array, destination);
  const Expr from = lowering.address(lowering.input(copy.input), point(copy.offset), is_read);
  const auto start = [&] { frame_.builder.run(Intrinsic::CopyAsync, {to, from, lowering.value(is_read)}); };
  if (!copy.padding) return start();
  const auto pad = [&] {
    frame_.builder.write(to, broadcast(lowering.value_as(operand_.dtype, copy.padding), kChunkBytes));
  };
  frame_.builder.when(lowering.value(inside & ~point(copy.condition)), pad, start);
}

void TileLoader::finish() {
  for (const auto& [offset, value, guard] : computed_) frame_.lowering.write(tile_.array, offset, value, guard);
  computed_.clear();
}

}  // namespace heddle::gpu
