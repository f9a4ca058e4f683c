// Every operation and cast, in vectors, on the values where they are most likely to go wrong.
#include <cmath>

#include <doctest/doctest.h>

#include "runtime/support/error.h"
#include "tests/codegen/harness.h"

namespace heddle::testing {
namespace {

using enum ScalarOp;

std::vector<Scalar> awkward_values(DType dtype) {
  std::vector<Scalar> values = {Scalar::lowest(dtype), Scalar::highest(dtype)};
  const int bits = 8 * size_of(dtype);
  if (!is_float(dtype)) {
    for (const int value : {0, 1, -1, 2, 7, -7, bits - 1, bits, 100}) values.push_back(Scalar::from_int(value, dtype));
    // Just past halfway between two bf16s, by less than an f32 or an f64 can hold.
    for (const int top : {30, 62}) values.push_back(Scalar::from_int((int64_t{257} << (top - 8)) + 1, dtype));
    return values;
  }
  for (const double value : {0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.3, 255.9, -129.0, 65520.0, 0x1p31, -0x1p63, 0x1p64,
                             6e-8, 1e-40, 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-11 + 0x1p-40, double{NAN}}) {
    values.push_back(Scalar::from_float(value, dtype));
  }
  return values;
}

bool takes(ScalarOp op, DType dtype) {
  const bool logical = op >= And && op <= Not;
  if (op == Select) return false;
  if (dtype == DType::Bool) return logical || is_comparison(op) || op == Min || op == Max;
  if (is_float(dtype)) return !logical && op != Shl && op != Shr && op != FloorDiv && op != FloorMod;
  return !is_float_only(op);
}

// An output of a kernel, and what it should be for each pair of values.
struct Case {
  std::string name;
  DType dtype;
  Term term;
  std::function<Scalar(Scalar, Scalar)> expected;
  bool is_exact = true;
};

bool matches(Scalar found, Scalar expected, bool is_exact) {
  if (found == expected || !is_float(found.dtype())) return found == expected;
  const double a = found.as_float(), b = expected.as_float();
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  const double tolerance = found.dtype() == DType::F32 ? 4e-7 : 1e-15;
  return !is_exact && std::isfinite(b) && std::abs(a - b) <= tolerance * std::abs(b) + 3e-45;
}

// Inputs 0 and 1 run over every pair of awkward values.
void check_cases(DType dtype, const std::function<std::vector<Case>(Term a, Term b)>& make_cases) {
  const std::vector<Scalar> values = awkward_values(dtype);
  const int64_t count = std::ssize(values), size = count * count;
  Tensor a({dtype, {size}}), b({dtype, {size}});
  for (int64_t i = 0; i < size; ++i) {
    a.set(i, values[i % count]);
    b.set(i, values[i / count]);
  }
  const Term i = index(0, size);
  const std::vector<Case> cases = make_cases(read(0, dtype, {i}), read(1, dtype, {i}));
  Kernel kernel{.inputs = {{dtype, size}, {dtype, size}}};
  PointwiseKernel form{.domain = {size}};
  for (const Case& item : cases) {
    form.stores.push_back({static_cast<int>(kernel.outputs.size()), i, item.term});
    kernel.outputs.push_back({item.dtype, size});
  }
  kernel.form = form;

  for (const auto& [device, target] :
       {std::pair{"cpu", "cpu:sse2"}, {"cpu", "cpu"}, {"emu:sm_80", "sm_80"}, {"emu", "sm_90a"}}) {
    const std::vector<Tensor> outputs = run(kernel, {a, b}, {.device = device, .target = parse_target(target)}).outputs;
    for (size_t c = 0; c < cases.size(); ++c) {
      std::string faults;
      for (int64_t j = 0; j < size; ++j) {
        const Scalar found = outputs[c].at(j), expected = cases[c].expected(a.at(j), b.at(j));
        if (matches(found, expected, cases[c].is_exact)) continue;
        faults = fmt::format("{}({}, {}) of {} on {}: expected {}, found {}", cases[c].name, to_string(a.at(j)),
                             to_string(b.at(j)), name_of(dtype), target, to_string(expected), to_string(found));
      }
      CHECK_MESSAGE(faults.empty(), faults);
    }
  }
}

TEST_CASE("each scalar op gives its defined result on every target") {
  for (const DType dtype : kDTypes) {
    if (is_storage_only(dtype)) continue;
    check_cases(dtype, [&](Term a, Term b) {
      std::vector<Case> cases;
      for (auto op = Add; op <= Atanh; op = static_cast<ScalarOp>(static_cast<int>(op) + 1)) {
        if (!takes(op, dtype)) continue;
        const int arity = info(op).arity;
        const Term term = arity == 1 ? apply(op, a) : apply(op, a, b);
        const auto expected = [=](Scalar x, Scalar y) { return evaluate(op, std::vector{x, arity == 1 ? x : y}); };
        cases.push_back({std::string(info(op).name), term.dtype(), term, expected, op < Rsqrt});
      }
      const auto choose = [](Scalar x, Scalar y) { return x.as_bool() ? y : x; };
      cases.push_back({"select", dtype, select(cast(a, DType::Bool), b, a), choose});
      return cases;
    });
  }
}

// No kernel has a dtype of less than a byte. The 8-bit floats go through f32, so a few of their pairs stand for all.
bool is_worth_casting(DType from, DType to) {
  if (shares_bytes(to)) return false;
  if (is_small(from)) return to == DType::F32 || to == DType::F8E5M2;
  return !is_small(to) || from == DType::F32 || from == DType::F64 ||
         to == (is_float(from) ? DType::F8E4M3 : DType::F8E8M0);
}

TEST_CASE("each cast gives its defined result on every target") {
  for (const DType from : kDTypes) {
    if (shares_bytes(from)) continue;
    check_cases(from, [&](Term a, Term) {
      std::vector<Case> cases;
      for (const DType to : kDTypes) {
        if (!is_worth_casting(from, to)) continue;
        cases.push_back({std::string(name_of(to)), to, cast(a, to), [=](Scalar x, Scalar) { return x.to(to); }});
      }
      return cases;
    });
  }
}

}  // namespace
}  // namespace heddle::testing
