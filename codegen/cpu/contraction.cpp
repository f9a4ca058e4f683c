// A task is a block of the result. It takes K a block at a time, and covers the result with register tiles:
//
//                         ┌─────┬─────┐
//                         │panel│     │  B: a panel is [k][width], and stays in L1 while the tiles below it
//                         │  ▼  │     │  go by. Constants arrive in panels; any other B is copied into them.
//     ┌─────────────────┐ ├─────┼─────┤
//     │ ──────▶         │ │tile │     │  A: the block stays in L2, where it lies or in a copy.
//     ├─────────────────┤ ├─────┼─────┤
//     │                 │ │     │     │  A tile is 6x16 floats on AVX2 and 12x32 on AVX-512. Its sums go to scratch,
//     └─────────────────┘ └─────┴─────┘  and after the last block of K a small loop takes them through the epilogue.
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/forms.h"
#include "codegen/cpu/math.h"
#include "compiler/ir/linear.h"
#include "runtime/support/error.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using enum ContractionKernel::Axis;

constexpr int64_t kLineBytes = 64;
constexpr int kUnroll = 4;

// Whether an operand is better read along `axis` than along `other`.
bool prefers(Term operand, int axis, int64_t extent, int other, int64_t other_extent) {
  return count_gathers({{operand}}, axis, extent, kSquare) < count_gathers({{operand}}, other, other_extent, kSquare);
}

// A tile needs rows to share each load of B, and columns to fill its vectors.
bool is_better_as_rows(const ContractionKernel& kernel) {
  return kernel.n == 1 || (kernel.m == 1 && !kernel.b_is_packed);
}

RowKernel as_rows(const ContractionKernel& kernel) {
  return {.rows = {kernel.batch, kernel.m, kernel.n},
          .columns = {kernel.k},
          .reductions = {{ReduceOp::Sum, kernel.a * kernel.b}},
          .row_stores = kernel.stores};
}

// A copy costs little if enough columns share it. It pays where A takes work or strides to read, or where its rows are
// so far apart that they compete for the same sets of the caches.
bool should_copy_a(const ContractionKernel& kernel, int width) {
  constexpr int64_t kWayBytes = 4096;
  if (kernel.a.kind() != TermKind::Read) return true;
  if (kernel.n <= width) return false;
  const Term offset = kernel.a.operand(0);
  if (kernel.k > 1 && stride_along(offset, kK) != 1) return true;
  const int64_t row_bytes = stride_along(offset, kM).value_or(1) * size_of(kernel.a.dtype());
  return row_bytes != 0 && row_bytes % kWayBytes == 0;
}

struct Tiling {
  int height, width;  // Of a register tile.
  Block m, n, k;
  bool copies_a, transposes_a, transposes_b;
};

Tiling choose_tiling(const ContractionKernel& kernel, const Target& target, std::optional<Config> forced) {
  const DType dtype = kernel.a.dtype();
  // Two vectors a row, in three quarters of the registers.
  const int height = static_cast<int>(std::min<int64_t>(target.vector_bytes == 64 ? 12 : 6, kernel.m));
  const int width = static_cast<int>(std::min<uint64_t>(target.panel_width(dtype), std::bit_ceil<uint64_t>(kernel.n)));
  const bool copies_a = forced == Config::TileCopying || (forced != Config::Tile && should_copy_a(kernel, width));
  const bool transposes_a = copies_a && prefers(kernel.a, kM, kernel.m, kK, kernel.k);
  const bool transposes_b = width >= kSquare && prefers(kernel.b, kK, kernel.k, kN, kernel.n);

  // With one tile to a panel nothing is reused, so B is best read straight through.
  const bool streams_b = kernel.b_is_packed && kernel.m == height;
  const Block k = cut(kernel.k, streams_b ? 4096 : 256, std::max(kSquare, target.panel_width(dtype)));
  const int64_t rows_in_l2 = (192 << 10) / (k.size * size_of(dtype));
  const Block m = cut(kernel.m, std::min<int64_t>(rows_in_l2, 192), transposes_a ? std::lcm(height, kSquare) : height);
  // A's block is fetched or copied once a task, so a task has columns enough to repay that.
  const int64_t fewest_columns = copies_a ? 128 : 64;
  const int64_t columns = points_per_task(kernel.n, ceil_div(m.size * std::min<int64_t>(kernel.k, 1 << 20), 2));
  const Block n = cut(kernel.n, std::clamp<int64_t>(columns, fewest_columns, 256), width);
  return {height, width, m, n, k, copies_a, transposes_a, transposes_b};
}

class Tiles {
 public:
  Tiles(Nest& nest, const ContractionKernel& kernel, const Tiling& tiling)
      : nest_(nest), kernel_(kernel), dtype_(kernel.a.dtype()), tiling_(tiling) {
    if (tiling.copies_a) a_ = nest.scratch(dtype_, tiling.m.size * a_stride());
    if (!kernel.b_is_packed) b_ = nest.scratch(dtype_, tiling.k.size * tiling.n.size);
    sums_ = nest.scratch(dtype_, tiling.k.count() > 1 ? tiling.m.size * tiling.n.size : tiling.height * tiling.width);
  }

  void build() {
    // Small products are taken several to a task.
    const Shape grid = {kernel_.batch, tiling_.m.count(), tiling_.n.count()};
    const int64_t count = element_count(grid);
    const int64_t work = ceil_div(tiling_.m.size * tiling_.n.size * std::min<int64_t>(kernel_.k, 1 << 20), 2);
    const Block task = cut(count, points_per_task(count, work));
    nest_.tasks({task.count()}, [&](const Terms& numbers) {
      nest_.elements(task.at(numbers[0]), [&](Term number) {
        const Terms place = unflatten(number, grid);
        batch_ = place[0];
        tiling_.m.number = place[1];
        tiling_.n.number = place[2];
        nest_.blocks({kernel_.k}, tiling_.k.size, [&](const Block& k) {
          tiling_.k = k;
          build_block();
        });
      });
    });
  }

 private:
  Term a(Term m, Term k) const { return loop::Point{{batch_, m, Term(), k}}(kernel_.a); }
  Term b(Term k, Term n) const { return loop::Point{{batch_, Term(), n, k}}(kernel_.b); }

  // A line more than a block, so that the rows fall in different sets.
  int64_t a_stride() const { return tiling_.k.size + kLineBytes / size_of(dtype_); }
  Term a_offset(Term m, Term k) const { return (m - tiling_.m.first()) * a_stride() + k - tiling_.k.first(); }

  // In the block's panels, each of which has `depth` rows.
  Term panel_offset(int64_t depth, Term row, Term n) const {
    const int width = tiling_.width;
    return ((floor_div(n, width) - floor_div(tiling_.n.first(), width)) * depth + row) * width + floor_mod(n, width);
  }
  Term b_offset(Term k, Term n) const { return panel_offset(tiling_.k.size, k - tiling_.k.first(), n); }
  Term sum_offset(const Block& tile, Term m, Term n) const {
    if (tiling_.k.count() > 1) return panel_offset(tiling_.m.size, m - tiling_.m.first(), n);
    return (m - tile.first()) * tiling_.width + floor_mod(n, tiling_.width);
  }

  void build_block() {
    if (tiling_.copies_a) {
      copy(nest_, {tiling_.m, tiling_.k},
           {[&](Term m, Term k) { return a(m, k); }, a_, [&](Term m, Term k) { return a_offset(m, k); },
            nest_.target.panel_width(dtype_), tiling_.transposes_a});
    }
    if (!kernel_.b_is_packed) copy_b();
    nest_.blocks(tiling_.n, tiling_.width, [&](const Block& panel) {
      nest_.blocks(tiling_.m, tiling_.height, [&](const Block& tile) {
        nest_.steps(tile, tiling_.height, [&](Term m, int rows) { multiply(tile, panel, m, rows); });
        nest_.lowering.when(eq(tiling_.k.number, tiling_.k.count() - 1), [&] { finish(tile, panel); });
      });
    });
  }

  void copy_b() {
    // Lanes past the last column are never stored, but a stray subnormal in one would be slow.
    if (kernel_.n % tiling_.width != 0) {
      const Term columns = kernel_.n / tiling_.width * tiling_.width + nest_.lowering.lane(tiling_.width);
      nest_.lowering.when(eq(tiling_.n.number, tiling_.n.count() - 1), [&] {
        nest_.elements(tiling_.k, [&](Term k) { nest_.lowering.write(b_, b_offset(k, columns), zeros()); });
      });
    }
    copy(nest_, {tiling_.k, tiling_.n},
         {[&](Term k, Term n) { return b(k, n); }, b_, [&](Term k, Term n) { return b_offset(k, n); }, tiling_.width,
          tiling_.transposes_b});
  }

  Expr zeros() const { return loop::constant(0, {dtype_, tiling_.width}); }

  // The micro-kernel.
  void multiply(const Block& tile, const Block& panel, Term first_row, int rows) {
    loop::Builder& builder = nest_.builder;
    loop::Lowering& lowering = nest_.lowering;
    const Term columns = panel.first() + lowering.lane(tiling_.width);
    // A short tile has too few sums to hide an FMA's latency, so it keeps several for each row.
    const int chains = kernel_.m == 1 ? kUnroll : kernel_.m <= 3 ? 2 : 1;
    loop::Exprs sums;
    for (int i = 0; i < rows * chains; ++i) sums.push_back(builder.variable(zeros()));

    nest_.steps(tiling_.k, kUnroll, [&](Term first_k, int count) {
      if (count == kUnroll) prefetch_next_panel(tile, panel, first_k);
      for (int step = 0; step < count; ++step) {
        const Term k = first_k + step;
        const Expr right = builder.let(kernel_.b_is_packed ? nest_.vector(b(k, columns), tiling_.width)
                                                           : lowering.load(b_, b_offset(k, columns)));
        for (int row = 0; row < rows; ++row) {
          const Term m = first_row + row;
          const Expr left = tiling_.copies_a ? lowering.load(a_, a_offset(m, k)) : lowering.value(a(m, k));
          const Expr& sum = sums[step % chains * rows + row];
          builder.assign(sum, multiply_add(nest_.target, left, right, sum));
        }
      }
    });

    const auto add = [&](int row, const Expr& more) {
      builder.assign(sums[row], loop::apply(ScalarOp::Add, {sums[row], more}));
    };
    const auto offset = [&](int row) { return sum_offset(tile, first_row + row, columns); };
    for (int i = rows; i < rows * chains; ++i) add(i % rows, sums[i]);
    lowering.when(gt(tiling_.k.number, 0), [&] {
      for (int row = 0; row < rows; ++row) add(row, lowering.load(sums_, offset(row)));
    });
    for (int row = 0; row < rows; ++row) lowering.write(sums_, offset(row), sums[row]);
  }

  // Weights come from far away. The tiles under one panel share the work of fetching the next, a little at each step.
  void prefetch_next_panel(const Block& tile, const Block& panel, Term k) {
    const Term source = kernel_.b.kind() == TermKind::Cast ? kernel_.b.operand(0) : kernel_.b;
    const int64_t tiles = tiling_.m.size / tiling_.height;
    if (!kernel_.b_is_packed || source.kind() != TermKind::Read || tiles < kUnroll) return;
    const int64_t panels = tiling_.n.size / tiling_.width, panel_size = kernel_.k * tiling_.width;
    const Term start = loop::Point{{batch_, Term(), panel.first(), tiling_.k.first()}}(source.operand(0));
    const Term in_last_k = eq(tiling_.k.number, tiling_.k.count() - 1);
    const Term next_block = select(in_last_k, panel_size - tiling_.k.first() * tiling_.width,
                                   tiling_.k.size * tiling_.width - (panels - 1) * panel_size);
    const Term next = select(eq(floor_mod(panel.number, panels), panels - 1), next_block, panel_size);
    const Term progress = (tile.number - tiling_.m.number * tiles) * tiling_.k.size + k - tiling_.k.first();
    const Term offset = start + next + progress * ceil_div(tiling_.width, tiles);
    nest_.builder.run(loop::Intrinsic::Prefetch, {nest_.lowering.address(nest_.lowering.input(source.id()), offset)});
  }

  void finish(const Block& tile, const Block& panel) {
    nest_.vectors(panel, tiling_.width, [&](Term n, int) {
      nest_.elements(tile, [&](Term m) {
        const Term sum = nest_.lowering.local(nest_.lowering.load(sums_, sum_offset(tile, m, n)));
        for (const Store& store : kernel_.stores) nest_.lowering.store(store, {{batch_, m, n}, {sum}});
      });
    });
  }

  Nest& nest_;
  const ContractionKernel& kernel_;
  DType dtype_;
  Tiling tiling_;  // Its blocks' numbers, and `batch_`, are those of the loops that are open.
  Term batch_;
  loop::Array a_, b_, sums_;
};

}  // namespace

Choice build(Nest& nest, const ContractionKernel& kernel, std::optional<Config> forced) {
  const bool forces_rows = forced == Config::RowAlong || forced == Config::RowAcross;
  const bool forces_tiles = forced == Config::Tile || forced == Config::TileCopying;
  if (forces_rows || (!forces_tiles && is_better_as_rows(kernel))) return build(nest, as_rows(kernel), forced);
  const Tiling tiling = choose_tiling(kernel, nest.target, forced);
  Tiles(nest, kernel, tiling).build();
  return {tiling.copies_a ? Config::TileCopying : Config::Tile,
          fmt::format("{}x{} in blocks of {}x{}x{}", tiling.height, tiling.width, tiling.m.size, tiling.n.size,
                      tiling.k.size)};
}

}  // namespace heddle::cpu
