#include <doctest/doctest.h>

#include "codegen/loop/lowering.h"
#include "runtime/support/error.h"

namespace heddle::loop {
namespace {

const Kernel kKernel{.inputs = {{DType::F32, 64}, {DType::I64, 8}}, .outputs = {{DType::F32, 64}}, .site_count = 1};

Term x(Term offset) { return read(0, DType::F32, {offset}); }

// The statements that `build` makes, for a thread below 16.
std::string lowered(const std::function<void(Lowering&, Term thread)>& build) {
  Builder builder;
  Lowering lowering(builder, kKernel, parse_target("sm_80"));
  build(lowering, lowering.index(call(Intrinsic::ThreadIndex), 16));
  const Function function = std::move(builder).finish();
  verify(function);
  const std::string text = to_string(function), start = "thread_index()";
  return text.substr(text.find(start) + start.size());
}

TEST_CASE("the loop IR prints, and is visited and mutated") {
  Builder builder({.name = "total", .config = "by hand"});
  const Array input = builder.parameter(DType::F32, 8, 16, true), output = builder.allocate(DType::F32, 1);
  const Expr sum = builder.variable(constant(0, {DType::F32, 4}));
  builder.loop(i32(0), i32(8), 4, [&](const Expr& i) { builder.assign(sum, sum + load(address(input, i, 4), 4)); });
  builder.write(address(output, i32(0)), reduce(ReduceOp::Sum, sum));
  const Function function = mutate(std::move(builder).finish(), [](Builder& inner, const Expr& expr) {
    return expr->kind == ExprKind::Load ? inner.let(expr, "loaded") : expr;
  });
  verify(function);
  CHECK(to_string(function) == R"(kernel total (by hand) grid 1x1x1 block 1 shared 4
  global0: f32[8] align 16 read-only
  shared1: f32[1] align 64 at 0
  var acc0: f32x4 = 0.0
  for i1 in 0 .. 8 step 4:
    let loaded2: f32x4 = load.f32x4(global0[i1] align 16)
    acc0 = acc0 + loaded2
  write(shared1[0] align 4, reduce.add(acc0))
)");
  int addresses = 0;
  visit(function.body, [&](const Expr& expr) { addresses += expr->kind == ExprKind::Address; });
  CHECK(addresses == 2);
}

TEST_CASE("the loop IR's verifier names the fault") {
  const auto check_fault = [](const std::string& fault, const std::function<void(Builder&)>& build) {
    Builder builder({.name = "f", .config = "c"});
    build(builder);
    CHECK_THROWS_WITH_AS(verify(std::move(builder).finish()), ("in the loop IR of f (c), " + fault).c_str(),
                         InternalError);
  };
  check_fault("a variable is used out of its scope", [](Builder& builder) {
    Expr escaped;
    builder.loop(i32(0), i32(2), 1, [&](const Expr& i) { escaped = i; });
    builder.let(escaped + 1);
  });
  check_fault("something that is not a mutable variable is assigned",
              [](Builder& builder) { builder.assign(builder.define(i32(0)), i32(1)); });
  check_fault("a write has no writable address", [](Builder& builder) {
    builder.write(address(builder.parameter(DType::I32, 1, 4, true), i32(0)), i32(1));
  });
  check_fault("an expression has the wrong type",
              [](Builder& builder) { builder.assign(builder.variable(i32(0)), i64(1)); });
  check_fault("the grid is out of range", [](Builder& builder) { builder.grid()[1] = 65536; });
}

TEST_CASE("a read lowers to a scalar, a run with its proven alignment, or a gather") {
  CHECK(lowered([](Lowering& lowering, Term thread) {
          const Term lane = lowering.lane(4);
          lowering.value(x(thread));
          lowering.value(x(thread * 4 + lane));
          lowering.value(x(thread * 2 + lane + 8));
          lowering.value(x(lane * 16 + thread));
        }) == R"(
  let t1: f32 = load.f32(global0[i0] align 4)
  let t2: i32 = i0 * 4
  let t3: f32x4 = load.f32x4(global0[t2] align 16)
  let t4: i32 = i0 * 2
  let t5: f32x4 = load.f32x4(global0[t4 + 8] align 8)
  let t6: f32x4 = load.f32x4(global0[ramp4(i0, 16)] align 4)
)");
}

TEST_CASE("a term is computed once while its block is open, as a scalar if it can be") {
  CHECK(lowered([](Lowering& lowering, Term thread) {
          const Term scale = apply(ScalarOp::Exp, x(thread));
          lowering.when(lt(thread, 3), [&] { lowering.value(x(thread)); });
          lowering.value(scale);
          lowering.when(lt(thread, 3), [&] { lowering.value(scale * x(lowering.lane(2))); });
        }) == R"(
  let t1: bool = i0 < 3
  if t1:
    let t2: f32 = load.f32(global0[i0] align 4)
  let t3: f32 = load.f32(global0[i0] align 4)
  let t4: f32 = exp(t3)
  if t1:
    let t5: f32x2 = load.f32x2(global0[0] align 256)
    let t6: f32x2 = x2(t4) * t5
)");
}

TEST_CASE("a guard masks only checks, and reads that might leave their buffer") {
  CHECK(lowered([](Lowering& lowering, Term thread) {
          const Term guard = lt(thread, 8);
          lowering.value(x(thread), guard);
          lowering.value(x(checked(read(1, DType::I64, {thread}), 64)), guard);
        }) == R"(
  let t1: f32 = load.f32(global0[i0] align 4)
  let t2: bool = i0 < 8
  let t3: i64 = load.i64(global1[i0] align 8, t2)
  let outside4: bool = 64 <= u64(t3)
  fail(global3[0] align 4) if outside4 & t2
  let t5: i32 = i32(select(outside4, 0, t3))
  let t6: f32 = load.f32(global0[t5] align 4)
)");
}

TEST_CASE("index arithmetic is 32-bit only where its range fits") {
  CHECK(lowered([](Lowering& lowering, Term thread) {
          lowering.offset(thread * (1 << 27));
          lowering.offset(thread * (1 << 27) + (1 << 27));
        }) == R"(
  let t1: i32 = i0 * 134217728
  let t2: i64 = i64(t1) + 134217728
)");
}

}  // namespace
}  // namespace heddle::loop
