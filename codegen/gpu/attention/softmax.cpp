#include "codegen/gpu/attention/softmax.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using enum ScalarOp;

// How many batches' keys and values share the L2 cache at a time.
constexpr int64_t kBatchGroup = 8;
constexpr int kPair = 2;

const AttentionKernel& form_of(const Frame& frame) { return std::get<AttentionKernel>(frame.kernel.form); }

// Combines them as a tree, which is a shorter wait than a chain.
Expr combine(ReduceOp op, Exprs values) {
  while (values.size() > 1) {
    const size_t kept = (values.size() + 1) / 2;
    for (size_t i = kept; i < values.size(); ++i) values[i - kept] = apply(combiner(op), {values[i - kept], values[i]});
    values.resize(kept);
  }
  return reduce(op, values[0]);
}

Exprs of_row(const Exprs& pieces, size_t row, size_t rows) {
  Exprs own;
  for (size_t i = row; i < pieces.size(); i += rows) own.push_back(pieces[i]);
  return own;
}

}  // namespace

Dim count_query_tiles(const BandedForm& form, int64_t rows) { return form.batch * ceil_div(form.m, rows); }

QueryTile query_tile(Frame& frame, const BandedForm& form, int64_t rows, Term position) {
  const Dim down = ceil_div(form.m, rows);
  const int64_t group = common_factor(kBatchGroup, form.batch);
  const Terms at = unflatten(position, {floor_div(form.batch, group), down, group});
  const bool shrinks = uses_index(form.begin, 1) && !uses_index(form.end, 1);
  return {frame.opaque(at[0] * group + at[2]), frame.opaque(shrinks ? at[1] : down - 1 - at[1]) * rows, rows};
}

KeyTiles::KeyTiles(Frame& frame, const BandedForm& form, const QueryTile& queries, int64_t tile_keys)
    : all(ceil_div(form.keys, tile_keys)) {
  const Term last = minimum(queries.first + (queries.rows - 1), form.m - 1);
  first = frame.opaque(minimum(floor_div(substitute(form.begin, {queries.batch, queries.first}), tile_keys), all - 1));
  end = floor_div(substitute(form.end, {queries.batch, last}) + (tile_keys - 1), tile_keys);
  if (!end.as_int()) end = frame.opaque(end);
}

std::vector<BandRow> rows_of_thread(Frame& frame, const BandedForm& form, const QueryTile& queries, Term lane) {
  std::vector<BandRow> rows;
  for (int64_t row = 0; row < queries.rows; row += kQuads) {
    const Term wanted = queries.first + row + floor_div(lane, kQuad), m = minimum(wanted, form.m - 1);
    const auto bound = [&](Term term) {
      term = substitute(term, {queries.batch, m});
      return term.has(TermKind::Read) ? frame.opaque(term) : term;
    };
    rows.push_back({m, lt(wanted, form.m), bound(form.begin), bound(form.end)});
  }
  return rows;
}

void mask_band(Frame& frame, std::span<const BandRow> rows, const Exprs& pieces, Term first_key, Term place,
               double value) {
  const int64_t keys = std::ssize(pieces) / std::ssize(rows) * kQuad * kPair;
  const Term is_before = lt(first_key, rows.back().begin), is_past = lt(rows.front().end, first_key + keys);
  frame.lowering.when(is_before | is_past, [&] {
    for (size_t i = 0; i < pieces.size(); ++i) {
      const BandRow& row = rows[i % rows.size()];
      const Term own = first_key + place * kPair;
      const Term column = static_cast<int64_t>(i / rows.size()) * kQuad * kPair + frame.lowering.lane(kPair);
      const Term takes_part = le(row.begin - own, column) & lt(column, row.end - own);
      frame.builder.assign(pieces[i], select(frame.lowering.value(takes_part), pieces[i], f32(value)));
    }
  });
}

Softmax::Softmax(Frame& frame, const QueryTile& queries, Term lane)
    : InFrame{frame},
      form_(form_of(frame)),
      batch_(queries.batch),
      place_(floor_mod(lane, kQuad)),
      score_(form_.score) {
  const Term product = local(AttentionKernel::kProduct, DType::F32);
  if (score_.is(Mul) && score_.operand(0) == product && score_.operand(1).kind() == TermKind::Constant) {
    // A larger one could overflow, and a negative one would turn the largest score into the smallest.
    if (const double scale = score_.operand(1).value().as_float(); scale > 0 && scale < 1) {
      scale_ = scale;
      score_ = product;
    }
  }
  bands_ = rows_of_thread(frame, form_, queries, lane);
  for (const BandRow& row : bands_)
    rows_.push_back({row.m, row.is_real, builder_.variable(f32(-INFINITY), "top"), builder_.variable(f32(0), "total")});
}

Exprs Softmax::scores_of(const Exprs& products, Term first_key) {
  Exprs scores;
  for (size_t i = 0; i < products.size(); ++i) {
    const Term pair = first_key + (static_cast<int64_t>(i / rows_.size()) * kQuad + place_) * kPair;
    const Term key = pair + lowering_.lane(kPair);
    const Point point{{batch_, rows_[i % rows_.size()].m, Term(), key},
                      {Term(), Term(), Term(), lowering_.local(products[i])}};
    scores.push_back(builder_.variable(broadcast(lowering_.value(point(score_), lt(key, form_.keys)), kPair), "score"));
  }
  return scores;
}

// Every thread of the quad gets the same bits.
Expr Softmax::across_quad(ReduceOp op, Expr value) {
  for (const int distance : {1, 2}) {
    value = builder_.let(value);
    value = apply(combiner(op), {value, call(Intrinsic::ShuffleXor, {value, i32(distance)})});
  }
  return builder_.let(value);
}

Softmax::Step Softmax::absorb(const Exprs& products, Term first_key) {
  const Exprs scores = scores_of(products, first_key);
  mask_band(frame_, bands_, scores, first_key, place_, -INFINITY);
  Step step{Exprs(scores.size())};
  for (size_t r = 0; r < rows_.size(); ++r) {
    const Row& row = rows_[r];
    const Expr top =
        across_quad(ReduceOp::Max, apply(Max, {row.top, combine(ReduceOp::Max, of_row(scores, r, rows_.size()))}));
    const Expr base = builder_.let(select(apply(Eq, {top, f32(-INFINITY)}), f32(0), top));
    // The subtraction comes first, and is not fused: only so is the largest weight 1 however large the scores are.
    const auto weigh = [&](const Expr& score) {
      return builder_.let(call(Intrinsic::Exp2, {(score - base) * f32(scale_ * std::numbers::log2e)}), "weight");
    };
    step.rescales.push_back(weigh(row.top));
    for (size_t i = r; i < scores.size(); i += rows_.size()) step.weights[i] = weigh(scores[i]);
    builder_.assign(row.total,
                    fma(row.total, step.rescales[r], combine(ReduceOp::Sum, of_row(step.weights, r, rows_.size()))));
    builder_.assign(row.top, top);
  }
  if (form_.drops_nan) drop_nan(step);
  return step;
}

// A branch, since it is next to never taken.
void Softmax::drop_nan(Step& step) {
  const auto is_ordinary = [](const Expr& top) { return apply(Lt, {top, f32(INFINITY)}); };
  Exprs tops;
  for (const Row& row : rows_) tops.push_back(row.top);
  for (Exprs* values : {&step.weights, &step.rescales}) {
    for (Expr& value : *values) value = builder_.variable(value, "weight");
  }
  builder_.when(apply(Not, {is_ordinary(combine(ReduceOp::Max, tops))}), [&] {
    for (const Exprs* values : {&step.weights, &step.rescales}) {
      for (size_t i = 0; const Expr& value : *values) {
        builder_.assign(value, select(is_ordinary(tops[i++ % tops.size()]), value, f32(0)));
      }
    }
  });
}

void Softmax::finish(const Exprs& sums) {
  for (size_t r = 0; r < rows_.size(); ++r) store_row(rows_[r], of_row(sums, r, rows_.size()));
}

// The threads of a quad first trade pieces, two for one twice as wide, until a piece is 16 bytes of the outputs.
void Softmax::store_row(const Row& row, Exprs pieces) {
  int narrowest = kChunkBytes;
  for (const Store& store : form_.stores)
    narrowest = std::min(narrowest, size_of(frame_.kernel.outputs[store.output].dtype));
  const int wanted = static_cast<int>(common_factor(kChunkBytes / narrowest, form_.n));
  Term place = place_;
  for (int distance = 1; distance < kQuad && pieces[0].lanes() < wanted && pieces.size() % 2 == 0; distance *= 2) {
    const Expr is_low = lowering_.value(eq(floor_mod(place, 2), 0));
    Exprs wider;
    for (size_t i = 0; i < pieces.size(); i += 2) {
      const Expr other =
          builder_.let(call(Intrinsic::ShuffleXor, {select(is_low, pieces[i + 1], pieces[i]), i32(distance)}));
      wider.push_back(builder_.let(concat({select(is_low, pieces[i], other), select(is_low, other, pieces[i + 1])})));
    }
    pieces = wider;
    place = floor_mod(place, 2) * 2 + floor_div(place, 2);
  }

  const Term total = lowering_.local(across_quad(ReduceOp::Sum, row.total)),
             top = lowering_.local(row.top * f32(scale_));
  const int width = pieces[0].lanes(), lanes = std::min(width, wanted);
  std::vector<Visit> visits;
  for (int64_t i = 0; i < pieces.size(); ++i) {
    for (int first = 0; first < width && i * kQuad * width + first < form_.n.high(); first += lanes) {
      const Term n = (i * kQuad + place) * width + first, sum = lowering_.local(slice(pieces[i], first, lanes));
      visits.push_back({{{batch_, row.m, n + lowering_.lane(lanes)}, {sum, total, top}}, lt(n, form_.n)});
    }
  }
  lowering_.when(row.is_real, [&] {
    frame_.store(form_.stores, visits);
    for (const Store& store : form_.row_stores) lowering_.store(store, visits[0].point, eq(place_, 0));
  });
}

}  // namespace heddle::gpu
