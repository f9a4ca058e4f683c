#include "codegen/gpu/frame.h"

#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {

using namespace loop;

void Frame::launch(int64_t blocks, int64_t threads, const std::function<void(Term, Term)>& body) {
  // Blocks that the first axis can't hold spill into the second.
  const int64_t height = ceil_div(blocks, kMaxGridSize[0]), width = ceil_div(blocks, height);
  builder.size().grid = {width, height, 1};
  builder.size().block = {threads, 1, 1};
  const Term x = lowering.index(call(Intrinsic::BlockIndex, {i32(0)}), width);
  const Term y = lowering.index(call(Intrinsic::BlockIndex, {i32(1)}), height);
  const Term thread = lowering.index(call(Intrinsic::ThreadIndex), threads);
  const Term block = y * width + x;
  lowering.when(lt(block, blocks), [&] { body(lowering.index(lowering.offset(block), blocks), thread); });
}

Term Frame::opaque(Term term) { return lowering.index(lowering.offset(term), term.range().high + 1); }

}  // namespace heddle::gpu
