// Ops whose every element is a formula of their operands' elements, with NumPy's broadcasting.
#include <cmath>
#include <numbers>

#include "compiler/builder/casts.h"
#include "compiler/expr/arithmetic.h"
#include "compiler/ops/builtin/activations.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

// One element of each operand, and the node's attributes.
struct Point {
  Expansion& e;
  Terms operands;

  Term operator[](int position) const { return operands[position]; }
  Term operator()(std::string_view attribute) const { return number(e, attribute, operands[0]); }
  Term operator()(double value) const { return constant_like(operands[0], value); }
};

using Formula = Term (*)(const Point& x);

// Bool if the formula is; else the first operand's dtype, unless that one is a condition.
DType result_dtype(const Values& operands, Term formula) {
  if (formula.dtype() == DType::Bool) return DType::Bool;
  return (operands[0]->dtype() == DType::Bool ? operands.back() : operands[0])->dtype();
}

void define_pointwise(Expansion& e, Formula formula) {
  Values operands;
  Dims shape;
  for (size_t parameter = 0; parameter < e.op().inputs.size(); ++parameter) {
    for (Value* operand : e.list(parameter)) {
      operands.push_back(operand);
      shape = e.broadcast(shape, operand->shape());
    }
  }
  if (operands.empty()) fail_input("expected at least one operand");
  // A sample gives the dtype, and checks the attributes, even where the result is empty.
  Point x{e, {}};
  for (const Value* operand : operands) x.operands.push_back(read(0, operand->dtype(), {}));
  e.set_output(0, e.map({result_dtype(operands, formula(x)), shape}, [&](const Terms& i) {
    for (size_t n = 0; n < operands.size(); ++n) x.operands[n] = read_broadcast(operands[n], i);
    return formula(x);
  }));
}

template <ScalarOp Op>
Term plain(const Point& x) {
  return heddle::apply(Op, x.operands);
}

template <ScalarOp Op>
Term folded(const Point& x) {
  return expr::fold(Op, x.operands);
}

Term power(const Point& x) {
  const DType base = x[0].dtype(), exponent = x[1].dtype();
  DType dtype = base;
  if (is_float(exponent) && (is_integer(base) || exponent == DType::F64)) dtype = DType::F64;
  if (is_integer(base) && is_integer(exponent) && base != exponent) dtype = DType::I64;
  return apply(Pow, cast(x[0], dtype), cast(x[1], dtype));
}

// Floor keeps a zero or a NaN as it is, and has no gradient.
Term sign(const Point& x) {
  return select(gt(x[0], 0), x(1), select(lt(x[0], 0), x(-1), is_float(x[0].dtype()) ? apply(Floor, x[0]) : x[0]));
}

Term is_infinite(const Point& x) {
  const auto detect = [&](std::string_view side, double infinity) {
    return eq(x[0], x(infinity)) & Scalar::from_bool(flag(x.e, side));
  };
  return detect("detect_negative", -INFINITY) | detect("detect_positive", INFINITY);
}

Term gelu(const Point& x) {
  const Term v = x[0];
  const Term step = option(x.e, "approximate", {"none", "tanh"}) == 0
                        ? apply(Erf, v * x(1 / std::numbers::sqrt2))
                        : apply(Tanh, x(std::sqrt(2 / std::numbers::pi)) * (v + x(0.044715) * v * v * v));
  return x(0.5) * v * (1 + step);
}

Term swish(const Point& x) { return x[0] * sigmoid(x("alpha") * x[0]); }

template <Formula Gate>
Term gated(const Point& x) {
  of_shape(x.e, 1, x.e.input(0)->shape());
  return Gate(x) * x[1];
}

Term shrink(const Point& x) {
  const Term v = cast(x[0], real_dtype(x[0].dtype()));
  const Term bound = number(x.e, "lambd", v), bias = number(x.e, "bias", v);
  return select(lt(v, -bound), v + bias, zero_unless(gt(v, bound), v - bias));
}

// Before opset 7 the second operand could line up with any axis of the first, not only the last ones.
void upgrade_broadcast(Request& request) {
  if (request.opset >= 7) return;
  const std::optional<ValueType> a = operand_type(request, 0), b = operand_type(request, 1);
  if (!a || !b) return;
  const bool broadcasts = take_integer(request, "broadcast", 0) != 0;
  const int64_t axis = take_integer(request, "axis", a->rank() - b->rank());
  if (!broadcasts || axis == a->rank() - b->rank()) return;
  add_attribute(request, "op", request.op->name);
  add_attribute(request, "axis", axis);
  respell_as(request, "heddle.AlongAxis");
}

// Before opset 7 a list of slopes went with the channels.
void upgrade_prelu(Request& request) {
  const std::optional<ValueType> x = operand_type(request, 0), slope = operand_type(request, 1);
  if (request.opset >= 7 || !x || !slope || x->rank() <= 2 || slope->rank() != 1) return;
  add_attribute(request, "op", request.op->name);
  add_attribute(request, "axis", int64_t{1});
  respell_as(request, "heddle.AlongAxis");
}

void along_axis(Expansion& e) {
  Value *a = e.input(0), *b = e.input(1);
  const int64_t trailing = in_range("the number of axes after B's", a->rank() - axis_of(e) - b->rank(), 0);
  Value* aligned = reshaped(e, b, joined(b->shape(), Dims(trailing, 1)));
  const Node* node = e.call({.op = Registry::builtins().get(e.get<std::string>("op")),
                             .operands = {a, aligned},
                             .outputs = {std::string("C")}});
  e.set_output(0, node->outputs[0]);
}

void clip(Expansion& e) {
  const Term low = e.input(1) != nullptr ? read_scalar(e, 1) : Term();
  const Term high = e.input(2) != nullptr ? read_scalar(e, 2) : Term();
  e.set_output(0, e.map(e.input(0)->type, [&](const Terms& i) {
    const Term x = low ? maximum(read(e.input(0), i), low) : read(e.input(0), i);
    return high ? minimum(x, high) : x;
  }));
}

// The cast is explicit, so that fusion can't keep the value wide.
Value* cast_value(Builder& b, Value* x, DType dtype, const CastOptions& options = {}) {
  if (x->dtype() == dtype) return x;
  return b.map({dtype, x->shape()}, [&](const Terms& i) { return user_cast(read(x, i), dtype, options); });
}

void cast_to(Expansion& e, DType dtype) {
  const auto rounding = option<CastOptions::Rounding>(e, "round_mode", {"up", "down", "nearest"});
  e.set_output(0, cast_value(e, e.input(0), dtype, {flag(e, "saturate"), rounding}));
}

void bit_cast(Expansion& e) {
  Value* x = e.input(0);
  const DType dtype = e.get<DType>("to");
  if (bits_of(dtype) != bits_of(x->dtype())) {
    fail_input("expected a dtype of the size of {}, found {}", name_of(x->dtype()), name_of(dtype));
  }
  if (dtype != x->dtype() && (is_float(dtype) || is_float(x->dtype()))) {
    const auto without_bool = [](DType each) { return each == DType::Bool ? DType::U8 : each; };
    x = swept(e, {Sweep::Kind::Reinterpret}, {cast_value(e, x, without_bool(x->dtype()))}, 0, 0,
              {without_bool(dtype), x->shape()});
  }
  e.set_output(0, cast_value(e, x, dtype));
}

struct Pointwise {
  std::string_view name, signature, doc;
  Formula formula;
  bool commutative = false;
  void (*upgrade)(Request&) = nullptr;
};

constexpr std::string_view kArithmetic = "A:number B:=A -> C";
constexpr std::string_view kLogic = "A:bool B:=A -> C";
constexpr std::string_view kBitwise = "A:int B:=A -> C";
constexpr std::string_view kMath = "input:float -> output";
constexpr std::string_view kFloat = "X:float -> Y";

// clang-format off
constexpr Pointwise kPointwise[] = {
    {"Add", kArithmetic, "A + B.", plain<Add>, true, upgrade_broadcast},
    {"Sub", kArithmetic, "A - B.", plain<Sub>, false, upgrade_broadcast},
    {"Mul", kArithmetic, "A * B.", plain<Mul>, true, upgrade_broadcast},
    {"Div", kArithmetic, "A / B. Integers truncate, and dividing one by 0 gives 0.", plain<Div>, false,
     upgrade_broadcast},
    {"Mod", "A:number B:=A -> C; fmod=0", "The remainder, with the sign of B, or of A if `fmod` is set.",
     [](const Point& x) { return apply(flag(x.e, "fmod") ? Rem : FloorMod, x[0], x[1]); }},
    {"Pow", "X:number Y:number -> Z", "X to the power Y, in the dtype of X.", power, false, upgrade_broadcast},
    {"Sum", "data_0*:number -> sum", "The sum of the operands.", folded<Add>, true},
    {"Mean", "data_0*:float -> mean", "The mean of the operands.",
     [](const Point& x) { return expr::fold(Add, x.operands) / x(x.operands.size()); }, true},
    {"Max", "data_0*:number -> max", "The largest operand, or NaN if any is.", folded<Max>, true},
    {"Min", "data_0*:number -> min", "The smallest operand, or NaN if any is.", folded<Min>, true},
    {"Neg", "X:number -> Y", "-X.", plain<Neg>},
    {"Abs", "X:number -> Y", "The absolute value.", plain<Abs>},
    {"Sign", "input:number -> output", "-1, 0 or 1.", sign},
    {"Reciprocal", kFloat, "1 / X.", [](const Point& x) { return 1 / x[0]; }},
    {"Floor", kFloat, "Rounds down.", plain<Floor>},
    {"Ceil", kFloat, "Rounds up.", plain<Ceil>},
    {"Round", kFloat, "Rounds to the nearest integer, halves to even.", plain<Round>},
    {"Sqrt", kFloat, "The square root.", plain<Sqrt>},
    {"Exp", kMath, "The exponential.", plain<Exp>},
    {"Log", kMath, "The natural logarithm.", plain<Log>},
    {"Expm1", kMath, "exp(x) - 1, without losing a small x.", plain<Expm1>},
    {"Log1p", kMath, "log(1 + x), without losing a small x.", plain<Log1p>},
    {"Erf", kMath, "The error function.", plain<Erf>},
    {"Sin", kMath, "The sine.", plain<Sin>},
    {"Cos", kMath, "The cosine.", plain<Cos>},
    {"Tan", kMath, "The tangent.", plain<Tan>},
    {"Asin", kMath, "The inverse sine.", plain<Asin>},
    {"Acos", kMath, "The inverse cosine.", plain<Acos>},
    {"Atan", kMath, "The inverse tangent.", plain<Atan>},
    {"Sinh", kMath, "The hyperbolic sine.", plain<Sinh>},
    {"Cosh", kMath, "The hyperbolic cosine.", plain<Cosh>},
    {"Tanh", kMath, "The hyperbolic tangent.", plain<Tanh>},
    {"Asinh", kMath, "The inverse hyperbolic sine.", plain<Asinh>},
    {"Acosh", kMath, "The inverse hyperbolic cosine.", plain<Acosh>},
    {"Atanh", kMath, "The inverse hyperbolic tangent.", plain<Atanh>},

    {"Equal", "A:any B:=A -> C", "A == B.", plain<Eq>, true, upgrade_broadcast},
    {"Less", kArithmetic, "A < B.", plain<Lt>, false, upgrade_broadcast},
    {"LessOrEqual", kArithmetic, "A <= B.", plain<Le>},
    {"Greater", kArithmetic, "A > B.", [](const Point& x) { return gt(x[0], x[1]); }, false, upgrade_broadcast},
    {"GreaterOrEqual", kArithmetic, "A >= B.", [](const Point& x) { return ge(x[0], x[1]); }},
    {"IsNaN", "X:float|f8e4m3|f8e5m2|f8e4m3fnuz|f8e5m2fnuz -> Y", "Whether X is NaN.",
     [](const Point& x) { return is_nan(x[0]); }},
    {"IsInf", "X:float|f8e4m3|f8e5m2|f8e4m3fnuz|f8e5m2fnuz -> Y; detect_negative=1 detect_positive=1",
     "Whether X is infinite.", is_infinite},
    {"Where", "condition:bool X:any Y:=X -> output", "X where the condition holds, else Y.",
     [](const Point& x) { return select(x[0], x[1], x[2]); }},
    {"And", kLogic, "Logical and.", plain<And>, true, upgrade_broadcast},
    {"Or", kLogic, "Logical or.", plain<Or>, true, upgrade_broadcast},
    {"Xor", kLogic, "Logical exclusive or.", plain<Xor>, true, upgrade_broadcast},
    {"Not", "X:bool -> Y", "Logical not.", plain<Not>},
    {"BitwiseAnd", kBitwise, "Bitwise and.", plain<And>, true},
    {"BitwiseOr", kBitwise, "Bitwise or.", plain<Or>, true},
    {"BitwiseXor", kBitwise, "Bitwise exclusive or.", plain<Xor>, true},
    {"BitwiseNot", "X:int -> Y", "Bitwise not.", plain<Not>},
    {"BitShift", "X:int Y:=X -> Z; direction!:string", "X shifted LEFT or RIGHT by Y bits. A right shift keeps the sign.",
     [](const Point& x) { return apply(option(x.e, "direction", {"LEFT", "RIGHT"}) == 0 ? Shl : Shr, x[0], x[1]); }},

    {"Relu", "X:number -> Y", "max(X, 0).", [](const Point& x) { return relu(x[0]); }},
    {"LeakyRelu", "X:float -> Y; alpha=0.01", "X, times alpha where it is negative.",
     [](const Point& x) { return leaky_relu(x[0], x("alpha")); }},
    {"PRelu", "X:number slope:=X -> Y", "X, times the slope where it is negative.",
     [](const Point& x) { return leaky_relu(x[0], x[1]); }, false, upgrade_prelu},
    {"ThresholdedRelu", "X:float -> Y; alpha=1.0", "X where it is above alpha, else 0.",
     [](const Point& x) { return thresholded_relu(x[0], x("alpha")); }},
    {"Elu", "X:float -> Y; alpha=1.0", "X, or alpha * (exp(X) - 1) where it is negative.",
     [](const Point& x) { return elu(x[0], x("alpha")); }},
    {"Selu", "X:float -> Y; alpha=1.67326319 gamma=1.05070102", "gamma * Elu(X).",
     [](const Point& x) { return x("gamma") * elu(x[0], x("alpha")); }},
    {"Celu", "X:float -> Y; alpha=1.0", "X, or alpha * (exp(X / alpha) - 1) where it is negative.",
     [](const Point& x) { return select(lt(x[0], 0), x("alpha") * apply(Expm1, x[0] / x("alpha")), x[0]); }},
    {"Gelu", "X:float -> Y; approximate=none", "X times the normal distribution function, or its tanh form.", gelu},
    {"Sigmoid", kFloat, "1 / (1 + exp(-X)).", [](const Point& x) { return sigmoid(x[0]); }},
    {"HardSigmoid", "X:float -> Y; alpha=0.2 beta=0.5", "alpha * X + beta, clamped to [0, 1].",
     [](const Point& x) { return hard_sigmoid(x[0], x("alpha"), x("beta")); }},
    {"Swish", "X:float -> Y; alpha=1.0", "X * Sigmoid(alpha * X).", swish},
    {"SwiGLU", "A:float B:=A -> Y; alpha=1.0", "Swish(A) * B, for operands of one shape.", gated<swish>},
    {"GeGLU", "A:float B:=A -> Y; approximate=none", "Gelu(A) * B, for operands of one shape.", gated<gelu>},
    {"HardSwish", kFloat, "X times X / 6 + 0.5 clamped to [0, 1].",
     [](const Point& x) { return x[0] * hard_sigmoid(x[0], x(1.0 / 6), x(0.5)); }},
    {"Softplus", kFloat, "log(1 + exp(X)).", [](const Point& x) { return softplus(x[0]); }},
    {"Softsign", kMath, "x / (1 + abs(x)).", [](const Point& x) { return softsign(x[0]); }},
    {"Mish", kFloat, "X * Tanh(Softplus(X)).", [](const Point& x) { return x[0] * apply(Tanh, softplus(x[0])); }},
    {"Shrink", "input:number -> output; bias=0.0 lambd=0.5", "0 within lambd of 0, else moved toward 0 by the bias.",
     shrink},
};

constexpr Definition kOthers[] = {
    {"Clip", "input:number min?:=input max?:=input -> output", "Clamps to the bounds that are given.", clip},
    {"Cast", "input -> output; to!:dtype round_mode=up saturate=1",
     "Converts to a dtype. A float becomes an integer by truncating and saturating, NaN giving 0.",
     [](Expansion& e) { cast_to(e, e.get<DType>("to")); }},
    {"CastLike", "input target_type -> output; round_mode=up saturate=1", "Converts to another tensor's dtype.",
     [](Expansion& e) { cast_to(e, e.input(1)->dtype()); }},
    {"BitCast", "input -> output; to!:dtype", "The same bits as another dtype of that size.", bit_cast},
    {"Identity", "input -> output", "Its operand.", [](Expansion& e) { e.set_output(0, e.input(0)); }},
    {"heddle.AlongAxis", "A B:=A -> C; op!:string axis!:i64",
     "A binary op as in opset 6, where B lines up with A from an axis on.", along_axis},
};
// clang-format on

}  // namespace

void add_elementwise(Registry& registry) {
  for (const Pointwise& row : kPointwise) {
    Op op = make_op({.name = row.name, .signature = row.signature, .doc = row.doc, .upgrade = row.upgrade});
    op.define = [formula = row.formula](Expansion& e) { define_pointwise(e, formula); };
    op.traits.commutative = row.commutative;
    registry.add(std::move(op));
  }
  add_all(registry, kOthers);
}

}  // namespace heddle::builtin
