#include "codegen/gpu/parts/frame.h"

#include <utility>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/divisions.h"
#include "codegen/gpu/parts/math.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"

namespace heddle::gpu {

using namespace loop;

namespace {

constexpr int64_t kEarlyRegisters = 64;

}  // namespace

Frame::Frame(const Kernel& kernel, const Target& target)
    : kernel(kernel), target(target), lowering(builder, kernel, target) {
  if (!may_shorten_math(kernel)) return;
  lowering.own_arithmetic = [this, is_coarse = may_use_coarse_tanh(kernel)](Term term, const Exprs& operands) {
    if (is_coarse && term.is(ScalarOp::Tanh) && term.dtype() == DType::F32) return call(Intrinsic::Tanh, operands);
    return short_math(builder, term, operands);
  };
}

void Frame::launch(Dim blocks, int64_t threads, const std::function<void(Term, Term)>& body) {
  launch_early(blocks, threads, [&](Term block, Term thread) {
    await_previous();
    body(block, thread);
  });
}

// The next kernel is let in only after the wait, so that no more than two share the GPU.
void Frame::await_previous() {
  if (!target.gpu->has(Architecture::kEarlyStart)) return;
  builder.launch().starts_early = true;
  builder.run(Intrinsic::AwaitPrevious);
  builder.run(Intrinsic::StartNext);
}

// A block that the live sizes don't need leaves without waiting for the kernel before. That counts as letting the next
// kernel start, and the first block, which always has work, keeps this kernel from ending before that earlier one.
void Frame::launch_early(Dim blocks, int64_t threads, const std::function<void(Term, Term)>& body) {
  // Blocks that the first axis can't hold spill into the second. Only the first is ever ranged.
  const int64_t height = ceil_div(blocks.high(), kMaxGridSize[0]);
  const Dim width = ceil_div(blocks, height);
  builder.grid() = {width, height, 1};
  builder.launch().size.block = {threads, 1, 1};
  const Term x = lowering.index(call(Intrinsic::BlockIndex, {i32(0)}), width.high());
  const Term y = lowering.index(call(Intrinsic::BlockIndex, {i32(1)}), height);
  const Term thread = lowering.index(call(Intrinsic::ThreadIndex), threads);
  // A block's number must not depend on how many were started.
  when_below(width.is_fixed() ? y * width + x : x * height + y, blocks, [&](Term block) { body(block, thread); });
  // The blocks of a cluster wait for each other, so they must stay or leave together.
  const int64_t cluster = builder.launch().cluster[0];
  HEDDLE_ASSERT(cluster == 1 || (height == 1 && is_multiple(blocks, cluster)));
}

void Frame::launch_items(Dim count, const std::function<void(Term)>& body) {
  launch(maximum(ceil_div(count, kItemThreads), 1), kItemThreads,
         [&](Term block, Term thread) { when_below(block * kItemThreads + thread, count, body); });
}

void Frame::when_below(Term term, Dim extent, const std::function<void(Term)>& body) {
  lowering.when(lt(term, extent), [&] { body(lowering.index(lowering.offset(term), extent)); });
}

// A bound in terms of sizes can prove that a later access needs no mask, which a number can't.
Term Frame::opaque(Term term) {
  const int64_t most = term.range().high;
  const Dim bound = term.is_ranged() && is_bounded(term) ? upper_bound(term) : most;
  return lowering.index(lowering.offset(term), (bound.high() <= most ? bound : most) + 1);
}

void Frame::store(const std::vector<Store>& stores, std::span<const Visit> visits) {
  Terms values;
  for (const Store& each : stores) values.push_back(each.value);
  int64_t registers = 0;
  for (const Term read : unconditional_reads(values)) {
    for (const auto& [point, guard] : visits) {
      if (registers >= kEarlyRegisters) break;
      registers += lowering.value(point(read), guard).lanes() * ceil_div(size_of(read.dtype()), 4);
    }
  }
  for (const auto& [point, guard] : visits) {
    for (const Store& each : stores) lowering.store(each, point, guard);
  }
}

Build in_frame(const Job& job, std::function<void(Frame&)> emit) {
  return [job, emit = std::move(emit)] {
    Frame frame(job.kernel, job.target);
    emit(frame);
    Function function = std::move(frame.builder).finish();
    if (!sizes_of(job.kernel).empty()) hoist_divisions(function);
    return function;
  };
}

}  // namespace heddle::gpu
