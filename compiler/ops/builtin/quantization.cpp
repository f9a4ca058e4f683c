// Linear quantisation. A cast from a float to an integer saturates, as it needs.
#include "compiler/ops/builtin/quantization.h"

#include "compiler/builder/casts.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

Element node_parameter(Expansion& e, size_t input) {
  return parameter(e, input, e.input(0)->shape(), integer(e, "axis"), count(e, "block_size", 0));
}

bool holds_quantised_values(DType dtype) {
  return is_integer(dtype) || (is_small(dtype) && facts_of(dtype).specials != DTypeFacts::kPowersOfTwo);
}

DType quantised_dtype(const Expansion& e) {
  const Value* zero_point = e.input(2);
  DType dtype = zero_point != nullptr ? zero_point->dtype() : DType::U8;
  if (e.has("output_dtype")) dtype = e.get<DType>("output_dtype");
  if (zero_point != nullptr && zero_point->dtype() != dtype) {
    fail_input("expected 'output_dtype' to be that of the zero point, {}, found {}", name_of(zero_point->dtype()),
               name_of(dtype));
  }
  if (!holds_quantised_values(dtype))
    fail_input("expected to quantise to an integer or to a small float with a sign, found {}", name_of(dtype));
  return dtype;
}

// A scale that is only a power of two has no precision of its own.
DType dtype_of_scale(const Expansion& e) { return is_small(e.input(1)->dtype()) ? DType::F32 : e.input(1)->dtype(); }

void quantize(Expansion& e) {
  const Value* x = e.input(0);
  const DType dtype = quantised_dtype(e);
  DType precision = e.has("precision") ? e.get<DType>("precision") : dtype_of_scale(e);
  if (is_small(precision)) fail_input("expected a 'precision' of 16 bits or more, found {}", name_of(precision));
  if (!is_float(precision)) precision = DType::F64;
  const Element scale = node_parameter(e, 1), zero = node_parameter(e, 2);
  e.set_output(0, e.map({dtype, x->shape()}, [&](const Terms& i) {
    const Term scaled = cast(cast(read(x, i), precision) / cast(scale(i), precision), precision);
    if (is_integer(dtype)) return quantised(scaled, zero(i));
    const Term moved = e.input(2) != nullptr ? scaled + cast(zero(i), scaled.dtype()) : scaled;
    return user_cast(moved, dtype, {.saturates = flag(e, "saturate")});
  }));
}

void dequantize(Expansion& e) {
  const Value* x = e.input(0);
  const DType dtype = e.has("output_dtype") ? e.get<DType>("output_dtype") : dtype_of_scale(e);
  if (is_small(dtype)) fail_input("expected an 'output_dtype' of 16 bits or more, found {}", name_of(dtype));
  const Element scale = node_parameter(e, 1), zero = node_parameter(e, 2);
  e.set_output(0, e.map({dtype, x->shape()}, [&](const Terms& i) {
    const Term steps = is_float(x->dtype()) ? read(x, i) - zero(i) : centred(read(x, i), zero(i));
    return cast(steps, scale(i).dtype()) * scale(i);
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

constexpr Definition kQuantizationOps[] = {
    {"QuantizeLinear",
     "x:float|i32 y_scale:float|i32|f8e8m0 y_zero_point?:i8|u8|i16|u16|small -> y; axis=1 block_size=0 "
     "output_dtype:dtype "
     "precision:dtype saturate=1",
     "round(x / scale) + zero point, saturated; per tensor, axis or block.", quantize, drop_unset_dtypes},
    {"DequantizeLinear",
     "x:i8|u8|i16|u16|i32|small x_scale:float|f8e8m0 x_zero_point?:=x -> y; axis=1 block_size=0 output_dtype:dtype",
     "(x - zero point) * scale.", dequantize, drop_unset_dtypes},
    {"DynamicQuantizeLinear", "x:f32 -> y y_scale y_zero_point", "Quantises to u8 by the data's own range.",
     dynamic_quantize},
};

}  // namespace

Element parameter(Expansion& e, size_t input, const Dims& data, int64_t axis, int64_t block) {
  const Value* value = e.input(input);
  if (value == nullptr) return [](const Terms&) { return Term(0); };
  if (value->type.size() == 1) return [scalar = read_scalar(e, input)](const Terms&) { return scalar; };
  const int along = resolve_axis(axis, static_cast<int>(data.size()));
  of_shape(e, input, block == 0 ? Dims{data[along]} : with(data, along, ceil_div(data[along], block)));
  return [=](const Terms& i) {
    return read(value, block == 0 ? Terms{i[along]} : with(i, along, floor_div(i[along], block)));
  };
}

void add_quantization(Registry& registry) {
  add_all(registry, kQuantizationOps, [](Op& op) { op.traits.unpacks = op.name == "DequantizeLinear"; });
}

}  // namespace heddle::builtin
