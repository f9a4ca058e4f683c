// Ops that make a tensor from attributes, from types, or from a few numbers.
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/formulas.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/terms/sizes.h"

namespace heddle::builtin {
namespace {

void constant(Expansion& e) {
  std::vector<Tensor> given;
  if (e.has("value")) given.push_back(e.get<Tensor>("value"));
  if (e.has("value_int")) given.push_back(Tensor::of(Scalar::from_int(integer(e, "value_int"))));
  if (e.has("value_ints")) given.push_back(Tensor::of_ints(e.get<Integers>("value_ints")));
  if (e.has("value_float")) given.push_back(Tensor::of(Scalar::from_float(e.get<double>("value_float"), DType::F32)));
  if (e.has("value_floats")) given.push_back(Tensor::of_floats(e.get<std::vector<double>>("value_floats")));
  if (given.size() != 1) fail_input("expected exactly one attribute that gives the value, found {}", given.size());
  e.set_output(0, e.constant(given[0]));
}

void constant_of_shape(Expansion& e) {
  const Tensor value = e.has("value") ? e.get<Tensor>("value") : Tensor::of_floats({0});
  check_length("'value'", value.size(), 1);
  e.set_output(0, filled(e, shape_operand(e, 0), value.at(0)));
}

void shape(Expansion& e) {
  const int64_t rank = e.input(0)->rank();
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = bound(integer(e, "start")), end = e.has("end") ? bound(integer(e, "end")) : rank;
  const Dims dims = part(e.input(0)->shape(), start, std::max(start, end));
  e.set_output(0, spelled_out(e, {DType::I64, {std::ssize(dims)}}, {dims.begin(), dims.end()}));
}

void size(Expansion& e) { e.set_output(0, spelled_out(e, {DType::I64}, {e.input(0)->type.size()})); }

int64_t constant_count(Scalar start, Scalar limit, Scalar delta) {
  // The 64 bits of a long double's significand hold any difference of two i64s.
  const auto exact = [](Scalar x) -> long double {
    if (is_float(x.dtype())) return x.as_float();
    return x.as_int();
  };
  const long double steps = (exact(limit) - exact(start)) / exact(delta);
  const long double length = std::ceil(is_float(start.dtype()) ? static_cast<double>(steps) : steps);
  if (!(length <= kMaxElements)) {
    fail_input("the range from {} to {} by {} is too long", to_string(start), to_string(limit), to_string(delta));
  }
  return length > 0 ? static_cast<int64_t>(length) : 0;
}

// The same as a term. A delta of 0 gives -1, which is no length.
Term range_count(Term start, Term limit, Term delta) {
  if (is_float(start.dtype())) {
    const Term steps = (cast(limit, DType::F64) - cast(start, DType::F64)) / cast(delta, DType::F64);
    return select(eq(delta, 0), -1, maximum(as_integer(apply(ScalarOp::Ceil, steps)), 0));
  }
  const Term difference = as_integer(limit) - as_integer(start), step = as_integer(delta);
  const Term span = maximum(select(lt(step, 0), -difference, difference), 0), pace = select(lt(step, 0), -step, step);
  return select(eq(step, 0), -1, floor_div(span + (pace - 1), pace));
}

Dim range_length(Expansion& e, Term start, Term limit, Term delta) {
  if (is_certain(eq(delta, 0))) fail_input("expected a 'delta' other than 0");
  const auto is_constant = [](Term term) { return term.kind() == TermKind::Constant; };
  if (is_constant(start) && is_constant(limit) && is_constant(delta)) {
    const DType dtype = e.input(0)->dtype();
    return constant_count(start.value().to(dtype), limit.value().to(dtype), delta.value().to(dtype));
  }
  Term count = range_count(start, limit, delta);
  // Positions often run from an offset that is data, for a length that is not.
  const auto has_formula = [&](size_t input) { return e.input(input)->type.is_fixed(); };
  if (is_data(start) && !is_float(start.dtype()) && has_formula(0) && has_formula(1) && has_formula(2)) {
    const std::vector<Terms> given = formulas_of(e, {0, 1, 2});
    if (const std::optional<Dim> proved = as_dim(range_count(given[0][0], given[1][0], given[2][0]))) count = *proved;
  }
  return to_length(e, "the range's length", count);
}

void range(Expansion& e) {
  const Term start = only_element(e, 0), limit = only_element(e, 1), delta = only_element(e, 2);
  const DType given = e.input(0)->dtype(), dtype = is_half(given) ? e.get<DType>("stash_type") : given;
  if (is_half(given) && dtype != DType::F32 && dtype != DType::F64) {
    fail_input("expected 'stash_type' to be f32 or f64, found {}", name_of(dtype));
  }
  e.set_output(0, e.map({given, {range_length(e, start, limit, delta)}},
                        [&](const Terms& i) { return cast(start, dtype) + cast(i[0], dtype) * cast(delta, dtype); }));
}

void eye_like(Expansion& e) {
  const Value* like = of_rank(e, 0, 2);
  const int64_t diagonal = std::clamp(integer(e, "k"), -kMaxElements, kMaxElements);
  e.set_output(0, e.map({e.has("dtype") ? e.get<DType>("dtype") : like->dtype(), like->shape()},
                        [&](const Terms& i) { return eq(i[1] - i[0], diagonal); }));
}

void one_hot(Expansion& e) {
  const Value *indices = e.input(0), *values = of_shape(e, 2, {2});
  const Dim depth = length_in_range(e, "'depth'", only_element(e, 1), 0);
  const int axis = resolve_axis(integer(e, "axis"), indices->rank() + 1);
  Dims shape = indices->shape();
  shape.insert(shape.begin() + axis, depth);
  e.set_output(0, e.map({values->dtype(), shape}, [&](const Terms& i) {
    const Term hot = cast(read(indices, joined(part(i, 0, axis), from(i, axis + 1))), DType::I64);
    return select(eq(hot, i[axis]) | eq(hot, i[axis] - depth), read(values, {1}), read(values, {0}));
  }));
}

constexpr Definition kConstantOps[] = {
    {"Constant", "-> output; value:tensor value_float:f32 value_floats:f32[] value_int:i64 value_ints:i64[]",
     "The tensor that its one attribute gives.", constant},
    {"ConstantOfShape", "input:i64 -> output; value:tensor", "A shape filled with one value, by default an f32 zero.",
     constant_of_shape},
    {"Shape", "data -> shape; start=0 end:i64", "The dims of a tensor. It never reads the elements.", shape},
    {"Size", "data -> size", "The number of elements. It never reads them.", size},
    {"Range", "start:signed|float limit:=start delta:=start -> output; stash_type:dtype=f32",
     "start, start + delta, ... short of the limit.", range},
    {"EyeLike", "input -> output; dtype:dtype k=0", "A matrix with ones on diagonal k.", eye_like},
    {"OneHot", "indices:number depth:number values -> output; axis=-1",
     "values[1] at each index along a new axis, and values[0] elsewhere.", one_hot},
};

}  // namespace

void add_constants(Registry& registry) { add_all(registry, kConstantOps); }

}  // namespace heddle::builtin
