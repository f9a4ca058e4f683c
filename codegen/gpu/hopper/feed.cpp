#include "codegen/gpu/hopper/feed.h"

namespace heddle::gpu {

std::optional<BoxOperand> as_boxes(const Kernel& kernel, const Operand& operand, int64_t outer, int64_t depth) {
  if (kernel.inputs.size() + kernel.outputs.size() > kMostMappedBuffers) return std::nullopt;
  if (!operand.copy || operand.copy->condition.as_int() != 1) return std::nullopt;
  if (!operand.is_k_major && !is_half(operand.dtype)) return std::nullopt;
  const TileSide along{operand.outer, outer}, k{operand.k, depth};
  std::optional<BoxView> view = find_view(kernel.inputs[operand.copy->input], operand.copy->offset,
                                          operand.is_k_major ? along : k, operand.is_k_major ? k : along);
  if (!view) return std::nullopt;
  view->map.rounds_to_tf32 = !is_half(operand.dtype);  // Tensor cores would truncate.
  return BoxOperand{operand, *view};
}

Feed::Feed(Frame& frame, const BoxOperand& boxes, int64_t outer, int64_t depth, int64_t stages)
    : is_k_major(boxes.operand.is_k_major),
      tile(frame.builder, boxes.operand.dtype, is_k_major ? outer : depth, is_k_major ? depth : outer, stages),
      copier(frame, frame.lowering.input(boxes.operand.copy->input), boxes.view, tile) {}

}  // namespace heddle::gpu
