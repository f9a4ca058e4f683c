#include "codegen/cpu/products/tiling.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <optional>

#include <fmt/core.h>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/dots.h"
#include "codegen/cpu/tile.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"

namespace heddle::cpu {
namespace {

using enum ContractionKernel::Axis;

// What a block of an operand may take of L2.
constexpr int64_t kBlockBytes = 256 << 10;

int gathers(Term operand, int axis, Dim extent) { return count_gathers({{operand}}, axis, extent, kSquare); }

// The Read from which a tile could take the words of A as they lie; else null.
Term plain_left(const ContractionKernel& kernel, Dot dot) {
  const Term source = dot != Dot::Single && kernel.a.kind() == TermKind::Cast ? kernel.a.operand(0) : kernel.a;
  return source.kind() == TermKind::Read && source.dtype() == left_dtype(dot, kernel.a.dtype()) ? source : Term();
}

// If a term cuts K into digits, as a window does: a length that divides their runs and suits a block of K. Else 0.
int64_t length_of_digits(Term whole_term, Dim k) {
  constexpr int64_t kShortestRun = 4, kLongestRun = 512;
  int64_t whole = 0;
  for (const Term term : subterms(whole_term)) {
    const auto digit = as_digit(term);
    if (!digit || digit->index.id() != kK || term == digit->index) continue;
    whole = std::gcd(whole, known_factor(digit->below != 1 ? digit->below : digit->extent));
  }
  if (whole == 0) return 0;
  whole = std::gcd(whole, known_factor(k));
  int64_t run = std::min(whole, kLongestRun);
  while (whole % run != 0) --run;
  return run >= kShortestRun ? run : 0;
}

// For a left operand that is a window, and so lies in memory as several runs of whole words: their length. Else 0.
int64_t run_length(const ContractionKernel& kernel, Dot dot) {
  const Term source = plain_left(kernel, dot);
  if (!source || stride_along(source.operand(0), kK)) return 0;
  const Term offset = source.operand(0);
  const int64_t run = length_of_digits(offset, kernel.k);
  if (run == 0 || run % steps_of(dot) != 0) return 0;
  const Term k = index(kK, floor_div(kernel.k, run)) * run + index(kK + 1, run);
  return stride_along(substitute(offset, {Term(), Term(), Term(), k}), kK + 1) == 1 ? run : 0;
}

// Whether each word of A is whole and in one piece, so that a tile can broadcast it from where it lies.
bool has_words_in_place(const ContractionKernel& kernel, Dot dot) {
  const Term source = plain_left(kernel, dot);
  return run_length(kernel, dot) > 0 ||
         (source && stride_along(source.operand(0), kK) == 1 && known_factor(kernel.k) % steps_of(dot) == 0);
}

int tile_width(const ContractionKernel& kernel, const Target& target) {
  return static_cast<int>(
      std::min<uint64_t>(panel_width(target, kernel.a.dtype()), std::bit_ceil<uint64_t>(kernel.n.high())));
}

// Memory gives several panels at once sooner than one, and a short tile has the registers for them.
int streams_of_b(const ContractionKernel& kernel, const Target& target) {
  const int streams = kernel.m == 1 ? 4 : kernel.m.high() <= 3 ? 2 : 1;
  return kernel.b_is_packed && kernel.n.high() > int64_t{streams} * panel_width(target, kernel.a.dtype()) ? streams : 1;
}

// Rows that are a whole number of pages apart fall in one set of L1.
bool rows_share_a_set(Term a) {
  constexpr int64_t kSetBytes = 4096;
  const std::optional<Dim> stride = a.kind() == TermKind::Read ? stride_along(a.operand(0), kM) : std::nullopt;
  return stride && *stride != 0 && known_factor(*stride) * size_of(a.dtype()) % kSetBytes == 0;
}

// A tile of more such rows than a set holds is better made half as tall and twice as wide.
bool overflows_a_set(const ContractionKernel& kernel, const Target& target) {
  constexpr int64_t kWays = 8;
  return rows_share_a_set(kernel.a) && tile_height(target, kernel.m) > kWays &&
         kernel.n.high() > tile_width(kernel, target);
}

// A row of four registers becomes one register of bytes, and a whole cache line. Half as many rows also leave fewer
// addresses to hold, and fewer words to broadcast.
bool wants_wide_tiles(const ContractionKernel& kernel, const Target& target, Dot dot) {
  constexpr int64_t kShortest = 6;
  return dot != Dot::Single && tile_height(target, kernel.m) > kShortest &&
         kernel.n.high() > tile_width(kernel, target);
}

// A short sum of bytes takes about as long as its epilogue, and the two use different units of a core. A core overlaps
// one tile's epilogue with the next one's sum only if both are few instructions, so such a tile has half the rows.
bool wants_short_tiles(const ContractionKernel& kernel, const Target& target, Dot dot) {
  constexpr int64_t kLongSum = 256, kShortest = 6;
  return dot == Dot::Bytes && kernel.k.high() < kLongSum && tile_height(target, kernel.m) > kShortest &&
         tile_width(kernel, target) == panel_width(target, kernel.a.dtype());
}

// In registers an epilogue is repeated for each row, and has few left to compute in. A short tile leaves it more.
bool is_light(const ContractionKernel& kernel, int width, bool is_short) {
  const int64_t most_work = is_short ? 48 : 16;
  const Body epilogue = body_of(kernel.stores);
  return work_of(epilogue) <= most_work && !has_polynomial(epilogue) &&
         count_gathers(epilogue, kN, kernel.n, width) == 0;
}

bool should_transpose_b(const ContractionKernel& kernel, const Target& target) {
  return tile_width(kernel, target) >= kSquare && gathers(kernel.b, kK, kernel.k) < gathers(kernel.b, kN, kernel.n);
}

// Neighbouring steps of A must be neighbours in memory, so that one broadcast takes them all.
int folds_of(const Tiling& tiling, const ContractionKernel& kernel, const Target& target) {
  if (tiling.dot != Dot::Single || !(tiling.copies_a || has_words_in_place(kernel, tiling.dot))) return 1;
  return std::clamp(target.vector_bytes / size_of(kernel.a.dtype()) / tiling.width, 1, kUnroll);
}

// With few rows the time goes in reading B. So a large one that is not packed is taken in long runs, along its rows.
bool reads_b_by_rows(const ContractionKernel& kernel, const Target& target) {
  return !kernel.b_is_packed && typical(kernel.m) <= 24 && typical_count({kernel.n, kernel.k}) > 1 << 18 &&
         !should_transpose_b(kernel, target);
}

// What the blocks of m or of n may be.
struct Side {
  Dim extent;
  int64_t unit, most;  // Their size is a multiple of the first, and at most about the second.
  // For each step of K, in multiply-adds: the fetching or copying of one row of A, or of one column of B.
  int64_t cost;
};

// Threads take blocks in rounds, and some wait for the last.
constexpr int64_t kRound = 4;

// For each step of K, in multiply-adds: the blocks' own, and those of their sides.
double time_of(int64_t batch, const Side& rows, const Side& columns, const Patch& block) {
  const int64_t height = minimum(block.down.size, rows.extent).fixed(), width = block.across.size.fixed();
  const int64_t layers = batch * block.down.count().fixed();
  const auto blocks = static_cast<double>(round_up(layers * block.across.count().fixed(), kRound)) + 0.5;
  // Threads that share rows, rather than each keeping its own from kernel to kernel, read one another's caches.
  const double sharing = layers == 1 ? 1.03 : 1;
  return sharing * blocks * static_cast<double>(height * width + height * rows.cost + width * columns.cost);
}

// For fixed extents: the quickest of all blocks.
Patch search_blocks(int64_t batch, const Side& rows, const Side& columns) {
  Patch best;
  double least = std::numeric_limits<double>::infinity();
  const int64_t tallest = std::min(rows.most, rows.extent.fixed()) + rows.unit - 1;
  for (int64_t height = tallest; height >= rows.unit; height -= rows.unit) {
    const Block down = cut(rows.extent, height, rows.unit);
    for (int64_t width = columns.most; width >= columns.unit; width -= columns.unit) {
      const Patch block{down, cut(columns.extent, width, columns.unit)};
      if (const double time = time_of(batch, rows, columns, block); time < least) {
        least = time;
        best = block;
      }
    }
  }
  return best;
}

// For ranged extents: a formula that comes near the search's blocks at any size. It starts from the fewest that fit the
// cache. It then makes more, by rows first: plenty while their sides cost little, and one round at almost any cost. Few
// blocks come in even numbers. If `is_narrow` holds, a block is one unit wide.
Patch derive_blocks(Dim batch, const Side& rows, const Side& columns, Term is_narrow) {
  struct Goal {
    int64_t blocks;
    int64_t payoff;  // A block's multiply-adds must be this many times the cost of a side.
  };
  constexpr Goal kPlenty{32, 32}, kOneRound{kRound, 2};
  const auto most_units = [](const Side& side) { return std::max<int64_t>(side.most / side.unit, 1); };
  const auto fewest = [&](const Side& side) {
    const Dim count = ceil_div(side.extent, most_units(side) * side.unit);
    return minimum(round_up(count, 2), count * 2 - 1);
  };
  const auto more = [&](const Goal& goal, const Side& side, const Side& other, Dim others) {
    const Dim affordable = floor_div(side.extent, 2 * std::max(side.unit, goal.payoff * other.cost)) * 2;
    return minimum(affordable, ceil_div(goal.blocks, batch * others));
  };
  Dim down = fewest(rows), across = fewest(columns);
  for (const Goal& goal : {kPlenty, kOneRound}) {
    // However many blocks the columns make, two threads should each have rows of their own.
    down = maximum(down, more(goal, rows, columns, minimum(across, kPlenty.blocks / 2)));
    across = maximum(across, more(goal, columns, rows, down));
  }
  const auto block_of = [&](const Side& side, Dim units) {
    return Block{side.extent, units.narrowed({1, most_units(side)}) * side.unit};
  };
  const Dim width = ceil_div(ceil_div(columns.extent, columns.unit), across);
  return {block_of(rows, ceil_div(ceil_div(rows.extent, rows.unit), down)),
          block_of(columns, Dim(select(is_narrow, 1, width)))};
}

// A block of K holds whole runs of A, whole vectors of what is copied, and whole trips of a tile. It counts words.
int64_t depth_unit_of(const Tiling& tiling, bool b_is_packed, int64_t copy_unit) {
  if (tiling.run == 0) return copy_unit;
  const int64_t steps = steps_of(tiling.dot), trips = tiling.copies_a ? kUnroll : 1;
  return std::lcm(std::lcm(tiling.run, steps) / steps, b_is_packed ? trips : copy_unit);
}

void choose_blocks(Tiling& tiling, const ContractionKernel& kernel, const Target& target) {
  const int64_t row_unit = tiling.transposes_a ? std::lcm(tiling.height, kSquare) : tiling.height;
  // The epilogue's loop wants two panels at a time.
  int64_t column_unit =
      int64_t{tiling.width} * (tiling.panels == 1 && !tiling.finishes_in_registers ? 2 : tiling.panels);
  const int64_t copy_unit = std::max(kSquare, panel_width(target, kernel.a.dtype()));
  const int64_t depth_unit = depth_unit_of(tiling, kernel.b_is_packed, copy_unit);
  const Dim words = ceil_div(kernel.k, steps_of(tiling.dot));
  const auto cut_to = [&](Dim rows, Dim columns, int64_t depth) {
    tiling.m = cut(kernel.m, rows, row_unit);
    tiling.strip = tiling.n = cut(kernel.n, columns, column_unit);
    tiling.k = cut(words, depth, depth_unit);
  };
  // With few rows the time goes in reading B, so take it in long runs: down its panels, or along its rows.
  const Term reads_b_by_panels = kernel.b_is_packed ? le(kernel.m, tiling.height) : ~always();
  if (is_certain(reads_b_by_panels)) return cut_to(tiling.height, column_unit, 4096);
  if (reads_b_by_rows(kernel, target)) return cut_to(48, minimum(floor_div(kernel.n, 4), 1024), 32);

  tiling.k = cut(words, kernel.b_is_packed ? 1024 : tiling.copies_a ? 256 : 512, depth_unit);
  const int64_t most = kBlockBytes / size_of(kernel.a.dtype()) / tiling.k.size.high();
  // A copy of A can stay in L2 while any number of packed panels pass by, a narrow strip at a time.
  const bool has_strips = tiling.copies_a && kernel.b_is_packed;
  if (has_strips) column_unit = cut(kernel.n, std::min<int64_t>(most / 4, 256), column_unit).size.high();
  const int64_t widest = has_strips ? 1024 : std::clamp<int64_t>(most, column_unit, 512);
  const int64_t most_copied = (has_strips ? most * 2 / 3 : most) + row_unit;
  const int64_t tallest = tiling.copies_a ? std::min<int64_t>(most_copied, 1024) : 1024;
  const Side rows{kernel.m, row_unit, tallest, tiling.transposes_a ? 16 : tiling.copies_a ? 10 : 1};
  const Side columns{kernel.n, column_unit, widest, kernel.b_is_packed ? 2 : tiling.transposes_b ? 16 : 12};
  const Patch block = is_fixed({kernel.batch, kernel.m, kernel.n})
                          ? search_blocks(kernel.batch.fixed(), rows, columns)
                          : derive_blocks(kernel.batch, rows, columns, tiling.copies_a ? ~always() : reads_b_by_panels);
  tiling.m = block.down;
  tiling.strip = tiling.n = block.across;
  if (has_strips) tiling.strip.size = column_unit;
}

}  // namespace

Block Tiling::task(Dim batch) const {
  const Dim count = element_count(grid(batch));
  // A tile does about two multiply-adds in the time that a map takes for one operation, unless it waits for B.
  const Dim rows = maximum(m.size, 6);
  // A sum of words is often so short that its epilogue takes as long.
  const Dim steps = minimum(k.extent, 1 << 20) + (dot == Dot::Single ? 0 : 8);
  return cut(count, points_per_task(count, ceil_div(steps, 2) * rows * n.size));
}

bool should_copy_a(const ContractionKernel& kernel, const Target& target) {
  const Dot dot = dot_of(kernel, target);
  if (dot != Dot::Single) return !has_words_in_place(kernel, dot);
  if (run_length(kernel, dot) > 0) return false;
  // A tile reads A one element at a time, once for each panel, so any work or stride is better dealt with beforehand.
  if (kernel.a.kind() != TermKind::Read) return true;
  if (kernel.n.high() > tile_width(kernel, target) && gathers(kernel.a, kK, kernel.k) > 0) return true;
  // A tile whose rows nearly fill one set of L1 gains from a copy that spreads them, if that serves many panels.
  constexpr int64_t kFewestColumns = 1024;
  return rows_share_a_set(kernel.a) && !overflows_a_set(kernel, target) && kernel.b_is_packed &&
         kernel.m.high() > tile_height(target, kernel.m) && typical(kernel.n) >= kFewestColumns;
}

Tiling choose_tiling(const ContractionKernel& kernel, const Target& target, bool copies_a) {
  Tiling tiling{.dot = dot_of(kernel, target)};
  tiling.height = tile_height(target, kernel.m);
  tiling.width = tile_width(kernel, target);
  tiling.panels = streams_of_b(kernel, target);
  tiling.copies_a = copies_a || (tiling.dot != Dot::Single && !has_words_in_place(kernel, tiling.dot));
  if (wants_wide_tiles(kernel, target, tiling.dot) || (!copies_a && overflows_a_set(kernel, target))) {
    tiling.panels = 2;
    tiling.height = tile_height(target, kernel.m, tiling.panels);
  }
  const bool is_short = wants_short_tiles(kernel, target, tiling.dot);
  if (is_short) tiling.height = tile_height(target, kernel.m, 2 * tiling.panels);
  tiling.transposes_a = tiling.copies_a && gathers(kernel.a, kM, kernel.m) < gathers(kernel.a, kK, kernel.k);
  if (!tiling.copies_a) {
    tiling.run = run_length(kernel, tiling.dot);
  } else if (tiling.dot != Dot::Single) {
    // Vectors that straddled two runs would be gathers.
    tiling.run = length_of_digits(kernel.a, kernel.k);
    if (tiling.run > 0) tiling.transposes_a = false;
  }
  tiling.folds = folds_of(tiling, kernel, target);
  tiling.transposes_b = should_transpose_b(kernel, target);
  tiling.finishes_in_registers = is_light(kernel, tiling.width, is_short);
  choose_blocks(tiling, kernel, target);
  return tiling;
}

std::string tiling_choices(const ContractionKernel& kernel, const Target& target) {
  if (kernel.b_is_packed) return kernel.m == 1 ? "one row" : fmt::format("{} streams", streams_of_b(kernel, target));
  return reads_b_by_rows(kernel, target) ? "by rows of B" : "";
}

}  // namespace heddle::cpu
