// A task is a block of the result. It takes K a block at a time, and covers the result with register tiles:
//
//                         ┌─────┬─────┐
//                         │panel│     │  B: a panel is [k][width], and the block's few panels stay in L2.
//                         │  ▼  │     │  Constants arrive in panels; any other B is copied into them.
//     ┌─────────────────┐ ├─────┼─────┤
//     │ band ──────▶    │ │tile │     │  A: a band of rows stays in L1 while the panels go by.
//     ├─────────────────┤ ├─────┼─────┤
//     │                 │ │     │     │  A tile is 6x16 floats on AVX2 and 12x32 on AVX-512. Its sums go to scratch,
//     └─────────────────┘ └─────┴─────┘  and after the last block of K one loop takes a band's through the epilogue.
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/forms.h"
#include "codegen/cpu/math.h"
#include "runtime/support/error.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using enum ContractionKernel::Axis;

constexpr int kUnroll = 4;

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

int gathers(Term operand, int axis, int64_t extent) { return count_gathers({{operand}}, axis, extent, kSquare); }

// A tile reads A one element at a time, once for each panel, so any work or stride is better dealt with beforehand.
bool should_copy_a(const ContractionKernel& kernel, int width) {
  return kernel.a.kind() != TermKind::Read || (kernel.n > width && gathers(kernel.a, kK, kernel.k) > 0);
}

struct Tiling {
  int height, width;  // Of a register tile.
  Block m, n, k;
  bool copies_a, transposes_a, transposes_b;

  Shape grid(int64_t batch) const { return {batch, m.count(), n.count()}; }
  // Small blocks are taken several to a task.
  Block task(int64_t batch) const {
    const int64_t count = element_count(grid(batch));
    // A tile does about two multiply-adds in the time that a map takes for one operation.
    return cut(count, points_per_task(count, ceil_div(std::min<int64_t>(k.extent, 1 << 20), 2) * m.size * n.size));
  }
};

void choose_blocks(Tiling& tiling, const ContractionKernel& kernel, int panel_width) {
  const auto cut_to = [&](int64_t rows, int64_t panels, int64_t depth) {
    tiling.m = cut(kernel.m, rows, tiling.transposes_a ? std::lcm(tiling.height, kSquare) : tiling.height);
    tiling.n = cut(kernel.n, panels * tiling.width, tiling.width);
    tiling.k = cut(kernel.k, depth, std::max(kSquare, panel_width));
  };
  // With few rows the time goes in reading B, so take it in long runs: down its panels, or along its rows.
  if (kernel.b_is_packed && kernel.m == tiling.height) return cut_to(kernel.m, 2, 4096);
  if (!kernel.b_is_packed && !tiling.transposes_b && kernel.m <= 24 && kernel.n * kernel.k > 1 << 18) {
    return cut_to(24, 16, 64);
  }

  // Large blocks fetch and copy the operands less often, but threads need tasks to share. Only a copy of A, or a short
  // K, makes the widest worth their room in the cache.
  constexpr int64_t kEnoughTasks = 12;
  constexpr std::pair<int64_t, int64_t> kRowsAndPanels[] = {{192, 8}, {192, 4}, {192, 2}, {96, 2}};
  for (const auto& [rows, panels] : std::span(kRowsAndPanels).subspan(tiling.copies_a || kernel.k <= 128 ? 0 : 1)) {
    cut_to(rows, panels, tiling.copies_a ? 256 : 512);
    if (element_count(tiling.grid(kernel.batch)) >= kEnoughTasks) return;
  }
}

Tiling choose_tiling(const ContractionKernel& kernel, const Target& target, std::optional<Config> forced) {
  const int panel_width = target.panel_width(kernel.a.dtype());
  Tiling tiling{};
  // Two vectors a row, in three quarters of the registers.
  tiling.height = static_cast<int>(std::min<int64_t>(target.vector_bytes == 64 ? 12 : 6, kernel.m));
  tiling.width = static_cast<int>(std::min<uint64_t>(panel_width, std::bit_ceil<uint64_t>(kernel.n)));
  tiling.copies_a = forced == Config::TileCopying || (forced != Config::Tile && should_copy_a(kernel, tiling.width));
  tiling.transposes_a = tiling.copies_a && gathers(kernel.a, kM, kernel.m) < gathers(kernel.a, kK, kernel.k);
  tiling.transposes_b = tiling.width >= kSquare && gathers(kernel.b, kK, kernel.k) < gathers(kernel.b, kN, kernel.n);
  choose_blocks(tiling, kernel, panel_width);
  return tiling;
}

class Tiles {
 public:
  Tiles(Nest& nest, const ContractionKernel& kernel, const Tiling& tiling)
      : nest_(nest), kernel_(kernel), dtype_(kernel.a.dtype()), tiling_(tiling) {
    if (tiling.copies_a) a_ = nest.scratch(dtype_, tiling.m.size * a_stride());
    if (!kernel.b_is_packed) b_ = nest.scratch(dtype_, b_depth() * tiling.n.size);
    sums_ = nest.scratch(dtype_, (tiling.k.count() > 1 ? tiling.m.size : tiling.height) * tiling.n.size);
  }

  void build() {
    const Block task = tiling_.task(kernel_.batch);
    nest_.tasks({task.count()}, [&](const Terms& numbers) {
      nest_.elements(task.at(numbers[0]), [&](Term number) {
        const Terms place = unflatten(number, tiling_.grid(kernel_.batch));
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

  // Rows of A and panels of B are padded, so that they start in different sets of the cache.
  int64_t a_stride() const { return tiling_.k.size + 64 / size_of(dtype_); }
  int64_t b_depth() const { return tiling_.k.size + 1; }
  Term a_offset(Term m, Term k) const { return (m - tiling_.m.first()) * a_stride() + k - tiling_.k.first(); }
  Term b_offset(Term k, Term n) const {
    const Term panel = floor_div(n, tiling_.width) - floor_div(tiling_.n.first(), tiling_.width);
    return (panel * b_depth() + k - tiling_.k.first()) * tiling_.width + floor_mod(n, tiling_.width);
  }
  // With one block of K, each band is finished before the next starts.
  Term sum_offset(const Block& band, Term m, Term n) const {
    return (m - (tiling_.k.count() > 1 ? tiling_.m : band).first()) * tiling_.n.size + n - tiling_.n.first();
  }
  Term in_last_k() const { return eq(tiling_.k.number, tiling_.k.count() - 1); }
  Expr zeros() const { return loop::constant(0, {dtype_, tiling_.width}); }

  void build_block() {
    if (tiling_.copies_a) {
      copy(nest_, {tiling_.m, tiling_.k},
           {[&](Term m, Term k) { return a(m, k); }, a_, [&](Term m, Term k) { return a_offset(m, k); },
            nest_.target.panel_width(dtype_), tiling_.transposes_a});
    }
    if (!kernel_.b_is_packed) copy_b();
    nest_.blocks(tiling_.m, tiling_.height, [&](const Block& band) {
      nest_.steps(band, tiling_.height, [&](Term m, int rows) {
        nest_.blocks(tiling_.n, tiling_.width, [&](const Block& panel) { multiply(band, panel, m, rows); });
      });
      nest_.lowering.when(in_last_k(), [&] { finish(band); });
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

  // The micro-kernel.
  void multiply(const Block& band, const Block& panel, Term first_row, int rows) {
    loop::Builder& builder = nest_.builder;
    loop::Lowering& lowering = nest_.lowering;
    const Term columns = panel.first() + lowering.lane(tiling_.width);
    // A short tile has too few sums to hide an FMA's latency, so it keeps several for each row.
    const int chains = kernel_.m == 1 ? kUnroll : kernel_.m <= 3 ? 2 : 1;
    loop::Exprs sums;
    for (int i = 0; i < rows * chains; ++i) sums.push_back(builder.variable(zeros()));

    nest_.steps(tiling_.k, kUnroll, [&](Term first_k, int count) {
      if (count == kUnroll) prefetch_next_block(band, panel, first_k);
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
    const auto offset = [&](int row) { return sum_offset(band, first_row + row, columns); };
    for (int i = rows; i < rows * chains; ++i) add(i % rows, sums[i]);
    lowering.when(gt(tiling_.k.number, 0), [&] {
      for (int row = 0; row < rows; ++row) add(row, lowering.load(sums_, offset(row)));
    });
    for (int row = 0; row < rows; ++row) lowering.write(sums_, offset(row), sums[row]);
  }

  // Weights come from far away. The tiles under a panel share the work of fetching its place in the next block of B, a
  // little at each step. After the last block of K, that is the first of the next task.
  void prefetch_next_block(const Block& band, const Block& panel, Term k) {
    const Term source = kernel_.b.kind() == TermKind::Cast ? kernel_.b.operand(0) : kernel_.b;
    const int64_t bands = tiling_.m.size / tiling_.height;
    if (!kernel_.b_is_packed || source.kind() != TermKind::Read || bands < kUnroll) return;
    const Term start = loop::Point{{batch_, Term(), panel.first(), tiling_.k.first()}}(source.operand(0));
    const Term next = select(in_last_k(), tiling_.n.size * kernel_.k - tiling_.k.first() * tiling_.width,
                             tiling_.k.size * tiling_.width);
    const Term progress = (band.number - tiling_.m.number * bands) * tiling_.k.size + k - tiling_.k.first();
    const Term offset = start + next + progress * ceil_div(tiling_.width, bands);
    nest_.builder.run(loop::Intrinsic::Prefetch, {nest_.lowering.address(nest_.lowering.input(source.id()), offset)});
  }

  void finish(const Block& band) {
    Body epilogue;
    epilogue.add(kernel_.stores);
    int lanes = choose_vectors(epilogue, {kernel_.batch, kernel_.m, kernel_.n}, kN, nest_.target).lanes;
    if (tiling_.n.count() > 1) lanes = std::gcd(lanes, static_cast<int>(tiling_.n.size));
    nest_.vectors(tiling_.n, lanes, [&](Term n, int) {
      nest_.elements(band, [&](Term m) {
        const Term sum = nest_.lowering.local(nest_.lowering.load(sums_, sum_offset(band, m, n)));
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
