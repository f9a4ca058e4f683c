#include "codegen/gpu/hopper/feed.h"

#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/tensor_cores.h"
#include "runtime/cuda/architectures.h"

namespace heddle::gpu {

std::string hopper_objection(const Job& job) {
  // This many pointers leave room for the tensor maps in 4 KB of parameters.
  constexpr size_t kMostBuffers = 448;
  if (!job.target.gpu->has(Architecture::kWgmma)) return job.target.name + " has no wgmma";
  if (!job.target.gpu->has(Architecture::kTma)) return job.target.name + " has no copy engine";
  const size_t buffers = job.kernel.inputs.size() + job.kernel.outputs.size();
  return buffers > kMostBuffers ? "its tensors leave no room among the parameters for tensor maps" : "";
}

bool is_decoding(Dim queries, int64_t most_queries, Dim keys) {
  return queries.usual() <= most_queries && grows_apart_from(keys, queries);
}

std::optional<Supply> as_boxes(const Kernel& kernel, const Operand& operand, int64_t outer, int64_t depth,
                               int64_t shares) {
  if (!operand.copy || operand.copy->condition.as_int() != 1) return std::nullopt;
  if (!operand.is_k_major && !tensor_core_shape(operand.dtype).transposes) return std::nullopt;
  TileSide rows{operand.outer, outer}, columns{operand.k, depth};
  if (!operand.is_k_major) std::swap(rows, columns);
  if (shares > 1 && rows.axis.as_int()) return std::nullopt;
  rows.length /= shares;
  std::optional<BoxView> view = find_view(kernel.inputs[operand.copy->input], operand.copy->offset, rows, columns);
  if (!view) return std::nullopt;
  view->map.rounds_to_tf32 = tensor_core_shape(operand.dtype).truncates;
  return Supply{operand, view};
}

std::optional<Supply> as_runs(const Operand& operand) {
  if (!operand.copy || !operand.is_k_major || tensor_core_shape(operand.dtype).truncates) return std::nullopt;
  return Supply{operand, std::nullopt};
}

Feed::Feed(Frame& frame, const Supply& supply, int64_t outer, int64_t depth, int64_t stages)
    : operand(supply.operand),
      tile(frame.builder, operand.dtype, operand.is_k_major ? outer : depth, operand.is_k_major ? depth : outer,
           stages) {
  if (supply.view) copier.emplace(frame, frame.lowering.input(operand.copy->input), *supply.view, tile);
}

// One panel is swizzled just as a tile for ldmatrix is.
void Feed::gather(Frame& frame, const TileLoader::Place& place, Term first_k, Term stage) const {
  const SharedTile chunks{tile.array, tile.rows, tile.columns, Swizzle::Columns};
  TileLoader(frame, operand, chunks, place).fetch(first_k, stage);
}

}  // namespace heddle::gpu
