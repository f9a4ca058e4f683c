#include "codegen/cpu/interleaved.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "codegen/cpu/cost.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"

namespace heddle::cpu {
namespace {

Sheet without_last_axis(const Dims& domain) {
  return {part(domain, 0, domain.size() - 1), static_cast<int>(domain.size()) - 2};
}

// The first lane of each vector, then the second of each, and so on.
loop::Expr weave(const loop::Exprs& values) {
  const int copies = static_cast<int>(values.size()), lanes = values[0].lanes();
  const DType dtype = values[0].dtype();
  const bool has_bytes = is_integer(dtype) && size_of(dtype) == 1;
  std::vector<int> picks(static_cast<size_t>(copies) * lanes);
  for (int n = 0; n < copies * lanes; ++n) {
    picks[n] = has_bytes ? n / copies * size_of(DType::U32) + n % copies : n % copies * lanes + n / copies;
  }
  if (!has_bytes) return loop::shuffle(values, picks);
  // LLVM would move bytes one at a time, so those of each lane are first gathered in a word.
  loop::Expr words;
  for (int copy = 0; copy < copies; ++copy) {
    const loop::Expr byte = loop::cast(loop::cast(values[copy], DType::U8), DType::U32);
    const loop::Expr placed = loop::apply(ScalarOp::Shl, {byte, loop::constant(8 * copy, {DType::U32})});
    words = words ? loop::apply(ScalarOp::Or, {words, placed}) : placed;
  }
  return loop::shuffle({loop::bitcast(words, dtype)}, picks);
}

// The store for a vector of places of the last axis but one, and for every place of the last.
void store_interleaved(Nest& nest, const Store& store, const Sheet& sheet, Term down, const Vector& vector, int copies,
                       Term streams) {
  loop::Lowering& lowering = nest.lowering;
  const loop::Array& array = lowering.output(store.output);
  const int lanes = vector.lanes;
  const auto at = [&](Term across, int copy) { return loop::Point{joined(sheet.indices(down, across), {Term(copy)})}; };
  loop::Exprs values;
  for (int copy = 0; copy < copies; ++copy) {
    const Term value = at(vector.positions, copy)(store.value);
    values.push_back(loop::broadcast(lowering.value_as(array.dtype, value, vector.guard), lanes));
  }
  const loop::Expr woven = weave(values);
  const Term lane = lowering.lane(copies * lanes), offset = at(vector.first, 0)(store.offset) + lane;
  const Term guard = vector.guard ? lt(vector.first * copies + lane, sheet.width() * copies) : Term();
  nest.builder.when(
      lowering.value(streams),
      [&] { nest.builder.run(loop::Intrinsic::WriteStreaming, {lowering.address(array, offset), woven}); },
      [&] { lowering.write(array, offset, woven, guard); });
}

// Whether every interleaved vector is aligned to its size, and fills at least half a cache line.
bool can_stream(const Nest& nest, const Store& store, const Sheet& sheet, int lanes, int copies) {
  const Term start = substitute(store.offset, joined(Terms(sheet.axis), {0, 0}));
  const int bytes = copies * lanes * size_of(nest.lowering.output(store.output).dtype);
  return std::has_single_bit<unsigned>(bytes) && bytes >= kCacheLine / 2 && known_factor(sheet.width()) % lanes == 0 &&
         known_divisor(start) % (int64_t{copies} * lanes) == 0;
}

}  // namespace

std::optional<int> interleaved_lanes(const Kernel& kernel, const Target& target) {
  const auto& map = std::get<PointwiseKernel>(kernel.form);
  const int last = static_cast<int>(map.domain.size()) - 1;
  if (last < 1 || !is_small_stride(map.domain[last].as_int().value_or(0)) || !kernel.in_place.empty()) {
    return std::nullopt;
  }
  const auto is_dense = [&](const Store& store) {
    return stride_along(store.offset, last) == 1 && stride_along(store.offset, last - 1) == map.domain[last];
  };
  if (!std::ranges::all_of(map.stores, is_dense)) return std::nullopt;

  const Body body = body_of(map.stores);
  const Sheet sheet = without_last_axis(map.domain);
  // The reads alone choose the vectors. The stores then add their work, and no scatters.
  const Vectors vectors = choose_vectors({body.values}, sheet.shape, sheet.axis, target);
  const double stores = static_cast<double>(work_of(body)) / static_cast<double>(work_of({body.values}));
  if (vectors.cost * stores >= choose_vectors(body, map.domain, 0, target).cost) return std::nullopt;
  // The copies have chains enough to overlap.
  return std::min(vectors.lanes, target.vector_bytes / size_of(DType::F32));
}

std::string build_interleaved(Nest& nest, const PointwiseKernel& kernel, int lanes, Streaming streaming) {
  const int copies = static_cast<int>(kernel.domain.back().fixed());
  const Sheet sheet = without_last_axis(kernel.domain);
  const int64_t work = copies * work_of(body_of(kernel.stores));
  const Patch task = cut(sheet, points_per_task(element_count(sheet.shape), work), lanes);
  const bool is_aligned = std::ranges::all_of(
      kernel.stores, [&](const Store& store) { return can_stream(nest, store, sheet, lanes, copies); });
  const Term streams = wants_streaming(nest, kernel.stores, is_aligned ? streaming : Streaming::Never);
  nest.task_rows(task, [&](Term down, const Block& run) {
    nest.vectors(run, lanes, [&](const Vector& vector) {
      for (const Store& store : kernel.stores) store_interleaved(nest, store, sheet, down, vector, copies, streams);
    });
  });
  nest.lowering.when(streams, [&] { nest.builder.run(loop::Intrinsic::FenceStreaming); });
  return fmt::format("{} interleaved copies of {} lanes along axis {}{}", copies, lanes, sheet.axis,
                     streaming_note(streams));
}

}  // namespace heddle::cpu
