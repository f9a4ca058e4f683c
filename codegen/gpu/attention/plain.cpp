// Attention for any sizes and operands, with no tiles. A thread takes one result, and computes all of its query's
// scores twice: once for their maximum, and once for the weights.
//
//                 keys                  n
//     query 0 | t0 t1 t2, all |   | t0 t1 t2 |
//     query 1 | t3 t4 t5, all |   | t3 t4 t5 |
//                 scores             results
#include <cmath>

#include "codegen/gpu/parts/frame.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using enum AttentionKernel::Axis;
using enum AttentionKernel::Result;

void build_result(Frame& frame, const AttentionKernel& form, Point point) {
  Builder& builder = frame.builder;
  Lowering& lowering = frame.lowering;
  point.indices.resize(kDepth + 1);
  point.locals.resize(kProduct + 1);
  const auto start = [&](double value) { return builder.variable(constant(value, {DType::F32})); };
  const auto for_each_score = [&](const std::function<void(Term score)>& body) {
    builder.loop(lowering.value(point(form.begin)), lowering.value(point(form.end)), 1, [&](const Expr& key) {
      point.indices[kKey] = lowering.index(key, form.keys);
      const Expr product = start(0);
      lowering.loop(form.depth, [&](Term depth) {
        point.indices[kDepth] = depth;
        builder.assign(product, product + lowering.value(point(form.q * form.k)));
      });
      point.locals[kProduct] = lowering.local(product);
      body(point(form.score));
    });
  };

  const Expr top = start(-INFINITY), total = start(0), sum = start(0);
  for_each_score([&](Term score) { builder.assign(top, apply(ScalarOp::Max, {top, lowering.value(score)})); });
  const Term largest = lowering.local(top);
  for_each_score([&](Term score) {
    const Term weight =
        apply(ScalarOp::Exp, score - select(eq(largest, constant_like(largest, -INFINITY)), 0, largest));
    builder.assign(total, total + lowering.value(weight));
    builder.assign(sum,
                   sum + lowering.value((form.drops_nan ? select(is_nan(weight), 0, weight) : weight) * point(form.v)));
  });
  point.locals = {lowering.local(sum), lowering.local(total), largest};
  for (const Store& store : form.stores) lowering.store(store, point);
  for (const Store& store : form.row_stores) lowering.store(store, point, eq(point.indices[kN], 0));
}

void emit_plain(Frame& frame) {
  const auto& form = std::get<AttentionKernel>(frame.kernel.form);
  const Dims domain{form.batch, form.m, form.n};
  frame.launch_items(element_count(domain),
                     [&](Term result) { build_result(frame, form, {unflatten(result, domain)}); });
}

Answer judge_plain(const Job& job) { return {in_frame(job, emit_plain), {Tier::Plain}}; }

}  // namespace

ScheduleFamily plain_attention_family() { return {is_one_of<AttentionKernel>, {{"plain", judge_plain}}}; }

}  // namespace heddle::gpu
