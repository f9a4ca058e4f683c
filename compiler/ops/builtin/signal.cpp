// Fourier transforms and their windows.
#include <numbers>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/fourier.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

Term as_double(double value) { return real(value, DType::F64); }
Term as_double(Term value) { return cast(value, DType::F64); }
Term turn(Term numerator, Dim denominator) {
  return as_double(numerator) * as_double(2 * std::numbers::pi) / as_double(denominator);
}

// The real (0) or imaginary (1) part of an element of a tensor whose last axis holds either both, or only the first.
Term part_of(const Value* x, const Terms& element, Term which) {
  const Term given = as_double(read(x, joined(element, {x->shape().back() == 1 ? 0 : which})));
  return x->shape().back() == 1 ? zero_unless(eq(which, 0), given) : given;
}

const Value* of_complex_numbers(const Value* x) {
  in_range("the last dim", require_fixed(x->shape().back(), "the last dim"), 1, 2);
  return x;
}

void dft(Expansion& e) {
  const Value* x = of_complex_numbers(of_rank_at_least(e, 0, 2));
  const int last = x->rank() - 1;
  const int axis = resolve_axis(e.input(2) != nullptr ? known_scalar(e, 2).as_int() : -2, x->rank());
  if (axis == last) fail_input("the last axis holds the real and imaginary parts, and can't be transformed");
  const bool inverse = flag(e, "inverse"), onesided = flag(e, "onesided"), to_real = inverse && onesided;
  const Dim given = x->shape()[axis];
  const int64_t length = e.input(1) != nullptr
                             ? known_scalar(e, 1).as_int()
                             : require_fixed(to_real ? 2 * (given - 1) : given, "the transform's length");
  const int64_t unique = length / 2 + 1;
  const Dims others = with(part(x->shape(), 0, last), axis, 1);
  const Value* y = fourier_transform(e, length, element_count(others), inverse, [&](const Terms& i) {
    // A one-sided spectrum leaves out its upper bins, which are the conjugates of their mirror images.
    const Term is_mirrored = to_real ? ge(i[1], unique) : ~always(), n = select(is_mirrored, length - i[1], i[1]);
    const Term value = zero_unless(lt(n, given), part_of(x, with(unflatten(i[2], others), axis, n), i[0]));
    return select(is_mirrored & eq(i[0], 1), -value, value);
  });
  const Dims shape = joined(with(others, axis, onesided && !inverse ? unique : length), {to_real ? 1 : 2});
  e.set_output(0, e.map({x->dtype(), shape}, [&](const Terms& i) {
    return read(y, {i[last], i[axis], flatten(with(part(i, 0, last), axis, 0), others)}) / (inverse ? length : 1);
  }));
}

// Before opset 20 the axis was an attribute, with another default.
void upgrade_dft(Request& request) {
  if (request.opset >= 20 || request.operands.size() > 2) return;
  request.operands.resize(2);
  request.operands.emplace_back(Tensor::of(Scalar::from_int(take_integer(request, "axis", 1))));
}

void stft(Expansion& e) {
  // PyTorch exports a real signal without its last axis of 1.
  Value* signal = e.input(0);
  const Value* x =
      signal->rank() == 2 ? reshaped(e, signal, joined(signal->shape(), {1})) : of_complex_numbers(of_rank(e, 0, 3));
  const Value* window = of_rank(e, 2, 1);
  const int64_t step = in_range("'frame_step'", known_scalar(e, 1).as_int(), 1);
  constexpr std::string_view kLength = "the frame's length";
  const Dim samples = x->shape()[1], fallback = window != nullptr ? window->shape()[0] : samples;
  const int64_t length = e.input(3) != nullptr ? known_scalar(e, 3).as_int() : require_fixed(fallback, kLength);
  in_range(e, kLength, length, 1, samples);
  of_shape(e, 2, {length});
  const Dims frames = {x->shape()[0], in_range(e, "the number of frames", floor_div(samples - length, step) + 1, 1)};
  const Value* y = fourier_transform(e, length, element_count(frames), false, [&](const Terms& i) {
    const Terms frame = unflatten(i[2], frames);
    const Term sample = part_of(x, {frame[0], frame[1] * step + i[1]}, i[0]);
    return window != nullptr ? sample * as_double(read(window, {i[1]})) : sample;
  });
  e.set_output(0, e.map({x->dtype(), joined(frames, {flag(e, "onesided") ? length / 2 + 1 : length, 2})},
                        [&](const Terms& i) { return read(y, {i[3], i[2], flatten(part(i, 0, 2), frames)}); }));
}

void cosine_window(Expansion& e, double a0, double a1, double a2) {
  const Dim size = to_length(e, "'size'", only_element(e, 0));
  e.set_output(0, e.map({e.get<DType>("output_datatype"), {size}}, [&](const Terms& i) {
    const Term angle = turn(i[0], flag(e, "periodic") ? size : size - 1);
    return as_double(a0) - as_double(a1) * apply(Cos, angle) + as_double(a2) * apply(Cos, 2 * angle);
  }));
}

void mel_weight_matrix(Expansion& e) {
  const int64_t bands = in_range("'num_mel_bins'", known_scalar(e, 0).as_int(), 0);
  const int64_t length = in_range("'dft_length'", known_scalar(e, 1).as_int(), 0);
  // The mel scale is a multiple of this, and only its even spacing matters.
  const auto pitch = [&](size_t input) { return apply(Log1p, as_double(read_scalar(e, input)) / 700); };
  const Term low = pitch(3), step = (pitch(4) - low) / (bands + 2), rate = as_double(read_scalar(e, 2));
  const Value* edges = e.map({DType::F64, {bands + 2}}, [&](const Terms& i) {
    return apply(Floor, apply(Expm1, low + as_double(i[0]) * step) * 700 * (length + 1) / rate);
  });
  e.set_output(0, e.map({e.get<DType>("output_datatype"), {length / 2 + 1, bands}}, [&](const Terms& i) {
    const Term bin = as_double(i[0]), start = read(edges, {i[1]}), peak = read(edges, {i[1] + 1}),
               end = read(edges, {i[1] + 2});
    const Term slope = select(lt(bin, peak), (bin - start) / (peak - start), (end - bin) / (end - peak));
    return select(eq(bin, peak), 1, zero_unless(gt(bin, start) & lt(bin, end), slope));
  }));
}

// Before opset 29 the coefficients were fixed, and were not today's defaults.
void upgrade_hamming_window(Request& request) {
  if (request.opset >= 29) return;
  if (!has_attribute(request, "alpha")) add_attribute(request, "alpha", 25.0 / 46);
  if (!has_attribute(request, "beta")) add_attribute(request, "beta", 21.0 / 46);
}

constexpr std::string_view kWindow = "size:index -> output; output_datatype:dtype=f32 periodic=1";

constexpr Definition kSignalOps[] = {
    {"DFT", "input:float dft_length?:index axis?:i64 -> output; inverse=0 onesided=0",
     "The discrete Fourier transform, by an FFT in f64, of any fixed length up to 2^24.", dft, upgrade_dft},
    {"STFT", "signal:float frame_step:index window?:=signal frame_length?:index -> output; onesided=1",
     "The Fourier transform of each frame of a signal. A real signal may also have rank 2.", stft},
    {"HannWindow", kWindow, "A Hann window.", [](Expansion& e) { cosine_window(e, 0.5, 0.5, 0); }},
    {"HammingWindow", "size:index -> output; alpha=0.54 beta=0.46 output_datatype:dtype=f32 periodic=1",
     "A Hamming window. Before opset 29, alpha is 25/46 and beta is 21/46.",
     [](Expansion& e) { cosine_window(e, e.get<double>("alpha"), e.get<double>("beta"), 0); }, upgrade_hamming_window},
    {"BlackmanWindow", kWindow, "A Blackman window.", [](Expansion& e) { cosine_window(e, 0.42, 0.5, 0.08); }},
    {"MelWeightMatrix",
     "num_mel_bins:index dft_length:index sample_rate:index lower_edge_hertz:float upper_edge_hertz:float -> output; "
     "output_datatype:dtype=f32",
     "Triangular filters from a spectrum's bins to mel bands.", mel_weight_matrix},
};

}  // namespace

void add_signal(Registry& registry) { add_all(registry, kSignalOps); }

}  // namespace heddle::builtin
