// The configs for chains of reductions, which emit.cpp draws. They also take products that are too narrow for tiles.
#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "codegen/gpu/parts/product.h"
#include "codegen/gpu/row/plan.h"

namespace heddle::gpu {
namespace {

using Axis = ContractionKernel::Axis;

using enum RowConfig::Along;

// A row of the table has what the lanes run along, and the threads for each row of the kernel.
constexpr Named<RowConfig> kConfigs[] = {
    {"plain", {Rows, 1, /*is_plain=*/true}},
    {"row-1", {Columns, 1}},
    {"row-8", {Columns, 8}},
    {"row-16", {Columns, 16}},
    {"row-32", {Columns, 32}},
    {"row-64", {Columns, 64}},
    {"row-128", {Columns, 128}},
    {"row-256", {Columns, 256}},
    {"column-1", {Rows, 1}},
    {"column-8", {Rows, 8}},
    {"column-32", {Rows, 32}},
    {"column-128", {Rows, 128}},
};

struct RowWork {
  Kernel kernel;
  Terms store_conditions;  // As in a RowPlan.
};

// A contraction as sums over k. A narrow one gets a sum for each of its few rows or columns, so that all of them share
// one pass over the large operand. If their number is ranged, those that a step lacks read and store nothing.
RowWork as_rows(Kernel kernel) {
  const auto* product = std::get_if<ContractionKernel>(&kernel.form);
  if (!product) return {std::move(kernel)};
  const int narrow = product->m.high() <= product->n.high() ? Axis::kM : Axis::kN;
  // Pairs of columns come in runs, and each run lies together.
  const int64_t run = product->has_pairs ? kPairDistance : 1;
  const Dims extents{product->batch, product->m, floor_div(product->stored_n(), run)};
  const int count = !narrowness(*product).empty() ? static_cast<int>(extents[narrow].high()) : 1;
  RowKernel form{.columns = {product->k}};
  loop::Point point;
  for (int axis = 0; axis < extents.size(); ++axis) {
    const Dim extent = axis == narrow && count > 1 ? 1 : extents[axis];
    point.indices.push_back(index(static_cast<int>(form.rows.size()), extent));
    if (extent != 1) form.rows.push_back(extent);
  }
  if (product->has_pairs) {
    point.indices[Axis::kN] = point.indices[Axis::kN] * run + index(static_cast<int>(form.rows.size()), run);
    form.rows.push_back(run);
  }
  point.indices.push_back(index(static_cast<int>(form.rows.size()), product->k));
  Terms conditions;
  for (int i = 0; i < count; ++i) {
    if (count > 1) point.indices[narrow] = i;
    point.locals.clear();
    const Term exists = i == 0 ? Term(Scalar::from_bool(true)) : lt(i, extents[narrow]);
    // The other operand is read outside the Select, once for all the sums.
    const auto factor = [&](Term term, int axis) {
      return axis == narrow ? select(exists, point(term), 0) : point(term);
    };
    for (int side = 0; side < product->sums_per_point(); ++side) {
      const Term column = column_of_pair(index(Axis::kN, product->stored_n()), side);
      const Term b = product->has_pairs ? substitute(product->b, {Term(), Term(), column}) : product->b;
      const Term body = factor(product->a, Axis::kM) * factor(b, Axis::kN);
      point.locals.push_back(local(static_cast<int>(form.reductions.size()), body.dtype()));
      form.reductions.push_back({ReduceOp::Sum, body});
    }
    for (const auto& [output, offset, value] : product->stores) {
      form.row_stores.push_back({output, point(offset), point(value)});
      conditions.push_back(exists);
    }
  }
  kernel.form = std::move(form);
  return {std::move(kernel), conditions};
}

// A short row that is kept in registers still takes every turn of the longest, and one in shared memory takes the
// longest's room from other blocks. So rows of very different lengths should not share a variant.
std::string choices_of(const RowPlan& plan) {
  constexpr uint64_t kFewElements = 16;
  const uint64_t elements = std::bit_ceil(std::max<uint64_t>(plan.turns * plan.lanes, kFewElements));
  const std::string_view layout = plan.is_skewed ? "skewed" : "even";
  if (!plan.is_unrolled && plan.copies.empty()) return std::string(layout);
  return fmt::format("{}, {} in {}", layout, elements, plan.is_unrolled ? "registers" : "shared memory");
}

Answer judge(const RowConfig& config, const Job& job) {
  const auto* product = std::get_if<ContractionKernel>(&job.kernel.form);
  if (product && product->segments) return refuse("its rows are sorted into groups");
  if (product && !config.is_plain && narrowness(*product).empty())
    return refuse("it has enough rows and columns for tiles");
  const RowWork rows = as_rows(job.kernel);
  // The frame is for the job's own kernel, whose sizes are the ones that the code is given.
  const Build build = in_frame(job, [&config, rows](Frame& frame) {
    RowPlan plan = plan_rows(rows.kernel, frame.target, config);
    plan.store_conditions = rows.store_conditions;
    emit_rows(frame, plan);
  });
  if (config.is_plain) return {build, {Tier::Plain}};
  if (config != usual_row_config(rows.kernel)) return {build, {}, "its rows suit another layout or number of threads"};
  if (sizes_of(job.kernel).empty()) return {build};
  return {.build = build, .choices = choices_of(plan_rows(rows.kernel, job.target, config))};
}

void advise(const Target&, Advice& advice) {
  // Along memory many threads share a row, and across it each thread has a vector of rows.
  advice.along_memory = {.enough_rows = 128, .length = 8192, .most_partials = 2048};
  advice.across_memory = {.enough_rows = kEnoughThreads, .length = 128, .most_partials = 2 * kEnoughThreads};
}

}  // namespace

ScheduleFamily row_family() { return {is_one_of<RowKernel, ContractionKernel>, configs_of(judge, kConfigs), advise}; }

}  // namespace heddle::gpu
