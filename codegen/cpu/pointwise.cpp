// A task is a patch of the domain, covered by vectors along one axis.
//
// A read that is contiguous along another axis would be a gather. Instead a patch of it is first transposed into
// scratch, where it stays in cache:
//
//     in memory       in scratch
//     │ │ │ │         ───────
//     │ │ │ │   ─▶    ───────   ─▶  the body, as for any other read
//     ▼ ▼ ▼ ▼         ──────▶
#include <algorithm>
#include <optional>
#include <string>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/interleaved.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/streams.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "runtime/support/error.h"

namespace heddle::cpu {
namespace {

// A smaller array stays in a near cache, however it is walked.
constexpr int64_t kLeastFarBytes = 2 << 20;

// The runs that start at places which come from data, and which the hardware therefore can't foresee. Their offsets
// are safe to compute at any point.
std::vector<Stream> find_sampled_runs(const Nest& nest, const Body& body, int axis) {
  constexpr size_t kMostRuns = 8;
  const auto is_safe = [&](Term term) {
    return term.kind() != TermKind::Read || is_within(term.operand(0), nest.lowering.input(term.id()).size);
  };
  std::vector<Stream> runs;
  for (const Term term : subterms(body.values)) {
    if (term.kind() != TermKind::Read || nest.lowering.input(term.id()).bytes() < kLeastFarBytes) continue;
    const Term offset = term.operand(0);
    if (!offset.has(TermKind::Read) || offset.has(TermKind::Checked) || stride_along(offset, axis) != 1) continue;
    if (runs.size() < kMostRuns && std::ranges::all_of(subterms(offset), is_safe))
      runs.push_back({nest.lowering.input(term.id()), offset});
  }
  return runs;
}

// Where a vector's lanes are stored to lines far apart, and the next steps down fill those lines, there are more
// streams than the hardware follows. So each step fetches a later line for a few of the lanes, which take turns.
void prefetch_scattered(Nest& nest, const Store& store, const Sheet& sheet, Term down, Term first, int lanes) {
  constexpr int64_t kLinesAhead = 2;
  const loop::Array& array = nest.lowering.output(store.output);
  const int last = static_cast<int>(sheet.shape.size()) - 1;
  const int64_t line = kCacheLine / size_of(array.dtype), turns = ceil_div(lanes, line);
  const bool is_scattered =
      stride_along(store.offset, sheet.axis).value_or(0).usual() >= line && stride_along(store.offset, last) == 1;
  if (!is_scattered || array.bytes() < kLeastFarBytes) return;
  for (int64_t turn = 0; turn < turns; ++turn) {
    const loop::Point point{sheet.indices(down, first + floor_mod(down * turns + turn, lanes))};
    nest.prefetch({array, point(store.offset) + kLinesAhead * line}, 1);
  }
}

std::string build_map(Nest& nest, const PointwiseKernel& kernel, const Body& body, Streaming streaming) {
  // The hardware stops fetching ahead at the end of each page.
  constexpr int64_t kAhead = 1024, kSamplesAhead = 4;
  const Vectors vectors = choose_vectors(body, kernel.domain, 0, nest.target);
  const Sheet sheet{kernel.domain, vectors.axis};
  const Patch task = cut(sheet, points_per_task(element_count(kernel.domain), work_of(body)), vectors.lanes);
  const Writer writer(nest, kernel.stores, sheet.axis, sheet.width(), vectors.lanes, streaming);
  const std::vector<Stream> runs = writer.streams_to_fetch(body.values);
  const std::vector<Stream> samples = find_sampled_runs(nest, body, sheet.axis);
  nest.task_rows(task, [&](Term down, const Block& run) {
    const auto at = [&](Term across) { return loop::Point{sheet.indices(down, across)}; };
    writer.write(run, at, [&](const Vector& vector) {
      const Term first = vector.first;
      for (const Stream& each : runs) nest.prefetch(each.at(at(first)(each.offset) + kAhead), vector.lanes);
      const loop::Point later{sheet.indices(minimum(down + kSamplesAhead, sheet.height() - 1), first)};
      for (const Stream& each : samples) nest.prefetch(each.at(later(each.offset)), vector.lanes);
      for (const Store& store : kernel.stores) prefetch_scattered(nest, store, sheet, down, first, vector.lanes);
    });
  });
  writer.finish();
  return fmt::format("{} lanes along axis {}{}", vectors.lanes, vectors.axis, writer.note());
}

// The reads that are strided along the axis that stores follow, and contiguous along another.
struct Transposition {
  int down = 0, across = 0;
  Terms reads;
};

Transposition find_transposition(const PointwiseKernel& kernel, const Body& body) {
  Transposition best;
  const int rank = static_cast<int>(kernel.domain.size());
  int across = rank - 1;
  while (across > 0 && stride_along(kernel.stores[0].offset, across) != 1) --across;
  for (int down = 0; down < rank; ++down) {
    Terms reads = find_unconditional(body.values, [&](Term term) {
      if (term.kind() != TermKind::Read &&
          !(term.kind() == TermKind::Cast && is_storage_only(term.operand(0).dtype()))) {
        return false;
      }
      const Term source = term.kind() == TermKind::Read ? term : term.operand(0);
      if (source.kind() != TermKind::Read || stride_along(source.operand(0), down) != 1) return false;
      const std::optional<Dim> stride = stride_along(source.operand(0), across);
      return stride != 0 && stride != 1;
    });
    if (reads.size() > best.reads.size()) best = {down, across, std::move(reads)};
  }
  return best;
}

std::string build_transposing(Nest& nest, const PointwiseKernel& kernel, const Body& body, const Transposition& found,
                              Streaming streaming) {
  const int lanes = std::max<int>(kSquare, nest.target.vector_bytes / size_of(DType::F32));
  const Dim width = kernel.domain[found.across];
  // Scratch holds no more than the tile, so its rows can't be moved into line.
  const bool is_aligned = known_divisor(kernel.stores[0].offset - index(found.across, width)) % lanes == 0;
  const Writer writer(nest, kernel.stores, found.across, width, lanes, is_aligned ? streaming : Streaming::Never);
  // Memory wants long runs both ways, and the copies must stay in L2. Their rows start in different sets.
  constexpr int64_t kDown = 256, kAcross = 128, kRowsAhead = 4;
  const Patch tile{cut(kernel.domain[found.down], kDown / std::ssize(found.reads), kSquare),
                   cut(width, kAcross, 2 * lanes)};
  const int64_t stride = tile.across.size.high() + 16;
  const std::vector<Stream> runs = writer.streams_to_fetch(body.values);
  Dims tiles = kernel.domain;
  tiles[found.down] = tile.down.count();
  tiles[found.across] = tile.across.count();
  const Dim points = element_count(kernel.domain), tile_count = element_count(tiles);
  const Block task =
      cut(tile_count, ceil_div(points_per_task(points, work_of(body)), maximum(floor_div(points, tile_count), 1)));

  std::vector<loop::Array> copies;
  for (const Term term : found.reads) copies.push_back(nest.scratch(term.dtype(), tile.down.size * stride));
  const auto build_tile = [&](Term number) {
    Terms indices = unflatten(number, tiles);
    const Patch patch = tile.at({indices[found.down], indices[found.across]});
    const auto point = [&](Term row, Term column) {
      indices[found.down] = row;
      indices[found.across] = column;
      return loop::Point{indices};
    };
    const Matrix offset = [&](Term row, Term column) {
      return (row - patch.down.first()) * stride + column - patch.across.first();
    };
    for (size_t i = 0; i < copies.size(); ++i) {
      const Matrix source = [&](Term row, Term column) { return point(row, column)(found.reads[i]); };
      copy(nest, patch, {source, copies[i], offset, kSquare, true});
    }
    nest.elements(patch.down, [&](Term row) {
      const auto at = [&](Term columns) { return point(row, columns); };
      writer.write(patch.across, at, [&](const Vector& vector) {
        const loop::Point later = point(row + kRowsAhead, vector.first);
        for (const Stream& run : runs) nest.prefetch(run.at(later(run.offset)), vector.lanes);
        const Term columns = vector.positions;
        for (size_t i = 0; i < copies.size(); ++i)
          nest.recall(at(columns)(found.reads[i]), copies[i], offset(row, columns));
      });
    });
  };
  nest.task_elements(task, build_tile);
  writer.finish();
  return fmt::format("{}x{} tiles of axes {} and {}{}", tile.down.size.usual(), tile.across.size.usual(), found.down,
                     found.across, writer.note());
}

Answer judge_map(const Job& job) {
  const auto& kernel = std::get<PointwiseKernel>(job.kernel.form);
  const std::optional<int> interleaved = interleaved_lanes(job.kernel, job.target);
  Answer answer{in_nest(job, [&kernel, interleaved, streaming = streaming_for(job)](Nest& nest) {
    return interleaved ? build_interleaved(nest, kernel, *interleaved, streaming)
                       : build_map(nest, kernel, body_of(kernel.stores), streaming);
  })};
  if (!is_ranged(job.kernel)) return answer;
  answer.choices = interleaved ? "interleaved"
                               : axis_choice(choose_vectors(body_of(kernel.stores), kernel.domain, 0, job.target).axis,
                                             kernel.domain.size());
  return answer;
}

Answer judge_transposing(const Job& job) {
  const auto& kernel = std::get<PointwiseKernel>(job.kernel.form);
  const Transposition found = find_transposition(kernel, body_of(kernel.stores));
  if (found.reads.empty()) return refuse("none of its reads runs along another axis than its stores do");
  const bool has_squares =
      std::min(typical(kernel.domain[found.down]), typical(kernel.domain[found.across])) >= kSquare;
  const auto emit = [&kernel, found, streaming = streaming_for(job)](Nest& nest) {
    return build_transposing(nest, kernel, body_of(kernel.stores), found, streaming);
  };
  return {in_nest(job, emit), {Tier::Staged}, has_squares ? "" : "its axes are too short to transpose in registers"};
}

}  // namespace

ScheduleFamily map_family() {
  return {is_one_of<PointwiseKernel>,
          {{"map", judge_map}, {"map-transposing", judge_transposing}},
          [](const Target&, Advice& advice) { advice.samples_along_channels = true; }};
}

}  // namespace heddle::cpu
