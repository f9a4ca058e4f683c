#include "codegen/cpu/window_words.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "codegen/cpu/dots.h"
#include "compiler/builder/idioms.h"

namespace heddle::cpu {
namespace {

using loop::Expr;

constexpr int kLinesInWord = steps_of(Dot::Bytes);

Dims lines_of(const RowKernel& kernel) { return {kernel.columns.begin(), kernel.columns.end() - 1}; }

// The words that some lines' terms make, each computed when it is first wanted.
class LineWords {
 public:
  LineWords(Nest& nest, int lanes) : nest_(nest), lanes_(lanes) {}

  Expr of(const Terms& lines) {
    const auto found = std::ranges::find(known_, lines, &std::pair<Terms, Expr>::first);
    if (found != known_.end()) return found->second;
    loop::Exprs bytes;
    for (size_t line = 0; line < lines.size(); ++line) {
      bytes.push_back(line > 0 && lines[line] == lines[line - 1] ? bytes.back() : bytes_of(lines[line]));
    }
    return known_.emplace_back(lines, nest_.builder.let(transposed(bytes))).second;
  }

 private:
  // Padding is chosen among bytes, which would otherwise be widened for it.
  Expr bytes_of(Term term) {
    const auto narrow = [&](Term each) { return nest_.vector(cast(each, DType::U8), lanes_); };
    if (!term.is(ScalarOp::Select) || nest_.lowering.lanes_of(term.operand(0)) > 1) return narrow(term);
    const Expr bytes = nest_.builder.variable(loop::constant(0, {DType::U8, lanes_}));
    const auto take = [&](int side) { return [&, side] { nest_.builder.assign(bytes, narrow(term.operand(side))); }; };
    nest_.builder.when(nest_.lowering.value(term.operand(0)), take(1), take(2));
    return nest_.builder.let(bytes);
  }

  // Bytes can't cheaply leave their 16 bytes of a register. So each 16 first gets a square, which is four channels of
  // each line, and then that is transposed. The pin keeps LLVM from making one slow shuffle of the two.
  Expr transposed(const loop::Exprs& lines) const {
    const auto pair = [&](int first) {
      return nest_.builder.let(
          loop::concat({loop::bitcast(lines[first], DType::I32), loop::bitcast(lines[first + 1], DType::I32)}));
    };
    const loop::Exprs pairs = {pair(0), pair(2)};
    const int squares = lanes_ / kLinesInWord;
    const int width = std::min<int>(std::bit_ceil<unsigned>(lanes_), nest_.target.cpu.dot_lanes);
    loop::Exprs registers;
    for (int first = 0; first < lanes_; first += width) {
      std::vector<int> fours, bytes;
      for (int word = 0; word < width; ++word) {
        const int row = word % kLinesInWord;
        fours.push_back(row * squares + (first + word) / kLinesInWord % squares);
        for (int line = 0; line < kLinesInWord; ++line) bytes.push_back((word - row + line) * kLinesInWord + row);
      }
      const Expr gathered = loop::call(loop::Intrinsic::Pin, {loop::shuffle(pairs, fours)});
      registers.push_back(loop::bitcast(loop::shuffle({loop::bitcast(gathered, DType::U8)}, bytes), DType::I32));
    }
    return loop::slice(join_vectors(registers), 0, lanes_);
  }

  Nest& nest_;
  int lanes_;
  std::vector<std::pair<Terms, Expr>> known_;
};

}  // namespace

bool fits_window_words(const RowKernel& kernel, const Target& target) {
  constexpr int64_t kMostLines = 8, kChannelMultiple = 8;
  const auto& [op, body] = kernel.reductions[0];
  const int64_t lines = element_count(lines_of(kernel)).as_int().value_or(0);
  return target.cpu.has_byte_dots && op == ReduceOp::Sum && body.is(ScalarOp::Mul) &&
         exact_dot(body.operand(0), body.operand(1), true) == Dot::Bytes && lines > 1 && lines <= kMostLines &&
         kernel.rows.back().as_int().value_or(1) % kChannelMultiple == 0;
}

std::vector<loop::Point> reduce_window_words(Nest& nest, const RowKernel& kernel, const Terms& corner, int places,
                                             int lanes) {
  const Term body = kernel.reductions[0].body;
  const Dims lines = lines_of(kernel);
  const int64_t height = element_count(lines).fixed();
  const auto at_place = [&](int place) { return with(corner, corner.size() - 2, corner[corner.size() - 2] + place); };
  loop::Exprs sums;
  for (int place = 0; place < places; ++place)
    sums.push_back(nest.builder.variable(loop::constant(0, {DType::I32, lanes})));
  LineWords words(nest, lanes);
  for (int64_t first = 0; first < height; first += kLinesInWord) {
    for (int place = 0; place < places; ++place) {
      for (int64_t tap = 0; tap < kernel.columns.back().fixed(); ++tap) {
        Terms pixels, weights;
        for (int64_t line = first; line < first + kLinesInWord; ++line) {
          Terms at = joined(at_place(place), unflatten(std::min(line, height - 1), lines));
          at.emplace_back(tap);
          pixels.push_back(loop::Point{at}(body.operand(0)));
          weights.push_back(line < height ? loop::Point{at}(body.operand(1)) : constant_like(body, 0));
        }
        const Expr left = words.of(pixels);
        nest.builder.assign(sums[place], add_products(nest.target, Dot::Bytes, left, words.of(weights), sums[place]));
      }
    }
  }
  std::vector<loop::Point> points;
  for (int place = 0; place < places; ++place) points.push_back({at_place(place), {nest.lowering.local(sums[place])}});
  return points;
}

}  // namespace heddle::cpu
