// Depthwise convolutions and pools over a channels-last image.
//
// A thread takes a vector of channels at four neighbouring places, and neighbouring threads take the next channels.
//
//     places    0  1  2  3 | 4  5  6 (3)      The last tile of a line moves back until it is whole, so its reads
//     channels  t0 t0 t0 t0| t2 t2 t2         need no more masks than the others', and stores only what is its own.
//               t1 t1 t1 t1| t3 t3 t3

#include "codegen/loop/window.h"

#include <algorithm>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {
namespace {

constexpr int64_t kPlaces = 4;
// With more, a line's weights would crowd the results out of the registers.
constexpr int64_t kMostLanes = 8, kFewTaps = 5;

int window_lanes(const Kernel& kernel) {
  const auto& form = std::get<RowKernel>(kernel.form);
  const int64_t most = form.columns.back().high() <= kFewTaps ? kMostLanes : kMostLanes / 2;
  return static_cast<int>(common_factor(std::min<int64_t>(vector_lanes(kernel), most), form.rows.back()));
}

Dim width_of(const RowKernel& form) { return form.rows[form.rows.size() - 2]; }

// A tile must fit in the narrowest line.
int places_for(const RowKernel& form) {
  return static_cast<int>(std::clamp<int64_t>(width_of(form).low(), 1, kPlaces));
}

// Whether the kernel's windows overlap, and its channels come in whole vectors.
bool slides_over_channels(const Kernel& kernel) {
  const auto& form = std::get<RowKernel>(kernel.form);
  const Term channel = indices(form.rows).back();
  if (window_lanes(kernel) == 1 || !loop::windows_overlap(form)) return false;
  return std::ranges::all_of(subterms(form.reductions[0].body), [&](Term term) {
    if (term.is(ScalarOp::Select)) return !uses_index(term.operand(0), channel.id());
    return term.kind() != TermKind::Read || is_contiguous(term.operand(0), channel);
  });
}

void emit_window(Frame& frame) {
  const auto& form = std::get<RowKernel>(frame.kernel.form);
  const size_t along = form.rows.size() - 2;
  const Dim width = width_of(form);
  const int lanes = window_lanes(frame.kernel), places = places_for(form);
  Dims tiles = form.rows;
  tiles[along] = ceil_div(width, places);
  tiles.back() = floor_div(tiles.back(), lanes);
  frame.launch_items(element_count(tiles), [&](Term tile) {
    Terms corner = unflatten(tile, tiles);
    for (Term& each : corner) each = frame.opaque(each);
    const Term own = corner[along] * places;
    corner[along] = minimum(own, width - places);
    corner.back() = corner.back() * lanes + frame.lowering.lane(lanes);
    std::vector<Visit> visits;
    for (const loop::Point& point :
         loop::WindowTile(frame.builder, frame.lowering, form, true).reduce(corner, places, lanes)) {
      visits.push_back({point, ge(point.indices[along], own)});
    }
    frame.store(form.row_stores, visits);
  });
}

Answer judge_window(const Job& job) {
  const auto& form = std::get<RowKernel>(job.kernel.form);
  if (!loop::fits_window_tile(form)) return refuse(loop::kNoWindow);
  return {in_frame(job, emit_window),
          {Tier::Tailored},
          slides_over_channels(job.kernel) ? "" : loop::kPoorWindow,
          !sizes_of(job.kernel).empty() && places_for(form) < kPlaces ? "narrow lines" : ""};
}

}  // namespace

ScheduleFamily window_family() { return {is_one_of<RowKernel>, {{"window", judge_window}}}; }

}  // namespace heddle::gpu
