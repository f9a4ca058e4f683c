// Depthwise convolutions and pools over a channels-last image, in the register tile that codegen/loop/window.h draws.
#include "codegen/loop/window.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <string>

#include <fmt/core.h>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/dots.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/round_trips.h"
#include "codegen/cpu/row_plan.h"
#include "codegen/cpu/window_words.h"

namespace heddle::cpu {
namespace {

// Their results take half of the registers.
constexpr int64_t kMostPlaces = 8;

bool sums_small_products(const Reduction& reduction) {
  const Term body = reduction.body;
  return reduction.op == ReduceOp::Sum && body.is(ScalarOp::Mul) &&
         exact_dot(body.operand(0), body.operand(1), false) != Dot::Single;
}

// Each factor has a lane to itself, and is multiplied as a word. The other steps of one word are zeros, so it doesn't
// matter that those of the other hold its sign.
loop::Expr add_small_product(const Target& target, Term product, const loop::Expr& a, const loop::Expr& b,
                             const loop::Expr& sum) {
  const Term left = product.operand(0);
  if (target.cpu.has_byte_dots && exact_dot(left, product.operand(1), true) == Dot::Bytes) {
    return add_products(target, Dot::Bytes, a, b, sum);
  }
  const loop::Expr low_half = loop::apply(ScalarOp::And, {b, loop::i32(UINT16_MAX)});
  return add_products(target, Dot::Shorts, a, left.range().low >= 0 ? b : low_half, sum);
}

// One register of results. Sums of integers take two if there are enough, since they are then cheaper to pack as bytes.
int lanes_for(const RowKernel& kernel, const Target& target) {
  const Reduction& reduction = kernel.reductions[0];
  const DType dtype = reduction.body.dtype();
  int lanes =
      target.vector_bytes / (is_integer(dtype) ? size_of(dtype) : std::max(size_of(dtype), size_of(DType::F32)));
  if (sums_small_products(reduction) && target.cpu.vector_registers >= 4 * kMostPlaces) lanes *= 2;
  return static_cast<int>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(kernel.rows.back().high())));
}

bool suits(const RowKernel& kernel, const Target& target) {
  const int channel = static_cast<int>(kernel.rows.size()) - 1;
  return typical(kernel.rows.back()) >= kSquare && loop::windows_overlap(kernel) &&
         count_gathers({{kernel.reductions[0].body}}, channel, kernel.rows.back(), lanes_for(kernel, target)) == 0;
}

std::string build(Nest& nest, const RowKernel& kernel) {
  const Dims outer(kernel.rows.begin(), kernel.rows.end() - 2);
  const Dim width = kernel.rows[outer.size()], channels = kernel.rows.back();
  const int64_t places = std::min(cut(width, kMostPlaces).size.high(), kMostPlaces);
  const int lanes = lanes_for(kernel, nest.target);
  const bool has_small_products = sums_small_products(kernel.reductions[0]);
  const int64_t tap_work = has_small_products ? 2 : work_of({{kernel.reductions[0].body}});
  const int64_t work = tap_work * element_count(kernel.columns).usual() / 2;
  const Dim points = points_per_task(element_count(kernel.rows), std::max<int64_t>(work, 1));
  const Patch task{cut(element_count(outer), floor_div(points, width * channels)),
                   cut(width, ceil_div(points, channels), places)};
  loop::WindowTile tile(nest.builder, nest.lowering, kernel, nest.target.cpu.has_fma);
  if (has_small_products) tile.own_multiply_add = std::bind_front(add_small_product, std::cref(nest.target));
  const bool takes_words = fits_window_words(kernel, nest.target);
  const std::vector<Store> stores = without_round_trips(kernel.row_stores);
  const auto build_tiles = [&](Term down, Term first, int count) {
    nest.vectors({channels}, lanes, [&](const Vector& vector) {
      Terms corner = unflatten(down, outer);
      corner.insert(corner.end(), {first, vector.positions});
      for (const loop::Point& point : takes_words ? reduce_window_words(nest, kernel, corner, count, vector.lanes)
                                                  : tile.reduce(corner, count, vector.lanes, vector.guard)) {
        for (const Store& store : stores) nest.lowering.store(store, point, vector.guard);
      }
    });
  };
  nest.task_rows(task, [&](Term down, const Block& run) {
    nest.steps(run, places, [&](Term first, int count) { build_tiles(down, first, count); });
  });
  return fmt::format("{} places of {} lanes{}", places, lanes, takes_words ? ", lines in words" : "");
}

Answer judge_window(const Job& job) {
  const RowKernel kernel = as_rows(job.kernel);
  if (suits_tiles(job.kernel) || !loop::fits_window_tile(kernel)) return refuse(loop::kNoWindow);
  return {in_nest(job, [kernel](Nest& nest) { return build(nest, kernel); }),
          {Tier::Tailored},
          suits(kernel, job.target) ? "" : loop::kPoorWindow};
}

}  // namespace

ScheduleFamily window_family() { return {is_one_of<RowKernel, ContractionKernel>, {{"row-window", judge_window}}}; }

}  // namespace heddle::cpu
