#include "runtime/cuda/launch_config.h"

namespace heddle {

LaunchConfig::LaunchConfig(const Launch& launch, const LaunchSize& size, bool starts_early, CUstream stream) {
  const auto& [grid, block, shared_bytes] = size;
  config_.gridDimX = grid[0];
  config_.gridDimY = grid[1];
  config_.gridDimZ = grid[2];
  config_.blockDimX = block[0];
  config_.blockDimY = block[1];
  config_.blockDimZ = block[2];
  config_.sharedMemBytes = shared_bytes;
  config_.hStream = stream;
  if (starts_early)
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  // A user's kernel may have a cluster that only its PTX knows of, so a size of 1 is left unsaid.
  if (const auto [x, y, z] = launch.cluster; x > 1 || y > 1 || z > 1) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(x), static_cast<unsigned>(y),
                                                             static_cast<unsigned>(z)};
  }
  if (launch.is_cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
}

CUlaunchAttributeValue& LaunchConfig::add(CUlaunchAttributeID attribute) {
  config_.attrs = attributes_.data();
  CUlaunchAttribute& added = attributes_[config_.numAttrs++];
  added.id = attribute;
  return added.value;
}

}  // namespace heddle
