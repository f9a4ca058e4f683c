// Matrix products and convolutions of 8-bit integers.
#include "compiler/ops/builtin/convolutions.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/products.h"
#include "compiler/ops/builtin/quantization.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

// The scale or zero point of a matrix product's operand, which may also broadcast to it.
Element matrix_parameter(Expansion& e, size_t input, const Dims& data, int axis) {
  if (e.input(input) == nullptr || e.input(input)->rank() <= 1) return parameter(e, input, data, axis);
  return [value = broadcasting_to(e, input, data)](const Terms& i) { return read_broadcast(value, i); };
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

constexpr Definition kIntegerProductOps[] = {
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

void add_integer_products(Registry& registry) { add_all(registry, kIntegerProductOps); }

}  // namespace heddle::builtin
