// Fourier transforms and their windows. A transform is the plain sum, in f64, so n points take n * n steps.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

constexpr int64_t kLongestTransform = int64_t{1} << 24;

Term exact(double value) { return real(value, DType::F64); }
Term exact(Term value) { return cast(value, DType::F64); }
Term turn(Term numerator, int64_t denominator) { return exact(numerator) * exact(2 * std::numbers::pi) / denominator; }

// [n, from, to]: the matrix that turns a complex number, as its two parts, by n / length of a circle.
Value* rotations(Builder& b, int64_t length, bool inverse) {
  return b.map(
      {DType::F64, {in_range("the transform's length", length, 1, kLongestTransform), 2, 2}}, [&](const Terms& i) {
        const Term sine = apply(Sin, turn(i[0], length));
        return select(eq(i[1], i[2]), apply(Cos, turn(i[0], length)), select(eq(i[1], inverse ? 0 : 1), sine, -sine));
      });
}

int64_t parts_of(const Value* x) { return in_range("the last dim", x->shape().back(), 1, 2); }

void dft(Expansion& e) {
  const Value* x = of_rank_at_least(e, 0, 2);
  const int last = x->rank() - 1;
  const int axis = resolve_axis(e.input(2) != nullptr ? known_scalar(e, 2).as_int() : -2, x->rank());
  if (axis == last) fail_input("the last axis holds the real and imaginary parts, and can't be transformed");
  const bool inverse = flag(e, "inverse"), onesided = flag(e, "onesided"), to_real = inverse && onesided;
  const int64_t given = x->shape()[axis];
  const int64_t length = e.input(1) != nullptr ? known_scalar(e, 1).as_int() : to_real ? 2 * (given - 1) : given;
  const Value* rotation = rotations(e, length, inverse);
  const int64_t unique = length / 2 + 1;
  const Shape shape = with(with(x->shape(), axis, onesided && !inverse ? unique : length), last, to_real ? 1 : 2);
  const auto share = [&](const Terms& i, const Terms& k) {
    const Term term = exact(read(x, with(with(i, axis, k[0]), last, k[1]))) *
                      read(rotation, {floor_mod(i[axis] * k[0], length), k[1], i[last]});
    // A one-sided spectrum's inner bins stand for their mirror images too.
    return to_real ? term * select(eq(k[0], 0) | eq(2 * k[0], length), exact(1), exact(2)) : term;
  };
  const Value* sum =
      e.reduce({DType::F64, shape}, ReduceOp::Sum, {std::min(given, to_real ? unique : length), parts_of(x)}, share);
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) { return read(sum, i) / (inverse ? length : 1); }));
}

// Before opset 20 the axis was an attribute, with another default.
void upgrade_dft(Request& request) {
  if (request.opset >= 20 || request.operands.size() > 2) return;
  request.operands.resize(2);
  request.operands.emplace_back(Tensor::of(Scalar::from_int(take_integer(request, "axis", 1))));
}

void stft(Expansion& e) {
  const Value *x = of_rank(e, 0, 3), *window = of_rank(e, 2, 1);
  const int64_t step = in_range("'frame_step'", known_scalar(e, 1).as_int(), 1), samples = x->shape()[1];
  const int64_t fallback = window != nullptr ? window->shape()[0] : samples;
  const int64_t length =
      in_range("the frame's length", e.input(3) != nullptr ? known_scalar(e, 3).as_int() : fallback, 1, samples);
  of_shape(e, 2, {length});
  const Value* rotation = rotations(e, length, false);
  const Shape shape = {x->shape()[0], (samples - length) / step + 1, flag(e, "onesided") ? length / 2 + 1 : length, 2};
  Value* sum = e.reduce({DType::F64, shape}, ReduceOp::Sum, {length, parts_of(x)}, [&](const Terms& i, const Terms& k) {
    const Term sample = read(x, {i[0], i[1] * step + k[0], k[1]});
    return exact(window != nullptr ? sample * read(window, {k[0]}) : sample) *
           read(rotation, {floor_mod(i[2] * k[0], length), k[1], i[3]});
  });
  e.set_output(0, converted(e, sum, x->dtype()));
}

void cosine_window(Expansion& e, double a0, double a1, double a2) {
  const int64_t size = known_scalar(e, 0).as_int();
  e.set_output(0, e.map({e.get<DType>("output_datatype"), {size}}, [&](const Terms& i) {
    const Term angle = turn(i[0], flag(e, "periodic") ? size : size - 1);
    return exact(a0) - exact(a1) * apply(Cos, angle) + exact(a2) * apply(Cos, 2 * angle);
  }));
}

void mel_weight_matrix(Expansion& e) {
  const int64_t bands = in_range("'num_mel_bins'", known_scalar(e, 0).as_int(), 0);
  const int64_t length = in_range("'dft_length'", known_scalar(e, 1).as_int(), 0);
  // The mel scale is a multiple of this, and only its even spacing matters.
  const auto pitch = [&](size_t input) { return apply(Log1p, exact(read_scalar(e, input)) / 700); };
  const Term low = pitch(3), step = (pitch(4) - low) / (bands + 2), rate = exact(read_scalar(e, 2));
  const Value* edges = e.map({DType::F64, {bands + 2}}, [&](const Terms& i) {
    return apply(Floor, apply(Expm1, low + exact(i[0]) * step) * 700 * (length + 1) / rate);
  });
  e.set_output(0, e.map({e.get<DType>("output_datatype"), {length / 2 + 1, bands}}, [&](const Terms& i) {
    const Term bin = exact(i[0]), start = read(edges, {i[1]}), peak = read(edges, {i[1] + 1}),
               end = read(edges, {i[1] + 2});
    const Term slope = select(lt(bin, peak), (bin - start) / (peak - start), (end - bin) / (end - peak));
    return select(eq(bin, peak), 1, zero_unless(gt(bin, start) & lt(bin, end), slope));
  }));
}

constexpr std::string_view kWindow = "size:index -> output; output_datatype:dtype=f32 periodic=1";

constexpr Definition kOps[] = {
    {"DFT", "input:float dft_length?:index axis?:i64 -> output; inverse=0 onesided=0",
     "The discrete Fourier transform, in quadratic time.", dft, upgrade_dft},
    {"STFT", "signal:float frame_step:index window?:=signal frame_length?:index -> output; onesided=1",
     "The Fourier transform of each frame of a signal.", stft},
    {"HannWindow", kWindow, "A Hann window.", [](Expansion& e) { cosine_window(e, 0.5, 0.5, 0); }},
    {"HammingWindow", kWindow, "A Hamming window.", [](Expansion& e) { cosine_window(e, 25.0 / 46, 21.0 / 46, 0); }},
    {"BlackmanWindow", kWindow, "A Blackman window.", [](Expansion& e) { cosine_window(e, 0.42, 0.5, 0.08); }},
    {"MelWeightMatrix",
     "num_mel_bins:index dft_length:index sample_rate:index lower_edge_hertz:float upper_edge_hertz:float -> output; "
     "output_datatype:dtype=f32",
     "Triangular filters from a spectrum's bins to mel bands.", mel_weight_matrix},
};

}  // namespace

void add_signal(Registry& registry) { add_all(registry, kOps); }

}  // namespace heddle::builtin
