// Linear quantisation, and the integer products that go with it. A cast from a float saturates, as these need.

#include "compiler/ops/builtin/convolutions.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/products.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

// Reads a scale or a zero point at the subscripts of its data: it has one element, or one for each position along an
// axis, or one for each block along it. An absent one is 0.
Element parameter(Expansion& e, size_t input, const Dims& data, int64_t axis, int64_t block = 0) {
  const Value* value = e.input(input);
  if (value == nullptr) return [](const Terms&) { return Term(0); };
  if (value->type.size() == 1) return [scalar = read_scalar(e, input)](const Terms&) { return scalar; };
  const int along = resolve_axis(axis, static_cast<int>(data.size()));
  of_shape(e, input, block == 0 ? Dims{data[along]} : with(data, along, ceil_div(data[along], block)));
  return [=](const Terms& i) {
    return read(value, block == 0 ? Terms{i[along]} : with(i, along, floor_div(i[along], block)));
  };
}

// The same for the operand of a matrix product, whose parameters may instead broadcast to it.
Element matrix_parameter(Expansion& e, size_t input, const Dims& data, int axis) {
  if (e.input(input) == nullptr || e.input(input)->rank() <= 1) return parameter(e, input, data, axis);
  return [value = broadcasting_to(e, input, data)](const Terms& i) { return read_broadcast(value, i); };
}

Element node_parameter(Expansion& e, size_t input) {
  return parameter(e, input, e.input(0)->shape(), integer(e, "axis"), count(e, "block_size", 0));
}

Term quantised(Term scaled, Term zero_point) { return apply(Round, scaled) + cast(zero_point, scaled.dtype()); }

void quantize(Expansion& e) {
  const Value *x = e.input(0), *zero_point = e.input(2);
  DType dtype = zero_point != nullptr ? zero_point->dtype() : DType::U8;
  if (e.has("output_dtype")) dtype = e.get<DType>("output_dtype");
  if (!is_integer(dtype) || (zero_point != nullptr && zero_point->dtype() != dtype)) {
    fail_input("expected 'output_dtype' to be an integer, and that of any zero point, found {}", name_of(dtype));
  }
  DType precision = e.has("precision") ? e.get<DType>("precision") : e.input(1)->dtype();
  if (!is_float(precision)) precision = DType::F64;
  const Element scale = node_parameter(e, 1), zero = node_parameter(e, 2);
  e.set_output(0, e.map({dtype, x->shape()}, [&](const Terms& i) {
    return quantised(cast(cast(read(x, i), precision) / cast(scale(i), precision), precision), zero(i));
  }));
}

Term centred(Term x, Term zero_point) { return cast(x, DType::I32) - cast(zero_point, DType::I32); }

void dequantize(Expansion& e) {
  const Value* x = e.input(0);
  const DType dtype = e.has("output_dtype") ? e.get<DType>("output_dtype") : e.input(1)->dtype();
  const Element scale = node_parameter(e, 1), zero = node_parameter(e, 2);
  e.set_output(0, e.map({dtype, x->shape()}, [&](const Terms& i) {
    return cast(centred(read(x, i), zero(i)), scale(i).dtype()) * scale(i);
  }));
}

// ONNX writes "no dtype" as 0.
void drop_unset_dtypes(Request& request) {
  std::erase_if(request.attributes, [](const NamedAttribute& attribute) {
    const auto* code = std::get_if<int64_t>(&attribute.value);
    return (attribute.name == "output_dtype" || attribute.name == "precision") && code != nullptr && *code == 0;
  });
}

void dynamic_quantize(Expansion& e) {
  const Value* x = e.input(0);
  const Axes all = axis_range(0, x->rank());
  const Term low = minimum(read(reduce_axes(e, ReduceOp::Min, x->type, all, elements_of(x), false), {}), 0);
  const Term high = maximum(read(reduce_axes(e, ReduceOp::Max, x->type, all, elements_of(x), false), {}), 0);
  Value* scale = e.map({DType::F32, {}}, [&](const Terms&) { return select(eq(high, low), 1, (high - low) / 255); });
  Value* zero = e.map({DType::U8, {}}, [&](const Terms&) { return apply(Round, -low / read(scale, {})); });
  e.set_output(0, e.map({DType::U8, x->shape()},
                        [&](const Terms& i) { return quantised(read(x, i) / read(scale, {}), read(zero, {})); }));
  e.set_output(1, scale);
  e.set_output(2, zero);
}

// Differences of bytes fit 16 bits, which a CPU multiplies two at a time.
Value* centred_operand(Expansion& e, size_t input, const Element& zero) {
  const Value* x = e.input(input);
  return e.map({DType::I16, x->shape()}, [&](const Terms& i) { return centred(read(x, i), zero(i)); });
}

// The positions of two operands and of their zero points.
struct Operands {
  size_t a, a_zero, b, b_zero;
};

Value* integer_product(Expansion& e, const Operands& at) {
  const Value* a = centred_operand(e, at.a, matrix_parameter(e, at.a_zero, e.input(at.a)->shape(), -2));
  const Value* b = centred_operand(e, at.b, matrix_parameter(e, at.b_zero, e.input(at.b)->shape(), -1));
  return matrix_product(e, a, b, DType::I32);
}

Value* integer_convolution(Expansion& e, const Operands& at) {
  const Value* x = centred_operand(e, at.a, parameter(e, at.a_zero, e.input(at.a)->shape(), 1));
  const Value* weights = centred_operand(e, at.b, parameter(e, at.b_zero, e.input(at.b)->shape(), 0));
  return convolution(e, x, weights, DType::I32);
}

// The QLinear ops share the positions of their scales and of the result's zero point.
void requantize(Expansion& e, const Dims& shape, const Element& sum, const Element& a_scale, const Element& b_scale) {
  const Term scale = read_scalar(e, 6), zero = read_scalar(e, 7);
  e.set_output(0, e.map({e.input(7)->dtype(), shape}, [&](const Terms& i) {
    return quantised(cast(sum(i), scale.dtype()) * (a_scale(i) * b_scale(i) / scale), zero);
  }));
}

void qlinear_matmul(Expansion& e) {
  const Value* sum = integer_product(e, {0, 2, 3, 5});
  const Dims& shape = sum->shape();
  requantize(e, shape, elements_of(sum), matrix_parameter(e, 1, shape, -2), matrix_parameter(e, 4, shape, -1));
}

void qlinear_conv(Expansion& e) {
  const Value* sum = integer_convolution(e, {0, 2, 3, 5});
  const Element bias = parameter(e, 8, sum->shape(), 1);
  const Term x_scale = read_scalar(e, 1);
  requantize(
      e, sum->shape(), [&](const Terms& i) { return read(sum, i) + bias(i); }, [&](const Terms&) { return x_scale; },
      parameter(e, 4, sum->shape(), 1));
}

#define WINDOW "auto_pad=NOTSET dilations:i64[] group=1 kernel_shape:i64[] pads:i64[] strides:i64[]"

constexpr Definition kQuantizationOps[] = {
    {"QuantizeLinear",
     "x:float|i32 y_scale:float|i32 y_zero_point?:i8|u8|i16|u16 -> y; axis=1 block_size=0 output_dtype:dtype "
     "precision:dtype saturate=1",
     "round(x / scale) + zero point, saturated; per tensor, axis or block.", quantize, drop_unset_dtypes},
    {"DequantizeLinear",
     "x:i8|u8|i16|u16|i32 x_scale:float x_zero_point?:=x -> y; axis=1 block_size=0 output_dtype:dtype",
     "(x - zero point) * scale.", dequantize, drop_unset_dtypes},
    {"DynamicQuantizeLinear", "x:f32 -> y y_scale y_zero_point", "Quantises to u8 by the data's own range.",
     dynamic_quantize},
    {"MatMulInteger", "A:i8|u8 B:i8|u8 a_zero_point?:=A b_zero_point?:=B -> Y", "MatMul of 8-bit integers, in i32.",
     [](Expansion& e) { e.set_output(0, integer_product(e, {0, 2, 1, 3})); }},
    {"ConvInteger", "x:i8|u8 w:i8|u8 x_zero_point?:=x w_zero_point?:=w -> y; " WINDOW,
     "Conv of 8-bit integers, in i32.", [](Expansion& e) { e.set_output(0, integer_convolution(e, {0, 2, 1, 3})); }},
    {"QLinearMatMul",
     "a:i8|u8 a_scale:float a_zero_point:=a b:i8|u8 b_scale:=a_scale b_zero_point:=b y_scale:=a_scale "
     "y_zero_point:i8|u8 -> y",
     "MatMul from quantised operands to a quantised result.", qlinear_matmul},
    {"QLinearConv",
     "x:i8|u8 x_scale:f32 x_zero_point:=x w:i8|u8 w_scale:f32 w_zero_point:=w y_scale:f32 y_zero_point:i8|u8 B?:i32 "
     "-> y; " WINDOW,
     "Conv from quantised operands to a quantised result.", qlinear_conv},
};

}  // namespace

void add_quantization(Registry& registry) {
  add_all(registry, kQuantizationOps, [](Op& op) { op.traits.unpacks = op.name == "DequantizeLinear"; });
}

}  // namespace heddle::builtin
