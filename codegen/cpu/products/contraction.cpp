// A task is a block of the result. It takes K a block at a time, and covers the result with register tiles:
//
//                         ┌─────┬─────┐
//                         │panel│     │  B: a panel is [k][width], and the block's few panels stay in L2.
//                         │  ▼  │     │  Constants arrive in panels; any other B is copied into them.
//     ┌─────────────────┐ ├─────┼─────┤
//     │ band ──────▶    │ │tile │     │  A: a band of rows stays near while the panels go by.
//     ├─────────────────┤ ├─────┼─────┤
//     │                 │ │     │     │  A tile is 6x16 floats on AVX2 and 12x32 on AVX-512. A light epilogue takes its
//     └─────────────────┘ └─────┴─────┘  sums from registers; any other is one loop over a band's, in scratch.
//
// Where m is ranged, the last band is covered by a few shorter tiles, of 8, 4, 2 and 1 rows. Where n is, the last panel
// is covered by tiles that are one register wide, and whose epilogue has a mask.
#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/pairs.h"
#include "codegen/cpu/products/tiling.h"
#include "codegen/cpu/row_plan.h"
#include "codegen/cpu/streams.h"
#include "codegen/cpu/tile.h"
#include "runtime/support/error.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using enum ContractionKernel::Axis;

class Tiles {
 public:
  Tiles(Nest& nest, const ContractionKernel& kernel, const Tiling& tiling, bool takes_pairs)
      : nest_(nest), kernel_(kernel), dtype_(kernel.a.dtype()), takes_pairs_(takes_pairs), tiling_(tiling) {
    if (tiling.copies_a) a_ = nest.scratch(dtype_, tiling.m.size * a_stride());
    if (!kernel.b_is_packed) b_ = Panels(nest, dtype_, tiling.k.size, tiling.n.size, tiling.width);
    sums_ = nest.scratch(dtype_, splits_k_ ? tiling.m.size * tiling.n.size : tiling.strip.size * tiling.height);
  }

  void build() {
    nest_.task_elements(tiling_.task(kernel_.batch), [&](Term number) {
      const Terms place = unflatten(number, tiling_.grid(kernel_.batch));
      batch_ = place[0];
      tiling_.m.number = place[1];
      tiling_.n.number = place[2];
      nest_.blocks({kernel_.k}, tiling_.k.size, [&](const Block& k) {
        tiling_.k = k;
        build_block();
      });
    });
  }

 private:
  // A tile's part of one panel. It computes whole registers, and keeps the columns that exist.
  struct Part {
    Term first;
    int computed, kept;
    Term guard;  // For those that it keeps.
  };

  // Where a tile lies.
  struct Place {
    Block band;
    int rows;
    std::vector<Part> parts;
    Term first_row;
  };

  struct Share {
    Term first;
    Dim count;
  };

  Term a(Term m, Term k) const { return loop::Point{{batch_, m, Term(), k}}(kernel_.a); }
  Term b(Term k, Term n) const { return loop::Point{{batch_, Term(), n, k}}(kernel_.b); }
  Term columns(Term first, int count) const { return first + nest_.lowering.lane(count); }

  // Rows of A are padded, so that they start in different sets of the cache.
  int64_t a_stride() const { return tiling_.k.size.high() + kCacheLine / size_of(dtype_); }
  Term a_offset(Term m, Term k) const { return (m - tiling_.m.first()) * a_stride() + k - tiling_.k.first(); }
  Term b_offset(Term k, Term n) const { return b_.offset(k - tiling_.k.first(), n - tiling_.n.first()); }
  // With one block of K, each band is finished before the next starts.
  Term sum_offset(const Block& band, Term m, Term n) const {
    const Block& strip = tiling_.strip;
    const Term row = splits_k_ ? (strip.number - tiling_.n.number * strips()) * tiling_.m.size + m - tiling_.m.first()
                               : m - band.first();
    return row * strip.size.high() + n - strip.first();
  }
  Dim strips() const { return Block{tiling_.n.size, tiling_.strip.size}.count(); }
  Term in_last_k() const { return tiling_.k.is_last(); }

  void build_block() {
    if (tiling_.copies_a) {
      copy(nest_, {tiling_.m, tiling_.k},
           {[&](Term m, Term k) { return a(m, k); }, a_, [&](Term m, Term k) { return a_offset(m, k); },
            panel_width(nest_.target, dtype_), tiling_.transposes_a});
    }
    if (!kernel_.b_is_packed) copy_b();
    nest_.blocks(tiling_.n, tiling_.strip.size, [&](const Block& strip) {
      tiling_.strip = strip;
      build_strip();
    });
  }

  void build_strip() {
    const int one_register = std::min(tiling_.width, panel_width(nest_.target, dtype_) / 2);
    nest_.blocks(tiling_.m, tiling_.height, [&](const Block& band) {
      nest_.steps(band, tiling_.height, [&](Term m, int rows) {
        const auto cover = [&](const Vector& n) { build_tile({band, rows, parts_of(n), m}); };
        nest_.vectors(tiling_.strip, tiling_.panels * tiling_.width, cover, one_register);
      });
      if (!tiling_.finishes_in_registers) nest_.lowering.when(in_last_k(), [&] { finish_band(band); });
    });
  }

  // Columns that have a guard lie in one panel.
  std::vector<Part> parts_of(const Vector& n) const {
    std::vector<Part> parts;
    for (int done = 0; done < n.lanes; done += tiling_.width) {
      const int kept = std::min(n.lanes - done, tiling_.width);
      parts.push_back({n.first + done, static_cast<int>(std::bit_ceil<unsigned>(kept)), kept, n.guard});
    }
    return parts;
  }

  void copy_b() {
    if (known_factor(kernel_.n) % tiling_.width != 0) {
      const Dim last_panel =
          floor_div(kernel_.n, tiling_.width) * tiling_.width - (tiling_.n.count() - 1) * tiling_.n.size;
      nest_.lowering.when(tiling_.n.is_last() & ne(floor_mod(kernel_.n, tiling_.width), 0),
                          [&] { nest_.elements({tiling_.k.size}, [&](Term k) { b_.clear(nest_, k, last_panel); }); });
    }
    copy(nest_, {tiling_.k, tiling_.n},
         {[&](Term k, Term n) { return b(k, n); }, b_.array(), [&](Term k, Term n) { return b_offset(k, n); },
          tiling_.width, tiling_.transposes_b});
  }

  void build_tile(const Place& place) {
    loop::Lowering& lowering = nest_.lowering;
    lowering.when(in_last_k(), [&] { prefetch_epilogue(place); });
    const std::vector<loop::Exprs> sums = multiply(place);
    const auto for_each_sum = [&](const std::function<void(Term m, const Part&, const Expr&)>& visit) {
      for (int row = 0; row < place.rows; ++row) {
        for (size_t i = 0; i < place.parts.size(); ++i) visit(place.first_row + row, place.parts[i], sums[row][i]);
      }
    };
    const auto offset = [&](Term m, const Part& part) {
      return sum_offset(place.band, m, columns(part.first, part.computed));
    };
    lowering.when(gt(tiling_.k.number, 0), [&] {
      for_each_sum([&](Term m, const Part& part, const Expr& sum) {
        nest_.builder.assign(sum, loop::apply(ScalarOp::Add, {sum, lowering.load(sums_, offset(m, part))}));
      });
    });
    const auto keep = [&](Term m, const Part& part, const Expr& sum) { lowering.write(sums_, offset(m, part), sum); };
    const auto finish = [&](Term m, const Part& part, const Expr& sum) {
      store_all(m, columns(part.first, part.kept), loop::slice(sum, 0, part.kept), part.guard);
    };
    if (!tiling_.finishes_in_registers) return for_each_sum(keep);
    nest_.builder.when(lowering.value(in_last_k()), [&] { for_each_sum(finish); }, [&] { for_each_sum(keep); });
  }

  // No trip straddles two runs, so the addresses of A are found once a run.
  void for_each_trip(const std::function<void(Term first_k, int count)>& body) {
    // LLVM would regroup the integer additions of several steps, and run out of registers.
    if (takes_pairs_) return nest_.steps(tiling_.k, 1, body);
    if (tiling_.run == 0) return nest_.steps(tiling_.k, kUnroll, body);
    nest_.blocks(tiling_.k, tiling_.run, [&](const Block& run) {
      nest_.steps({tiling_.run}, kUnroll, [&](Term first, int count) { body(run.first() + first, count); });
    });
  }

  std::vector<loop::Exprs> multiply(const Place& place) {
    loop::Lowering& lowering = nest_.lowering;
    std::vector<loop::Type> types;
    for (const Part& part : place.parts) types.push_back({dtype_, part.computed});
    // A ranged m may end in several short tiles, so each must hide its own latency.
    const int height = kernel_.m.is_fixed() ? tiling_.height : place.rows;
    Tile tile(nest_, place.rows, types, takes_pairs_ ? 1 : Tile::chains_for(height * tiling_.panels), takes_pairs_);
    // Dividing by a ranged dim is slow to simplify, so that is done once for each row, and not again at each step.
    Terms rows;
    for (int row = 0; row < place.rows; ++row) {
      rows.push_back(kernel_.a.is_ranged() && !tiling_.copies_a ? a(place.first_row + row, Term()) : kernel_.a);
    }
    for_each_trip([&](Term first_k, int count) {
      if (count == kUnroll) prefetch_next_block(place, first_k);
      for (int step = 0; step < count; ++step) {
        const Term k = first_k + step;
        loop::Exprs right;
        for (const Part& part : place.parts) {
          const Term n = columns(part.first, part.computed);
          right.push_back(kernel_.b_is_packed ? nest_.vector(b(k, n), part.computed)
                                              : lowering.load(b_.array(), b_offset(k, n)));
        }
        const auto left = [&](int row) {
          const Term m = place.first_row + row;
          return tiling_.copies_a ? lowering.load(a_, a_offset(m, k))
                                  : lowering.value(loop::Point{{batch_, m, Term(), k}}(rows[row]));
        };
        tile.step(left, right);
      }
    });
    return tile.finish();
  }

  // The elements of a panel that a tile fetches in the trip that starts at `k`. Short tiles take less than tall ones.
  Share share_of(const Place& place, Term k) const {
    const int64_t each_trip = int64_t{tiling_.width} * kUnroll;
    const Term steps = k - tiling_.k.first();
    if (kernel_.m.is_fixed() && tiling_.m.size.is_fixed()) {
      const int64_t bands = tiling_.m.size.fixed() / tiling_.height, count = ceil_div(each_trip, bands);
      const Term band = place.band.number - tiling_.m.number * bands;
      return {floor_div(band * tiling_.k.size + steps, kUnroll) * count, count};
    }
    const Dim count = minimum(ceil_div(each_trip * place.rows, live_rows_), each_trip);
    const Dim each_row = ceil_div(tiling_.k.size * tiling_.width, live_rows_);
    // With few rows the time goes in these fetches, and memory gives two streams sooner than one. So trips take turns
    // between the panel's halves.
    const Term trip = floor_div(steps, kUnroll), before = (place.first_row - tiling_.m.first()) * each_row;
    const Term half = floor_mod(trip, 2) * floor_div(tiling_.k.size * tiling_.width, 2);
    return {half + floor_div(before, 2) + floor_div(trip, 2) * count, count};
  }

  // Weights come from far away. The tiles under a panel share the work of fetching its place in the next strip, a
  // little at each step. After the task's last strip, that is its first in the next block of K, or the next task's.
  void prefetch_next_block(const Place& place, Term k) {
    const Term source = kernel_.b.kind() == TermKind::Cast ? kernel_.b.operand(0) : kernel_.b;
    const bool has_streams = tiling_.panels > 1 && kernel_.m.high() == tiling_.height;
    if (!kernel_.b_is_packed || source.kind() != TermKind::Read || has_streams) return;
    const Dim strip = tiling_.strip.size * kernel_.k;
    const Term next = select(lt(tiling_.strip.number - tiling_.n.number * strips(), strips() - 1), strip,
                             select(in_last_k(), strip - tiling_.k.first() * tiling_.width,
                                    tiling_.k.size * tiling_.width - (strips() - 1) * strip));
    const Share share = share_of(place, k);
    for (const Part& part : place.parts) {
      const Term start = loop::Point{{batch_, Term(), part.first, tiling_.k.first()}}(source.operand(0));
      nest_.prefetch({nest_.lowering.input(source.id()), start + next + share.first}, share.count);
    }
  }

  // A tile's rows are too short, and too far apart, for the hardware to foresee.
  void prefetch_epilogue(const Place& place) {
    for (const Stream& stream : find_streams(nest_, epilogue_.values, kernel_.stores, kN)) {
      for (int row = 0; row < place.rows && uses_index(stream.offset, kM); ++row) {
        for (const Part& part : place.parts) {
          const loop::Point point{{batch_, place.first_row + row, part.first}};
          nest_.prefetch({stream.array, point(stream.offset)}, part.kept);
        }
      }
    }
  }

  void finish_band(const Block& band) {
    int lanes = choose_vectors(epilogue_, {kernel_.batch, kernel_.m, kernel_.n}, kN, nest_.target).lanes;
    if (tiling_.strip.count() != 1)
      lanes = static_cast<int>(std::gcd<int64_t>(lanes, known_factor(tiling_.strip.size)));
    nest_.vectors(tiling_.strip, lanes, [&](const Vector& n) {
      nest_.elements(band, [&](Term m) {
        store_all(m, n.positions, nest_.lowering.load(sums_, sum_offset(band, m, n.positions)), n.guard);
      });
    });
  }

  void store_all(Term m, Term n, const Expr& sum, Term guard) {
    const loop::Point point{{batch_, m, n}, {nest_.lowering.local(sum)}};
    for (const Store& store : kernel_.stores) nest_.lowering.store(store, point, guard);
  }

  Nest& nest_;
  const ContractionKernel& kernel_;
  DType dtype_;
  bool takes_pairs_;
  Body epilogue_ = body_of(kernel_.stores);
  Tiling tiling_;  // Its blocks' numbers, and `batch_`, are those of the loops that are open.
  Term batch_;
  bool splits_k_ = tiling_.k.count() != 1;
  Dim live_rows_ = minimum(tiling_.m.size, kernel_.m);  // Of any block but the last of several.
  loop::Array a_, sums_;
  Panels b_;
};

Answer judge_tiles(const bool& copies_a, const Job& job) {
  const auto& given = std::get<ContractionKernel>(job.kernel.form);
  const std::optional<ContractionKernel> paired = pair_steps(given);
  const ContractionKernel kernel = paired.value_or(given);
  const Build build = in_nest(job, [kernel, copies_a, takes_pairs = paired.has_value()](Nest& nest) {
    const Tiling tiling = choose_tiling(kernel, nest.target, copies_a);
    Tiles(nest, kernel, tiling, takes_pairs).build();
    return fmt::format("{}x{} in blocks of {}x{}x{}{}", tiling.height, tiling.panels * tiling.width,
                       tiling.m.size.usual(), tiling.n.size.usual(), tiling.k.size.usual(),
                       takes_pairs ? " pairs" : "");
  });
  if (!suits_tiles(job.kernel)) return {build, {}, "with one row or column, it gives a tile nothing to reuse"};
  if (copies_a == should_copy_a(kernel, job.target)) {
    return {.build = build, .choices = is_ranged(job.kernel) ? tiling_choices(kernel, job.target) : ""};
  }
  return {build,
          {},
          copies_a ? "its left operand is read well where it lies" : "its left operand is slow to read in place"};
}

void advise_tiles(const Target& target, Advice& advice) {
  advice.panel_bytes = panel_bytes(target);
  advice.widens_operands = advice.packs_integer_weights = true;
  advice.multiplies_bytes = true;
  advice.byte_steps = 4;
  advice.wants_padded_images = true;  // A window is then a plain read, which a tile takes in place.
  advice.column_multiple = kCacheLine / size_of(DType::F32);  // No CPU's register holds more floats.
  // Many cores take one 64-byte FMA a cycle, but two narrower ones.
  advice.products_per_cycle = 2.0 * std::min(target.vector_bytes, 32) / size_of(DType::F32);
}

}  // namespace

// A config's one setting is whether it copies A.
ScheduleFamily tile_family() {
  return {is_one_of<ContractionKernel>, configs_of(judge_tiles, {{"tile", false}, {"tile-copying", true}}),
          advise_tiles};
}

}  // namespace heddle::cpu
