#include "codegen/cpu/products/operands.h"

#include <algorithm>
#include <vector>

#include "codegen/cpu/dots.h"

namespace heddle::cpu {

Operands::Operands(Nest& nest, const ContractionKernel& kernel, const Tiling& tiling, const Term& batch)
    : nest_(nest), kernel_(kernel), tiling_(tiling), batch_(batch) {
  if (tiling.copies_a) {
    a_.dtype = left_dtype(tiling.dot, kernel.a.dtype());
    a_ = nest.scratch(a_.dtype, tiling.m.size * a_stride());
  }
  if (!kernel.b_is_packed) b_ = Panels(nest, kernel.b.dtype(), tiling.k.size, tiling.n.size, tiling.width);
}

// Rows of A are padded, so that they start in different sets of the cache.
int64_t Operands::a_stride() const { return tiling_.k.size.high() * steps_ + kCacheLine / size_of(a_.dtype); }

Term Operands::a_offset(Term m, Term k) const {
  return (m - tiling_.m.first()) * a_stride() + k - tiling_.k.first() * steps_;
}

Term Operands::b_offset(Term word, Term n) const { return b_.offset(word - tiling_.k.first(), n - tiling_.n.first()); }

Term Operands::word_of_b(Term word, Term n) const {
  if (steps_ == 1) return b(word, n);
  const int bits = bits_of(DType::I32) / steps_;
  Term whole;
  for (int step = 0; step < steps_; ++step) {
    const Term k = word * steps_ + step, element = step == 0 ? b(k, n) : select(lt(k, kernel_.k), b(k, n), 0);
    const Term part = apply(ScalarOp::Shl, element & ((1 << bits) - 1), step * bits);
    whole = whole ? whole | part : part;
  }
  return whole;
}

void Operands::copy_blocks() const {
  if (tiling_.copies_a) copy_a();
  if (!kernel_.b_is_packed) copy_b();
}

void Operands::copy_a() const {
  const Block k{kernel_.k, tiling_.k.size * steps_, tiling_.k.number};
  const int lanes = panel_width(nest_.target, kernel_.a.dtype());
  if (tiling_.run == 0) {
    copy(nest_, {tiling_.m, k},
         {[&](Term m, Term step) { return a(m, step); }, a_, [&](Term m, Term step) { return a_offset(m, step); },
          lanes, tiling_.transposes_a});
  } else {
    nest_.elements(tiling_.m, [&](Term m) {
      const Row row = row_at(m);
      nest_.blocks(k, tiling_.run, [&](const Block& run) {
        nest_.vectors({tiling_.run}, lanes, [&](const Vector& part) {
          const loop::Point point{{batch_, m, Term(), run.first() + part.positions}};
          nest_.lowering.write(a_, a_offset(m, point.indices.back()), nest_.vector(point(row.a), part.lanes));
        });
      });
    });
  }
  // What lies past K meets a zero of B. That cancels any integer, but not a NaN.
  if (tiling_.dot != Dot::Bf16s) return;
  nest_.lowering.when(tiling_.k.is_last() & ne(floor_mod(kernel_.k, steps_), 0), [&] {
    nest_.elements(tiling_.m, [&](Term m) { nest_.lowering.write(a_, a_offset(m, kernel_.k), loop::f32(0)); });
  });
}

void Operands::copy_b() const {
  if (known_factor(kernel_.n) % tiling_.width != 0) {
    const Dim last_panel =
        floor_div(kernel_.n, tiling_.width) * tiling_.width - (tiling_.n.count() - 1) * tiling_.n.size;
    nest_.lowering.when(tiling_.n.is_last() & ne(floor_mod(kernel_.n, tiling_.width), 0),
                        [&] { nest_.elements({tiling_.k.size}, [&](Term k) { b_.clear(nest_, k, last_panel); }); });
  }
  copy(nest_, {tiling_.k, tiling_.n},
       {[&](Term word, Term n) { return word_of_b(word, n); }, b_.array(),
        [&](Term word, Term n) { return b_offset(word, n); }, tiling_.width, tiling_.transposes_b});
}

// Dividing by a ranged dim is slow to simplify, so that is done once for each row, and not again at each step.
Operands::Row Operands::row_at(Term m) const {
  return {m, kernel_.a.is_ranged() && (!tiling_.copies_a || tiling_.run > 0) ? a(m, Term()) : kernel_.a};
}

// Weights are stored as bytes even where they are multiplied as i16s.
loop::Expr Operands::load_words(const loop::Array& array, Term offset, int count) const {
  const loop::Expr elements = loop::load(nest_.lowering.address(array, offset), count * steps_);
  return loop::bitcast(tiling_.dot == Dot::Shorts ? loop::cast(elements, DType::I16) : elements, DType::I32);
}

loop::Expr Operands::left(const Row& row, Term word) const {
  const Term k = word * steps_;
  if (tiling_.copies_a) {
    return steps_ == 1 ? nest_.lowering.load(a_, a_offset(row.m, k)) : load_words(a_, a_offset(row.m, k), 1);
  }
  const loop::Point point{{batch_, row.m, Term(), k}};
  if (steps_ == 1) return nest_.lowering.value(point(row.a));
  const Term source = read_under(row.a);
  return load_words(nest_.lowering.input(source.id()), point(source.operand(0)), 1);
}

loop::Expr Operands::right(Term word, Term first_column, int columns) const {
  const Term n = first_column + nest_.lowering.lane(columns);
  if (!kernel_.b_is_packed) return nest_.lowering.load(b_.array(), b_offset(word, n));
  if (steps_ == 1) return nest_.vector(b(word, n), columns);
  const Term first = read_under(b(word * steps_, first_column));
  return load_words(nest_.lowering.input(first.id()), first.operand(0), columns);
}

loop::Expr Operands::folded_left(const Row& row, Term first_k, int count, int columns) const {
  const loop::Expr steps = loop::broadcast(left(row, first_k + nest_.lowering.lane(count)), count);
  std::vector<int> picks(static_cast<size_t>(columns) * tiling_.folds);
  for (int lane = 0; int& pick : picks) pick = std::min(lane++ % tiling_.folds, count);
  return loop::shuffle({steps, loop::constant(0, {steps.dtype()})}, picks);
}

loop::Expr Operands::folded_right(Term first_k, int count, Term first_column, int columns) const {
  loop::Exprs steps(tiling_.folds, loop::constant(0, {kernel_.b.dtype(), columns}));
  for (int step = 0; step < count; ++step) steps[step] = right(first_k + step, first_column, columns);
  std::vector<int> picks;
  for (int column = 0; column < columns; ++column) {
    for (int step = 0; step < tiling_.folds; ++step) picks.push_back(step * columns + column);
  }
  return loop::shuffle(steps, picks);
}

}  // namespace heddle::cpu
