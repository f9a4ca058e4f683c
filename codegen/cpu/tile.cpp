#include "codegen/cpu/tile.h"

#include <algorithm>
#include <vector>

#include "codegen/cpu/dots.h"

namespace heddle::cpu {
namespace {

loop::Expr add_neighbours(const loop::Expr& sums) {
  std::vector<int> even, odd;
  for (int lane = 0; lane < sums.lanes(); ++lane) (lane % 2 == 0 ? even : odd).push_back(lane);
  return loop::apply(ScalarOp::Add, {loop::shuffle({sums}, even), loop::shuffle({sums}, odd)});
}

}  // namespace

int tile_height(const Target& target, Dim extent, int panels) {
  // Two vectors for each row and panel, in three quarters of the registers.
  const int tallest = target.cpu.vector_registers * 3 / 4 / 2 / panels;
  const int64_t rows = extent.high();
  if (rows <= tallest) return static_cast<int>(rows);
  if (!extent.is_fixed()) return tallest;
  // Fewer rows than this wait for their FMAs, and are no quicker.
  const int64_t shortest = 4 / panels;
  const auto time = [&](int height) {
    const int64_t rest = rows % height;
    const double loads = 1 + 0.5 / height;
    return static_cast<double>(rows - rest + (rest > 0 ? std::max(rest, shortest) : 0)) * loads;
  };
  return time(tallest - 1) < time(tallest) ? tallest - 1 : tallest;
}

Tile::Tile(Nest& nest, int rows, const std::vector<loop::Type>& types, int chains, Dot dot)
    : nest_(nest), sums_(chains, std::vector<loop::Exprs>(rows)), dot_(dot) {
  for (std::vector<loop::Exprs>& chain : sums_) {
    for (loop::Exprs& row : chain) {
      for (const loop::Type type : types) row.push_back(nest.builder.variable(loop::constant(0, type)));
    }
  }
}

void Tile::step(const std::function<loop::Expr(int)>& left, const loop::Exprs& right) {
  loop::Exprs columns;
  for (const loop::Expr& panel : right) columns.push_back(nest_.builder.let(panel));
  for (int row = 0; const loop::Exprs& sums : sums_[steps_ % sums_.size()]) {
    const loop::Expr factor = nest_.builder.let(left(row++));
    for (size_t i = 0; i < sums.size(); ++i) {
      nest_.builder.assign(sums[i], add_products(nest_.target, dot_, factor, columns[i], sums[i]));
    }
  }
  ++steps_;
}

std::vector<loop::Exprs> Tile::finish(int folds) {
  for (size_t chain = 1; chain < sums_.size(); ++chain) {
    for (size_t row = 0; row < sums_[0].size(); ++row) {
      for (size_t i = 0; const loop::Expr& sum : sums_[0][row]) {
        nest_.builder.assign(sum, loop::apply(ScalarOp::Add, {sum, sums_[chain][row][i++]}));
      }
    }
  }
  for (; folds > 1; folds /= 2) {
    for (loop::Exprs& row : sums_[0]) {
      for (loop::Expr& sum : row) sum = nest_.builder.variable(add_neighbours(sum));
    }
  }
  return sums_[0];
}

// A panel has a spare row, so that each starts in another set of the cache.
Panels::Panels(Nest& nest, DType dtype, Dim rows, Dim columns, int width)
    : array_(nest.scratch(dtype, (rows.high() + 1) * round_up(columns.high(), width))),
      stride_((rows.high() + 1) * width),
      width_(width) {}

Term Panels::offset(Term row, Term column) const {
  return floor_div(column, width_) * stride_ + row * width_ + floor_mod(column, width_);
}

void Panels::clear(Nest& nest, Term row, Term column) const {
  nest.lowering.write(array_, offset(row, column + nest.lowering.lane(width_)), loop::constant(0, {array_.dtype}));
}

}  // namespace heddle::cpu
