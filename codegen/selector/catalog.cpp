// A family is a function in its schedule's file, and only this file calls it, so it needs no header. To add one,
// declare it here and give it a place in its target's list.
#include "codegen/selector/selector.h"

namespace heddle {

namespace cpu {
ScheduleFamily map_family(), unrolled_family(), row_family(), window_family(), tile_family(), sweep_family(),
    attention_family(), streaming_family(), coded_family(), recurrence_family(), grouping_family(), chain_family();
}  // namespace cpu

namespace gpu {
ScheduleFamily sweep_family(), map_family(), transpose_family(), row_family(), window_family(), mma_family(),
    fma_family(), wgmma_family(), mma_codes_family(), fma_codes_family(), plain_attention_family(),
    mma_attention_family(), fma_attention_family(), wgmma_attention_family(), lanes_family(), block_steps_family(),
    grouping_family(), mma_chain_family(), fma_chain_family();
}  // namespace gpu

std::span<const ScheduleFamily> families_for(const Target& target) {
  static const ScheduleFamily kCpu[] = {
      cpu::map_family(),   cpu::unrolled_family(),   cpu::row_family(),       cpu::window_family(),
      cpu::tile_family(),  cpu::sweep_family(),      cpu::attention_family(), cpu::streaming_family(),
      cpu::coded_family(), cpu::recurrence_family(), cpu::grouping_family(),  cpu::chain_family(),
  };
  static const ScheduleFamily kGpu[] = {
      gpu::sweep_family(),
      gpu::map_family(),
      gpu::transpose_family(),
      gpu::row_family(),
      gpu::window_family(),
      gpu::mma_family(),
      gpu::fma_family(),
      gpu::wgmma_family(),
      gpu::mma_codes_family(),
      gpu::fma_codes_family(),
      gpu::plain_attention_family(),
      gpu::mma_attention_family(),
      gpu::fma_attention_family(),
      gpu::wgmma_attention_family(),
      gpu::lanes_family(),
      gpu::block_steps_family(),
      gpu::grouping_family(),
      gpu::mma_chain_family(),
      gpu::fma_chain_family(),
  };
  return target.is_gpu() ? std::span<const ScheduleFamily>(kGpu) : kCpu;
}

}  // namespace heddle
