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
// Narrow operands take the same path, with a word of several steps of K in place of each float: see operands.h.
// Where n is too small to fill a register, each column gets a lane for each of 2 or 4 steps, which are added at the
// end.
//
// Where m is ranged, the last band is one tile of 4, 8 or 11 rows, since a second would read the weights again. Its
// spare rows repeat the last, and are not stored. Where n is ranged, the last panel is covered by tiles that are one
// register wide, and whose epilogue has a mask.
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/dots.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/products/operands.h"
#include "codegen/cpu/products/segments.h"
#include "codegen/cpu/products/tiling.h"
#include "codegen/cpu/round_trips.h"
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
  Tiles(Nest& nest, const ContractionKernel& kernel, const Tiling& tiling)
      : nest_(nest), kernel_(kernel), dtype_(kernel.a.dtype()), tiling_(tiling) {
    sums_ = nest.scratch(dtype_, splits_k_ ? tiling.m.size * tiling.n.size : tiling.strip.size * tiling.height);
  }

  // `whole` is the kernel, of which this product may be one group.
  void build(const ContractionKernel& whole) {
    const auto build_task = [&](const Terms& place) {
      batch_ = place[0];
      tiling_.m.number = place[1];
      tiling_.n.number = place[2];
      nest_.blocks({tiling_.k.extent}, tiling_.k.size, [&](const Block& k) {
        tiling_.k = k;
        build_block();
      });
    };
    if (whole.segments) return for_each_group_block(nest_, whole, {tiling_.m.count(), tiling_.n.count()}, build_task);
    nest_.task_elements(tiling_.task(kernel_.batch),
                        [&](Term number) { build_task(unflatten(number, tiling_.grid(kernel_.batch))); });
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
    int rows, sure_rows;  // Those past the second may not exist.
    std::vector<Part> parts;
    Term first_row;
  };

  struct Share {
    Term first;
    Dim count;
  };

  Term row_of(const Place& place, int row) {
    const Term m = place.first_row + row;
    return row < place.sure_rows ? m : nest_.lowering.index(nest_.lowering.value(minimum(m, kernel_.m - 1)), kernel_.m);
  }
  Term columns(Term first, int count) const { return first + nest_.lowering.lane(count); }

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
    operands_.copy_blocks();
    nest_.blocks(tiling_.n, tiling_.strip.size, [&](const Block& strip) {
      tiling_.strip = strip;
      build_strip();
    });
  }

  void build_strip() {
    const int one_register = std::min(tiling_.width, panel_width(nest_.target, dtype_) / 2);
    nest_.blocks(tiling_.m, tiling_.height, [&](const Block& band) {
      nest_.covering_steps(band, tiling_.height, [&](Term m, int rows, int sure_rows) {
        const auto cover = [&](const Vector& n) { build_tile({band, rows, sure_rows, parts_of(n), m}); };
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
    if (!tiling_.finishes_in_registers) return for_each_sum(keep);
    nest_.builder.when(lowering.value(in_last_k()), [&] { finish_tile(place, sums); }, [&] { for_each_sum(keep); });
  }

  // Integer sums often become bytes, of which it takes two panels to fill a register.
  std::vector<Part> finished_parts(const Place& place) const {
    const std::vector<Part>& parts = place.parts;
    if (tiling_.dot == Dot::Single || parts.size() != 2 || parts[1].kept != tiling_.width) return parts;
    return {{parts[0].first, 2 * tiling_.width, 2 * tiling_.width}};
  }

  void finish_tile(const Place& place, const std::vector<loop::Exprs>& sums) {
    const std::vector<Part> parts = finished_parts(place);
    for (int row = 0; row < place.rows; ++row) {
      const Term m = row_of(place, row);
      nest_.lowering.when(row < place.sure_rows ? Term() : lt(place.first_row + row, kernel_.m), [&] {
        for (size_t i = 0; const Part& part : parts) {
          const Expr sum = parts.size() < place.parts.size() ? loop::concat(sums[row]) : sums[row][i++];
          store_all(m, columns(part.first, part.kept), loop::slice(sum, 0, part.kept), part.guard);
        }
      });
    }
  }

  // No trip straddles two runs, so the addresses of A are found once a run.
  void for_each_trip(const std::function<void(Term first_k, int count)>& body) {
    if (tiling_.run == 0 || tiling_.copies_a) return nest_.steps(tiling_.k, kUnroll, body);
    const int64_t words = tiling_.run / steps_;
    nest_.blocks(tiling_.k, words, [&](const Block& run) {
      nest_.steps({words}, kUnroll, [&](Term first, int count) { body(run.first() + first, count); });
    });
  }

  std::vector<loop::Exprs> multiply(const Place& place) {
    std::vector<loop::Type> types;
    for (const Part& part : place.parts) types.push_back({dtype_, part.computed * tiling_.folds});
    // A ranged m may be a short tile alone, which must then hide its own latency.
    const int height = kernel_.m.is_fixed() ? tiling_.height : place.rows;
    Tile tile(nest_, place.rows, types, Tile::chains_for(height * tiling_.panels), tiling_.dot);
    std::vector<Operands::Row> rows;
    for (int row = 0; row < place.rows; ++row) rows.push_back(operands_.row_at(row_of(place, row)));
    for_each_trip([&](Term first_k, int count) {
      if (count == kUnroll) prefetch_next_block(place, first_k);
      for (int step = 0; step < count; step += tiling_.folds) {
        const Term k = first_k + step;
        if (tiling_.folds > 1) {
          const int live = std::min(tiling_.folds, count - step), columns = place.parts[0].computed;
          tile.step([&](int row) { return operands_.folded_left(rows[row], k, live, columns); },
                    {operands_.folded_right(k, live, place.parts[0].first, columns)});
          continue;
        }
        loop::Exprs right;
        for (const Part& part : place.parts) right.push_back(operands_.right(k, part.first, part.computed));
        tile.step([&](int row) { return operands_.left(rows[row], k); }, right);
      }
    });
    return tile.finish(tiling_.folds);
  }

  // The elements of a panel that a tile fetches in the trip that starts at `k`. Short tiles take less than tall ones.
  Share share_of(const Place& place, Term k) const {
    const int64_t each_trip = panel_row_ * kUnroll;
    const Term steps = k - tiling_.k.first();
    if (kernel_.m.is_fixed() && tiling_.m.size.is_fixed()) {
      const int64_t bands = tiling_.m.size.fixed() / tiling_.height, count = ceil_div(each_trip, bands);
      const Term band = place.band.number - tiling_.m.number * bands;
      return {floor_div(band * tiling_.k.size + steps, kUnroll) * count, count};
    }
    const Dim count = minimum(ceil_div(each_trip * place.rows, live_rows_), each_trip);
    const Dim each_row = ceil_div(tiling_.k.size * panel_row_, live_rows_);
    // With few rows the time goes in these fetches, and memory gives two streams sooner than one. So trips take turns
    // between the panel's halves.
    const Term trip = floor_div(steps, kUnroll), before = (place.first_row - tiling_.m.first()) * each_row;
    const Term half = floor_mod(trip, 2) * floor_div(tiling_.k.size * panel_row_, 2);
    return {half + floor_div(before, 2) + floor_div(trip, 2) * count, count};
  }

  // Weights come from far away. The tiles under a panel share the work of fetching its place in the next strip, a
  // little at each step. After the task's last strip, that is its first in the next block of K, or the next task's.
  void prefetch_next_block(const Place& place, Term k) {
    const Term source = read_under(kernel_.b);
    const bool has_streams = tiling_.panels > 1 && kernel_.m.high() == tiling_.height;
    if (!kernel_.b_is_packed || !source || has_streams) return;
    // Few bytes stay near after the first tile, and their sums are so short that fetching them again would show.
    constexpr int64_t kFewBytes = 64 << 10;
    if (tiling_.dot == Dot::Bytes && nest_.lowering.input(source.id()).bytes() < kFewBytes) return;
    const Dim strip = tiling_.strip.size * tiling_.k.extent * steps_;
    const Term next = select(lt(tiling_.strip.number - tiling_.n.number * strips(), strips() - 1), strip,
                             select(in_last_k(), strip - tiling_.k.first() * panel_row_,
                                    tiling_.k.size * panel_row_ - (strips() - 1) * strip));
    const Share share = share_of(place, k);
    for (const Part& part : place.parts) {
      const Term start = loop::Point{{batch_, Term(), part.first, tiling_.k.first() * steps_}}(source.operand(0));
      nest_.prefetch({nest_.lowering.input(source.id()), start + next + share.first}, share.count);
    }
  }

  // A tile's rows are too short, and too far apart, for the hardware to foresee.
  void prefetch_epilogue(const Place& place) {
    for (const Stream& stream : find_streams(nest_, epilogue_.values, kernel_.stores, kN)) {
      for (int row = 0; row < place.rows && uses_index(stream.offset, kM); ++row) {
        for (const Part& part : finished_parts(place)) {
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
    for (const Store& store : stores_) nest_.lowering.store(store, point, guard);
  }

  Nest& nest_;
  const ContractionKernel& kernel_;
  DType dtype_;
  std::vector<Store> stores_ = without_round_trips(kernel_.stores);
  Body epilogue_ = body_of(kernel_.stores);
  Tiling tiling_;  // Its blocks' numbers, and `batch_`, are those of the loops that are open.
  Term batch_;
  bool splits_k_ = tiling_.k.count() != 1;
  Dim live_rows_ = minimum(tiling_.m.size, kernel_.m);  // Of any block but the last of several.
  int steps_ = steps_of(tiling_.dot);
  int64_t panel_row_ = int64_t{tiling_.width} * steps_;  // The elements of a panel for each word of K.
  Operands operands_{nest_, kernel_, tiling_, batch_};
  loop::Array sums_;
};

Answer judge_tiles(const bool& copies_a, const Job& job) {
  const auto& whole = std::get<ContractionKernel>(job.kernel.form);
  const ContractionKernel kernel = product_of_group(whole);
  const Build build = in_nest(job, [&whole, kernel, copies_a](Nest& nest) {
    const Tiling tiling = choose_tiling(kernel, nest.target, copies_a);
    Tiles(nest, kernel, tiling).build(whole);
    return fmt::format("{}x{} in blocks of {}x{}x{}{}", tiling.height, tiling.panels * tiling.width,
                       tiling.m.size.usual(), tiling.n.size.usual(), tiling.k.size.usual() * steps_of(tiling.dot),
                       dot_note(tiling.dot));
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
  advice.byte_steps = steps_of(target.cpu.has_byte_dots ? Dot::Bytes : Dot::Shorts);
  if (target.cpu.has_bf16_dots) advice.bf16_steps = steps_of(Dot::Bf16s);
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
