// What the schedule families answer, and what the selector makes of it. Nothing here is compiled to machine code.
#include "codegen/selector/selector.h"

#include <algorithm>
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "codegen/cpu/row_plan.h"
#include "codegen/gpu/row/plan.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using enum ContractionKernel::Axis;

Term widened_read(int input, DType dtype, Term offset) { return cast(read(input, dtype, {offset}), widened(dtype)); }

// [m, k] times [k, n], both row-major.
Kernel product(int64_t m, int64_t n, int64_t k, DType dtype = DType::F16) {
  const Term i = index(kM, m), j = index(kN, n), l = index(kK, k);
  ContractionKernel form{1, m, n, k, widened_read(0, dtype, i * k + l), widened_read(1, dtype, l * n + j)};
  if (is_half(dtype)) form.precision = exact_precision(dtype);
  form.stores = {{0, i * n + j, local(0, widened(dtype))}};
  return {.inputs = {{dtype, m * k}, {dtype, k * n}}, .outputs = {{dtype, m * n}}, .form = form};
}

Kernel copy(int64_t rows, int64_t columns, bool transposes) {
  const Term i = index(0, rows), j = index(1, columns);
  const Term x = read(0, DType::F32, {transposes ? j * rows + i : i * columns + j});
  const Buffer buffer{DType::F32, rows * columns};
  return {.inputs = {buffer}, .outputs = {buffer}, .form = PointwiseKernel{{rows, columns}, {{0, i * columns + j, x}}}};
}

Kernel softmax(int64_t rows, int64_t columns, bool rows_are_contiguous = false) {
  const Term i = index(0, rows), j = index(1, columns), offset = rows_are_contiguous ? j * rows + i : i * columns + j;
  const Term x = read(0, DType::F32, {offset}), weight = apply(ScalarOp::Exp, x - local(0, DType::F32));
  const RowKernel form{.rows = {rows},
                       .columns = {columns},
                       .reductions = {{ReduceOp::Max, x}, {ReduceOp::Sum, weight}},
                       .element_stores = {{0, offset, weight / local(1, DType::F32)}}};
  const Buffer buffer{DType::F32, rows * columns};
  return {.inputs = {buffer}, .outputs = {buffer}, .form = form};
}

struct Objection {
  const char *target, *config;
  Kernel kernel;
  const char* reason;
};

TEST_CASE("selector: a config that refuses a kernel says why, and forcing it changes nothing") {
  const Objection refusals[] = {
      {"sm_80", "wgmma-128x128", product(256, 256, 64), "sm_80 has no wgmma"},
      {"sm_90a", "wgmma-128x128", product(256, 256, 63),
       "its operands are not strided views that the copy engine can load"},
      {"sm_90a", "wgmma-128x256-pair", product(384, 256, 64),
       "it has an odd number of tiles down, which can't be paired"},
      {"sm_90a", "mma-32x32", product(64, 64, 64, DType::F32), "its operands are f32, and the precision is f32"},
      {"sm_86", "mma-128x256", product(256, 256, 64), "its tiles would not fit in shared memory"},
      {"sm_80", "fma-128x128", product(256, 256, 64),
       "so large a tile has registers only for 32-bit sums of operands that are copied as they lie"},
      {"sm_80", "row-32", product(64, 64, 64), "it has enough rows and columns for tiles"},
      {"sm_80", "transpose", copy(64, 64, false), "none of its reads runs along another long axis than its stores do"},
      {"sm_80", "window", softmax(8, 64), "it is not one short reduction over places and channels"},
      {"sm_80", "vectors", softmax(8, 64), "no row kernel has that config"},
      {"cpu:avx2", "map-transposing", copy(64, 64, false),
       "none of its reads runs along another axis than its stores do"},
      {"cpu:avx2", "map-unrolled", copy(64, 64, false), "it doesn't choose among a few formulas by an index"},
      {"cpu:avx2", "streaming", copy(64, 64, false), "streaming only changes how the usual config stores"},
  };
  for (const Objection& each : refusals) {
    const Target target = parse_target(each.target);
    CHECK(objection_of(each.config, each.kernel, target) == each.reason);
    CHECK(config_of(each.kernel, target, each.config) == config_of(each.kernel, target));
  }
}

TEST_CASE("selector: a config that only objects to a kernel takes it when forced") {
  const Objection objections[] = {
      {"sm_80", "mma-32x32", product(4, 256, 64), "with only 4 rows, its time goes to reading the other operand"},
      {"sm_90a", "wgmma-64x16", product(1, 256, 64), "with only 1 row, its time goes to reading the other operand"},
      {"sm_80", "column-8", softmax(64, 1024), "its rows suit another layout or number of threads"},
      {"cpu:avx2", "map-transposing", copy(4, 64, true), "its axes are too short to transpose in registers"},
      {"cpu:avx2", "tile", product(64, 64, 64), "its left operand is slow to read in place"},
      {"cpu:avx2", "tile-copying", product(64, 64, 64, DType::F32), "its left operand is read well where it lies"},
      {"cpu:avx2", "tile", product(1, 64, 64, DType::F32), "with one row or column, it gives a tile nothing to reuse"},
      {"cpu:avx2", "row-along", product(64, 64, 64), "it has enough rows and columns for tiles"},
  };
  for (const Objection& each : objections) {
    const Target target = parse_target(each.target);
    CHECK(objection_of(each.config, each.kernel, target) == each.reason);
    CHECK(config_of(each.kernel, target) != each.config);
    CHECK(config_of(each.kernel, target, each.config) == each.config);
  }
}

TEST_CASE("selector: the config that is named is the one that is built") {
  for (const char* name : {"sm_80", "sm_90a", "cpu:avx2"}) {
    const Target target = parse_target(name);
    for (const Kernel& kernel : {copy(64, 64, true), softmax(8, 300), product(2, 64, 64), product(70, 40, 24)}) {
      const std::string usual = config_of(kernel, target), built = schedule(kernel, target).config;
      CHECK(built.substr(0, built.find(',')) == usual);
      CHECK(objection_of(usual, kernel, target) == "");
    }
  }
}

TEST_CASE("selector: a GPU with no copy engine gets no wgmma") {
  Target target = parse_target("sm_90a");
  const Kernel kernel = product(256, 256, 64);
  CHECK(config_of(kernel, target).starts_with("wgmma-"));
  Architecture without = *target.gpu;
  without.features &= ~Architecture::kTma;
  target.gpu = &without;
  CHECK(config_of(kernel, target).starts_with("mma-"));
  CHECK(objection_of("wgmma-64x64", kernel, target) == "sm_90a has no copy engine");
}

TEST_CASE("selector: each target's families advise the passes") {
  const Advice cpu = advice_for(parse_target("cpu:avx512")), ampere = advice_for(parse_target("sm_80"));
  CHECK(cpu.panel_bytes == 128);
  CHECK(ampere.panel_bytes == 0);
  CHECK((ampere.rounds_operands && !cpu.rounds_operands));
  CHECK(!ampere.tf32_copy_reuse);
  CHECK(advice_for(parse_target("sm_90a")).tf32_copy_reuse);
}

std::string gpu_plan_of(const Kernel& kernel) {
  const gpu::RowPlan plan = gpu::plan_rows(kernel, parse_target("sm_80"), gpu::usual_row_config(kernel));
  const auto merged = std::ranges::count_if(plan.online_maxima, [](std::optional<int> top) { return top.has_value(); });
  return fmt::format("{} a block, {} a row, {} along {}{}, {} in trips of {}, {}, kept {}",
                     plural(plan.block_rows * (plan.along_rows ? plan.lanes : 1), "row"),
                     plural(plan.threads_per_row, "thread"), plural(plan.lanes, "lane"),
                     plan.along_rows ? "rows" : "columns", plan.is_skewed ? " (skewed)" : "",
                     plural(plan.turns, "turn"), plan.trip_turns, plural(std::ssize(plan.passes) - merged, "loop"),
                     plan.is_unrolled      ? "in registers"
                     : plan.copies.empty() ? "nowhere"
                                           : "in shared memory");
}

TEST_CASE("row plan: a GPU keeps a row as near as it fits") {
  CHECK(gpu_plan_of(softmax(4096, 1024)) ==
        "4 rows a block, 32 threads a row, 4 lanes along columns, 8 turns in trips of 8, 3 loops, kept in registers");
  CHECK(gpu_plan_of(softmax(4096, 32768)) ==
        "1 row a block, 256 threads a row, 4 lanes along columns, 32 turns in trips of 8, 3 loops, kept in shared "
        "memory");
  // The maximum and the total then share a loop.
  CHECK(gpu_plan_of(softmax(4096, 65536)) ==
        "1 row a block, 256 threads a row, 4 lanes along columns, 64 turns in trips of 8, 2 loops, kept nowhere");
}

TEST_CASE("row plan: a GPU's vectors follow memory") {
  CHECK(gpu_plan_of(softmax(4096, 1001)) ==
        "4 rows a block, 32 threads a row, 4 lanes along columns (skewed), 8 turns in trips of 8, 3 loops, kept in "
        "registers");
  // A short row's vectors narrow instead.
  CHECK(gpu_plan_of(softmax(4096, 62)) ==
        "16 rows a block, 8 threads a row, 2 lanes along columns, 4 turns in trips of 8, 3 loops, kept in registers");
  CHECK(gpu_plan_of(softmax(4096, 64, true)) ==
        "128 rows a block, 8 threads a row, 4 lanes along rows, 8 turns in trips of 8, 3 loops, kept in registers");
}

TEST_CASE("row plan: a CPU computes a softmax's exp once, unless the row is too long to keep") {
  const auto plan_of = [](int64_t columns) {
    return cpu::plan_along(cpu::plan_rows(cpu::as_rows(softmax(8, columns)), parse_target("cpu:avx2"), false));
  };
  const cpu::AlongPlan plan = plan_of(1024);
  REQUIRE(plan.kept.size() == 1);
  CHECK(plan.kept[0].term.is(ScalarOp::Exp));
  CHECK(plan.kept[0].pass == 1);
  CHECK(plan_of(1 << 17).kept.empty());
  CHECK(plan_of(1 << 17).fetching_pass == -1);
}

}  // namespace
}  // namespace heddle
