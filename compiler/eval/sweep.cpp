#include "compiler/eval/sweep.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "runtime/support/error.h"

namespace heddle {
namespace {

// A sweep at its live sizes.
struct LiveSweep {
  int64_t outer, length, inner;
  std::optional<ReduceOp> op;

  int64_t lines() const { return outer * inner; }
};

struct Line {
  const LiveSweep& sweep;
  int64_t outer, inner;

  int64_t length(const Tensor& tensor) const { return tensor.size() / sweep.lines(); }
  int64_t offset(const Tensor& tensor, int64_t n) const { return (outer * length(tensor) + n) * sweep.inner + inner; }
  Scalar at(const Tensor& tensor, int64_t n) const {
    const Scalar value = tensor.at(offset(tensor, n));
    return is_float(value.dtype()) ? value.to(DType::F64) : value;
  }
  void set(Tensor& tensor, int64_t n, Scalar value) const { tensor.set(offset(tensor, n), value); }
  Scalar combine(Scalar a, Scalar b) const { return sweep.op ? evaluate(combiner(*sweep.op), std::array{a, b}) : b; }
};

void scan(const Line& line, const Tensor& x, Tensor& result) {
  Scalar total;
  for (int64_t n = 0; n < line.sweep.length; ++n) {
    total = n == 0 ? line.at(x, n) : line.combine(total, line.at(x, n));
    line.set(result, n, total);
  }
}

void scatter(const Line& line, const std::vector<Tensor>& inputs, Tensor& result) {
  const Tensor &positions = inputs[1], &updates = inputs[2];
  for (int64_t n = 0; n < line.length(result); ++n) line.set(result, n, line.at(inputs[0], n));
  for (int64_t n = 0; n < line.sweep.length; ++n) {
    const int64_t position = positions.at(line.offset(updates, n) / (updates.size() / positions.size())).as_int();
    HEDDLE_ASSERT(position >= 0 && position < line.length(result));
    line.set(result, position, line.combine(line.at(result, position), line.at(updates, n)));
  }
}

bool is_below(Scalar a, Scalar b) {
  return std::isnan(b.as_float()) ? !std::isnan(a.as_float()) : evaluate(ScalarOp::Lt, std::array{a, b}).as_bool();
}

void sort(const Line& line, const Tensor& keys, Tensor& result) {
  std::vector<int64_t> order(line.sweep.length);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int64_t first, int64_t second) {
    const Scalar a = line.at(keys, first), b = line.at(keys, second);
    if (!is_below(a, b) && !is_below(b, a)) return first < second;
    return line.sweep.op == ReduceOp::Max ? is_below(b, a) : is_below(a, b);
  });
  for (int64_t n = 0; n < line.length(result); ++n) line.set(result, n, Scalar::from_int(order[n]));
}

}  // namespace

Tensor evaluate(const Sweep& sweep, const TensorType& type, const std::vector<Tensor>& inputs, const LiveSizes& sizes) {
  if (sweep.kind == Sweep::Kind::Reinterpret) return {type, inputs[0].bytes()};
  Tensor result(type);
  const Shape shape = live_shape({sweep.outer, sweep.length, sweep.inner}, sizes);
  const LiveSweep live{shape[0], shape[1], shape[2], sweep.op};
  for (int64_t n = 0; n < live.lines(); ++n) {
    const Line line{live, n / live.inner, n % live.inner};
    if (sweep.kind == Sweep::Kind::Scan) scan(line, inputs[0], result);
    if (sweep.kind == Sweep::Kind::Scatter) scatter(line, inputs, result);
    if (sweep.kind == Sweep::Kind::Sort) sort(line, inputs[0], result);
  }
  return result;
}

}  // namespace heddle
