#include "runtime/cuda/gatherer.h"

#include <algorithm>
#include <array>

#include "runtime/cuda/launch_config.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

// Each thread takes elements a whole grid apart. It finds one's place from the table, which has the length and the
// stride in bytes of each axis, innermost first. It copies byte by byte, so the source may have any alignment.
constexpr const char* kGatherPtx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry gather(.param .u64 to, .param .u64 from, .param .u64 count, .param .u32 width, .param .u32 rank,
                       .param .align 8 .b8 table[512]) {
  .reg .pred %is_done;
  .reg .b16 %byte;
  .reg .b32 %block, %blocks, %thread, %threads, %width, %rank, %left;
  .reg .b64 %to, %from, %count, %element, %pace, %rest, %row, %length, %stride, %digit, %source, %target, %wide;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %count, [count];
  ld.param.u32 %width, [width];
  ld.param.u32 %rank, [rank];
  cvta.to.global.u64 %to, %to;
  cvta.to.global.u64 %from, %from;
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  cvt.u64.u32 %element, %thread;
  mul.wide.u32 %pace, %blocks, %threads;
  cvt.u64.u32 %wide, %width;
next_element:
  setp.ge.u64 %is_done, %element, %count;
  @%is_done ret;
  mov.u64 %rest, %element;
  mov.u64 %source, %from;
  mov.u64 %row, table;
  mov.u32 %left, %rank;
next_axis:
  ld.param.u64 %length, [%row];
  ld.param.u64 %stride, [%row+8];
  rem.u64 %digit, %rest, %length;
  div.u64 %rest, %rest, %length;
  mad.lo.s64 %source, %digit, %stride, %source;
  add.u64 %row, %row, 16;
  sub.u32 %left, %left, 1;
  setp.eq.u32 %is_done, %left, 0;
  @!%is_done bra next_axis;
  mad.lo.u64 %target, %element, %wide, %to;
  mov.u32 %left, %width;
next_byte:
  ld.global.u8 %byte, [%source];
  st.global.u8 [%target], %byte;
  add.u64 %source, %source, 1;
  add.u64 %target, %target, 1;
  sub.u32 %left, %left, 1;
  setp.eq.u32 %is_done, %left, 0;
  @!%is_done bra next_byte;
  add.u64 %element, %element, %pace;
  bra next_element;
}
)";

}  // namespace

KernelImage Gatherer::image() { return {"gather", kGatherPtx}; }

Gatherer::Gatherer(const Context& context)
    : context_(context), kernel_(load_modules(context, std::array{image()}, 1, {})[0]) {}

void Gatherer::gather(CUdeviceptr to, CUdeviceptr first, const Strided& from, CUstream stream) const {
  constexpr int64_t kThreads = 256, kMostBlocks = 1 << 16;
  static_assert(kMaxRank == 32);
  std::array<std::array<int64_t, 2>, kMaxRank> table{};
  int64_t count = from.type.size();
  int32_t width = size_of(from.type.dtype), rank = from.type.rank();
  for (int32_t axis = 0; axis < rank; ++axis) {
    // An axis of one element may have any stride at all.
    const int64_t length = from.type.shape[axis];
    table[rank - 1 - axis] = {length, length > 1 ? from.strides[axis] * width : 0};
  }
  std::array<void*, 7> parameters = {&to, &first, &count, &width, &rank, &table, nullptr};
  const LaunchConfig config({}, {{std::min(ceil_div(count, kThreads), kMostBlocks), 1, 1}, {kThreads, 1, 1}}, false,
                            stream);
  context_.require("gathering a strided tensor", &Driver::launch_kernel, config.get(), kernel_.function,
                   parameters.data(), nullptr);
}

}  // namespace heddle
