// A task is a block of one batch's queries. It takes the keys a block at a time, and the queries a band at a time:
//
//                  ┌─────┬─────┬─────┐        ┌─────┬─────┐
//                  │K, transposed    │        │  V  │     │  Both are copied into panels, which stay in L2.
//     ┌─────────┐  ├─────┼─────┼─────┤        ├─────┼─────┤
//     │ Q ────▶ │  │tile │     │     │ ─────▶ │tile │     │  A band's products become scores and then weights in L1.
//     └─────────┘  └─────┴─────┴─────┘ softmax└─────┴─────┘  Each later block of keys rescales the sums so far.
//
// Panels of keys that lie outside the band of every query are neither copied nor multiplied.
//
// A few queries, as in decoding, don't repay those copies. So they get a *direct* form, in which
// a block is the heads of one token that share their keys. Its products are dot products with K, and its sums add up
// rows of V, both read once, where they lie.
#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <numeric>
#include <string>

#include "codegen/cpu/bands.h"
#include "codegen/cpu/cost.h"
#include "codegen/cpu/math.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/streams.h"
#include "codegen/cpu/tile.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/error.h"

namespace heddle::cpu {
namespace {

using loop::Expr;
using loop::f32;
using loop::less;
using enum AttentionKernel::Axis;

constexpr DType kFloat = DType::F32;
constexpr double kInfiniteScore = std::numeric_limits<double>::infinity();

// One instruction, which gives b if either is NaN.
Expr larger(const Expr& a, const Expr& b) { return loop::select(less(b, a), a, b); }

Block cut_keys(const AttentionKernel& kernel, int width) {
  constexpr int64_t kMost = 512, kElements = 48 << 10;
  return cut(kernel.keys, std::min(kMost, kElements / (kernel.depth + kernel.n).high()), width);
}

// The queries that a direct block takes together. Heads that share keys show as a factor of their number.
int direct_height(const AttentionKernel& kernel) {
  constexpr int64_t kMost = 8;
  const int64_t factor = known_factor(kernel.m);
  return static_cast<int>(factor <= kMost ? factor : std::gcd(factor, kMost));
}

bool suits_direct(const AttentionKernel& kernel) {
  constexpr unsigned kMostQueries = 4;
  return typical(kernel.m) <= std::max(kMostQueries, std::bit_ceil<unsigned>(direct_height(kernel))) &&
         known_factor(kernel.depth) % kSquare == 0 && count_gathers({{kernel.k}}, kDepth, kernel.depth, kSquare) == 0 &&
         count_gathers({{kernel.v}}, kN, kernel.n, kSquare) == 0;
}

class Attention {
 public:
  Attention(Nest& nest, const AttentionKernel& kernel, bool is_direct)
      : nest_(nest),
        builder_(nest.builder),
        lowering_(nest.lowering),
        kernel_(kernel),
        is_direct_(is_direct),
        height_(is_direct ? direct_height(kernel) : tile_height(nest.target, kernel.m)),
        width_(panel_width(nest.target, kFloat)),
        queries_(is_direct ? Block{kernel.m, height_} : cut_queries(kernel.batch, kernel.m, height_)),
        keys_(cut_keys(kernel, width_)),
        is_online_(keys_.count() != 1),
        k_(is_direct ? Panels() : Panels(nest, kFloat, kernel.depth, keys_.size, width_)),
        v_(is_direct ? Panels() : Panels(nest, kFloat, keys_.size, kernel.n, width_)),
        q_(nest.scratch(kFloat, queries_.size * kernel.depth)),
        weights_(nest.scratch(kFloat, height_ * (keys_.size + width_))),
        sums_(nest.scratch(kFloat, queries_.size * round_up(kernel.n, width_))),
        tops_(nest.scratch(kFloat, queries_.size)),
        totals_(nest.scratch(kFloat, queries_.size)),
        bases_(nest.scratch(kFloat, queries_.size)),
        scales_(nest.scratch(kFloat, queries_.size)) {}

  std::string build() {
    const Dims grid = {kernel_.batch, queries_.count()};
    const Dim count = element_count(grid);
    nest_.task_elements(cut(count, blocks_per_task(count)), [&](Term number) {
      const Terms place = unflatten(number, grid);
      batch_ = place[0];
      queries_.number = place[1];
      build_task();
    });
    if (is_direct_) return fmt::format("direct, in blocks of {} keys", keys_.size.usual());
    return fmt::format("{}x{} in blocks of {} queries and {} keys", height_, width_, queries_.size.usual(),
                       keys_.size.usual());
  }

 private:
  Dim blocks_per_task(Dim count) const {
    const Dim elements = (kernel_.depth + kernel_.n) * minimum(kernel_.keys, 1 << 20);
    if (!is_direct_) return points_per_task(count, floor_div(maximum(queries_.size, 8) * elements, 2));
    // A few microseconds of one core's share of the memory.
    constexpr int64_t kTaskElements = 16 << 10;
    return ceil_div(kTaskElements, elements);
  }

  Term row(Term m) const { return m - queries_.first(); }
  Term q_offset(Term m, Term depth) const { return row(m) * kernel_.depth.high() + depth; }
  Term sum_offset(Term m, Term n) const { return row(m) * round_up(kernel_.n.high(), width_) + n; }
  Term weight_offset(const Block& band, Term m, Term key) const {
    return (m - band.first()) * (keys_.size.high() + width_) + key - keys_.first();
  }
  Term lanes_from(Term first) const { return first + lowering_.lane(width_); }
  Term k(Term depth, Term key) const { return loop::Point{{batch_, Term(), Term(), key, depth}}(kernel_.k); }
  Term v(Term key, Term n) const { return loop::Point{{batch_, Term(), n, key}}(kernel_.v); }

  void build_task() {
    const Matrix q = [&](Term m, Term depth) { return loop::Point{{batch_, m, Term(), Term(), depth}}(kernel_.q); };
    copy(nest_, {queries_, {kernel_.depth}}, {q, q_, [&](Term m, Term depth) { return q_offset(m, depth); }, width_});
    if (is_online_) nest_.elements(queries_, [&](Term m) { start_row(m); });
    nest_.blocks({kernel_.keys}, keys_.size, [&](const Block& keys) {
      keys_ = keys;
      if (!is_direct_)
        bands_.for_each_group(bands_.keys_for(queries_, keys_), width_, [&](const Block& panel) { copy_panel(panel); });
      nest_.blocks(queries_, height_, [&](const Block& band) {
        const Keys needed = bands_.keys_for(band, keys_);
        lowering_.when(is_online_ ? lt(needed.begin, needed.end) : Term(), [&] { build_band(band, needed); });
      });
    });
    nest_.elements(queries_, [&](Term m) { finish_row(m); });
  }

  void start_row(Term m) {
    lowering_.write(tops_, row(m), f32(-kInfiniteScore));
    lowering_.write(totals_, row(m), f32(0));
    nest_.blocks({kernel_.n}, width_,
                 [&](const Block& n) { lowering_.write(sums_, sum_offset(m, lanes_from(n.first())), f32(0)); });
  }

  void copy_panel(const Block& panel) {
    const Term first = panel.first() - keys_.first();
    const auto clear_values = [&](Term column) {
      nest_.elements({width_}, [&](Term i) { v_.clear(nest_, first + i, column); });
    };
    // The values past the last key are multiplied by zero weights, so they must be finite.
    if (known_factor(kernel_.keys) % width_ != 0) {
      lowering_.when(panel.is_last() & ne(floor_mod(kernel_.keys, width_), 0), [&] {
        nest_.elements({kernel_.depth}, [&](Term depth) { k_.clear(nest_, depth, first); });
        nest_.blocks({kernel_.n}, width_, [&](const Block& n) { clear_values(n.first()); });
      });
    }
    if (known_factor(kernel_.n) % width_ != 0) clear_values(floor_div(kernel_.n - 1, width_) * width_);

    const bool transposes_k = count_gathers({{kernel_.k}}, kKey, kernel_.keys, kSquare) > 0;
    const bool transposes_v = count_gathers({{kernel_.v}}, kKey, kernel_.keys, kSquare) <
                              count_gathers({{kernel_.v}}, kN, kernel_.n, kSquare);
    copy(nest_, {{kernel_.depth}, panel},
         {std::bind_front(&Attention::k, this), k_.array(),
          [&](Term depth, Term key) { return k_.offset(depth, key - keys_.first()); }, width_, transposes_k});
    copy(nest_, {panel, {kernel_.n}},
         {std::bind_front(&Attention::v, this), v_.array(),
          [&](Term key, Term n) { return v_.offset(key - keys_.first(), n); }, width_, transposes_v});
  }

  void build_band(const Block& band, const Keys& keys) {
    nest_.steps(band, height_, [&](Term m, int rows) {
      if (is_direct_) return multiply_directly(band, m, rows, keys);
      bands_.for_each_group(keys, width_, [&](const Block& panel) { multiply_keys(band, m, rows, panel); });
    });
    // In separate loops, one row's reduction overlaps the next row's work.
    nest_.elements(band, [&](Term m) { score_row(band, m, keys); });
    nest_.elements(band, [&](Term m) {
      if (!is_direct_) prefetch_row(m);
      weigh_row(band, m, keys);
    });
    nest_.steps(band, height_, [&](Term m, int rows) {
      // Their sums must fit in the registers.
      const int lanes = rows <= 3 ? 2 * width_ : rows <= 6 ? width_ : width_ / 2;
      if (is_direct_)
        return nest_.vectors({kernel_.n}, lanes, [&](const Vector& n) { add_values(band, m, rows, n, keys); });
      nest_.blocks({kernel_.n}, width_, [&](const Block& n) { multiply_values(band, m, rows, n.first(), keys); });
    });
  }

  void multiply_keys(const Block& band, Term m, int rows, const Block& panel) {
    Tile tile(nest_, rows, {{kFloat, width_}}, Tile::chains_for(rows));
    const Term keys = lanes_from(panel.first());
    nest_.steps({kernel_.depth}, kUnroll, [&](Term depth, int count) {
      for (int step = 0; step < count; ++step) {
        tile.step([&](int i) { return lowering_.load(q_, q_offset(m + i, depth + step)); },
                  {lowering_.load(k_.array(), k_.offset(depth + step, keys - keys_.first()))});
      }
    });
    for (int i = 0; const loop::Exprs& sums : tile.finish()) {
      lowering_.write(weights_, weight_offset(band, m + i++, keys), sums[0]);
    }
  }

  // A key's values are wanted only after the softmax, but fetching them now keeps two streams of memory going.
  void multiply_directly(const Block& band, Term m, int rows, const Keys& keys) {
    bands_.for_each_group(keys, 1, [&](const Block& key) {
      for (const Stream& stream : find_streams(nest_, {kernel_.v}, {}, kN))
        nest_.prefetch(stream.at(loop::Point{{batch_, Term(), 0, key.number}}(stream.offset)), minimum(kernel_.n, 256));
      multiply_key(band, m, rows, key.number);
    });
  }

  void multiply_key(const Block& band, Term m, int rows, Term key) {
    const int lanes = static_cast<int>(std::gcd<int64_t>(known_factor(kernel_.depth), rows == 1 ? width_ : width_ / 2));
    loop::Exprs sums;
    for (int i = 0; i < rows; ++i) sums.push_back(builder_.variable(f32(0, lanes)));
    nest_.vectors({kernel_.depth}, lanes, [&](const Vector& depth) {
      const Expr keys = builder_.let(nest_.vector(k(depth.positions, key), lanes));
      for (int i = 0; i < rows; ++i) {
        const Expr q = lowering_.load(q_, q_offset(m + i, depth.positions));
        builder_.assign(sums[i], multiply_add(nest_.target, q, keys, sums[i]));
      }
    });
    for (int i = 0; i < rows; ++i)
      lowering_.write(weights_, weight_offset(band, m + i, key), loop::reduce(ReduceOp::Sum, sums[i]));
  }

  // A whole panel's scores. The band ends by the last key, so its test also masks the reads of a ragged panel.
  Expr scores_of(const Block& band, Term m, const Keys& own, const Vector& keys) {
    const Term key = keys.positions;
    const Term product = lowering_.local(lowering_.load(weights_, weight_offset(band, m, key)));
    const Term score = loop::Point{{batch_, m, Term(), key}, {Term(), Term(), Term(), product}}(kernel_.score);
    const Term is_inside = ge(key, own.begin) & lt(key, own.end);
    const Expr scores = nest_.vector(select(is_inside, score, constant_like(score, -kInfiniteScore)), keys.lanes);
    return keys.lanes < width_ ? builder_.let(loop::concat({scores, f32(-kInfiniteScore, width_ - keys.lanes)}))
                               : scores;
  }

  void score_row(const Block& band, Term m, const Keys& keys) {
    const Keys own = bands_.of_row(m);
    // A Max takes five instructions. A plain comparison ignores NaNs, which a sum of what is not positive collects.
    const Expr tops = builder_.variable(f32(-kInfiniteScore, width_)), nans = builder_.variable(f32(0, width_));
    bands_.for_each_group(keys, width_, [&](const Block& panel) {
      const auto score = [&](const Vector& vector) {
        const Expr scores = scores_of(band, m, own, vector);
        lowering_.write(weights_, weight_offset(band, m, lanes_from(panel.first())), scores);
        builder_.assign(tops, larger(scores, tops));
        builder_.assign(nans, nans + loop::select(less(f32(0), scores), f32(0), scores));
      };
      nest_.vectors(panel, width_, score, width_);
    });
    const Expr old = is_online_ ? builder_.let(lowering_.load(tops_, row(m))) : Expr();
    Expr top = tops;
    for (int half = width_ / 2; half > 0; half /= 2)
      top = builder_.let(larger(loop::slice(top, 0, half), loop::slice(top, half, half)));
    const Expr has_nan = loop::reduce(ReduceOp::Max, loop::apply(ScalarOp::Ne, {nans, nans}));
    top = builder_.let(loop::select(has_nan, f32(std::numeric_limits<double>::quiet_NaN()), top));
    if (old) top = builder_.let(loop::apply(ScalarOp::Max, {top, old}));
    const Expr base = builder_.let(loop::select(loop::apply(ScalarOp::Eq, {top, f32(-kInfiniteScore)}), f32(0), top));
    lowering_.write(tops_, row(m), top);
    lowering_.write(bases_, row(m), base);
    if (old) lowering_.write(scales_, row(m), exp_of_negative(builder_, nest_.target, old - base));
  }

  // A head's rows are short and far apart. So each query fetches its results' lines, and its row of the next head.
  void prefetch_row(Term m) {
    const auto fetch = [&](const std::vector<Stream>& streams, Term batch, Dim count) {
      const loop::Point point{{batch, m, 0, minimum(m, kernel_.keys - 1), 0}};
      for (const Stream& stream : streams) nest_.prefetch(stream.at(point(stream.offset)), minimum(count, 256));
    };
    lowering_.when(eq(keys_.count(), 1) & eq(queries_.count(), 1), [&] {
      fetch(find_streams(nest_, {kernel_.q, kernel_.k}, {}, kDepth), batch_ + 1, kernel_.depth);
      fetch(find_streams(nest_, {kernel_.v}, {}, kN), batch_ + 1, kernel_.n);
      fetch(find_streams(nest_, {}, kernel_.stores, kN), batch_, kernel_.n);
    });
  }

  Expr without_nan(const Expr& weight) const { return kernel_.drops_nan ? larger(weight, f32(0)) : weight; }

  void weigh_row(const Block& band, Term m, const Keys& keys) {
    const Expr base = builder_.let(loop::broadcast(lowering_.load(bases_, row(m)), width_));
    const Expr totals = builder_.variable(f32(0, width_));
    bands_.for_each_group(keys, width_, [&](const Block& panel) {
      const Term offset = weight_offset(band, m, lanes_from(panel.first()));
      const Expr weights = exp_of_negative(builder_, nest_.target, lowering_.load(weights_, offset) - base);
      lowering_.write(weights_, offset, without_nan(weights));
      builder_.assign(totals, totals + weights);
    });
    Expr total = loop::reduce(ReduceOp::Sum, totals);
    if (is_online_) total = total + lowering_.load(totals_, row(m)) * lowering_.load(scales_, row(m));
    lowering_.write(totals_, row(m), total);
  }

  void multiply_values(const Block& band, Term m, int rows, Term n, const Keys& keys) {
    Tile tile(nest_, rows, {{kFloat, width_}}, Tile::chains_for(rows));
    bands_.for_each_group(keys, kUnroll, [&](const Block& group) {
      for (int step = 0; step < kUnroll; ++step) {
        const Term key = group.first() + step;
        tile.step([&](int i) { return lowering_.load(weights_, weight_offset(band, m + i, key)); },
                  {lowering_.load(v_.array(), v_.offset(key - keys_.first(), lanes_from(n)))});
      }
    });
    for (int i = 0; const loop::Exprs& sums : tile.finish()) keep_sums(m + i++, lanes_from(n), sums[0]);
  }

  void add_values(const Block& band, Term m, int rows, const Vector& n, const Keys& keys) {
    loop::Exprs sums;
    for (int i = 0; i < rows; ++i) sums.push_back(builder_.variable(f32(0, n.lanes)));
    bands_.for_each_group(keys, 1, [&](const Block& key) {
      const Expr values = builder_.let(nest_.vector(v(key.number, n.positions), n.lanes, n.guard));
      for (int i = 0; i < rows; ++i) {
        const Expr weight = builder_.let(lowering_.load(weights_, weight_offset(band, m + i, key.number)));
        builder_.assign(sums[i], multiply_add(nest_.target, weight, values, sums[i]));
      }
    });
    for (int i = 0; i < rows; ++i) keep_sums(m + i, n.positions, sums[i]);
  }

  // Adds those of the earlier blocks of keys.
  void keep_sums(Term m, Term n, Expr sums) {
    const Term offset = sum_offset(m, n);
    if (is_online_) {
      const Expr scale = without_nan(builder_.let(lowering_.load(scales_, row(m))));
      sums = multiply_add(nest_.target, lowering_.load(sums_, offset), scale, sums);
    }
    lowering_.write(sums_, offset, sums);
  }

  void finish_row(Term m) {
    const Term total = lowering_.local(lowering_.load(totals_, row(m))),
               top = lowering_.local(lowering_.load(tops_, row(m)));
    nest_.vectors({kernel_.n}, width_, [&](const Vector& vector) {
      const Term n = vector.positions, sum = lowering_.local(lowering_.load(sums_, sum_offset(m, n)));
      for (const Store& store : kernel_.stores)
        lowering_.store(store, {{batch_, m, n}, {sum, total, top}}, vector.guard);
    });
    for (const Store& store : kernel_.row_stores) lowering_.store(store, {{batch_, m}, {Term(), total, top}});
  }

  Nest& nest_;
  loop::Builder& builder_;
  loop::Lowering& lowering_;
  const AttentionKernel& kernel_;
  bool is_direct_;
  int height_, width_;    // Of a register tile.
  Block queries_, keys_;  // Their numbers, and `batch_`, are those of the loops that are open.
  bool is_online_;        // Whether there may be several blocks of keys.
  Bands bands_{nest_, kernel_.keys, kernel_.begin, kernel_.end};
  Term& batch_ = bands_.batch;
  Panels k_, v_;
  loop::Array q_, weights_, sums_;
  // For each query. Weights are relative to the base, and the scale brings earlier blocks' to it.
  loop::Array tops_, totals_, bases_, scales_;
};

Answer judge_attention(const Job& job) {
  const auto& kernel = std::get<AttentionKernel>(job.kernel.form);
  constexpr int64_t kManyKeys = 16;  // For each query.
  const bool is_direct =
      (is_ranged(job.kernel) || kernel.keys.high() >= kManyKeys * kernel.m.high()) && suits_direct(kernel);
  return {
      .build = in_nest(job, [&kernel, is_direct](Nest& nest) { return Attention(nest, kernel, is_direct).build(); }),
      .choices = is_direct ? "direct" : ""};
}

void advise_attention(const Target&, Advice& advice) {
  advice.attention_objection = [](const AttentionKernel& kernel) {
    constexpr int64_t kFewestQueries = 4;
    const bool needs_all_keys = kernel.begin == 0 && kernel.end == kernel.keys;
    return kernel.m.high() < kFewestQueries && needs_all_keys
               ? "so few queries don't repay a CPU for copying all the keys"
               : "";
  };
}

}  // namespace

ScheduleFamily attention_family() {
  return {is_one_of<AttentionKernel>, {{"attention", judge_attention}}, advise_attention};
}

}  // namespace heddle::cpu
