// The emulator's own contents for a CUtensorMap, which are opaque to everyone else.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include <cuda.h>

#include "runtime/cuda/architectures.h"
#include "runtime/support/error.h"

namespace heddle::emulator {

struct TensorElement {
  int bytes;
  bool is_float;
  bool is_tf32 = false;  // Loads round it.
};

// Axes are innermost first. Enumerations have cuda.h's values.
struct EncodedMap {
  static constexpr int kMaxRank = 5;

  uint64_t address;
  std::array<uint64_t, kMaxRank> extents;
  std::array<uint64_t, kMaxRank - 1> strides;  // In bytes, of all but the innermost axis.
  std::array<uint32_t, kMaxRank> box;
  std::array<uint16_t, kMaxRank> steps;
  uint16_t rank, type, interleave, swizzle, fill;

  // Why cuda.h forbids it, if it does. The other members need a map that it allows.
  Flaw find_flaw() const;
  const TensorElement& element() const;
  // 0 if there is no swizzle.
  uint32_t swizzle_bytes() const { return swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16U << swizzle; }
};
static_assert(sizeof(EncodedMap) <= sizeof(CUtensorMap));

inline constexpr int kTensorMapAlignment = 64;

// The arguments of cuTensorMapEncodeTiled.
struct TensorMapRequest {
  CUtensorMapDataType type;
  cuuint32_t rank;
  void* address;
  const cuuint64_t *extents, *strides;
  const cuuint32_t *box, *steps;
  CUtensorMapInterleave interleave;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion promotion;
  CUtensorMapFloatOOBfill fill;
};

void encode_tensor_map(CUtensorMap* to, const Architecture& architecture, const TensorMapRequest& request);

// Where a shared address lies under a swizzle of 32, 64 or 128 bytes, or of none: the 16-byte chunks within that span
// are permuted by the number of the 128-byte line.
constexpr uint32_t swizzled(uint32_t address, uint32_t swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address >> 3 & (swizzle_bytes - 16));
}

}  // namespace heddle::emulator
