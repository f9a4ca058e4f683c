#include "runtime/cuda/tensor_map.h"

#include <array>
#include <bit>
#include <cstring>

#include "runtime/program/tensor_map.h"

namespace heddle {
namespace {

static_assert(sizeof(CUtensorMap) == TensorMap::kBytes);

// Copies go by an element's size alone, but a user's kernel may also reduce through its map.
constexpr std::pair<DType, CUtensorMapDataType> kTypes[] = {
    {DType::I16, CU_TENSOR_MAP_DATA_TYPE_UINT16},  {DType::U16, CU_TENSOR_MAP_DATA_TYPE_UINT16},
    {DType::I32, CU_TENSOR_MAP_DATA_TYPE_INT32},   {DType::U32, CU_TENSOR_MAP_DATA_TYPE_UINT32},
    {DType::I64, CU_TENSOR_MAP_DATA_TYPE_INT64},   {DType::U64, CU_TENSOR_MAP_DATA_TYPE_UINT64},
    {DType::F16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16}, {DType::BF16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16},
    {DType::F32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32}, {DType::F64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64}};

// By a swizzle's bytes over 32, as a power of two.
constexpr std::array kSwizzles = {CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B,
                                  CU_TENSOR_MAP_SWIZZLE_128B};

CUtensorMapDataType type_of(const TensorMap& map) {
  if (map.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  for (const auto& [dtype, type] : kTypes) {
    if (dtype == map.dtype) return type;
  }
  return CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

}  // namespace

void encode_tensor_map(const Driver& driver, const TensorMap& map, CUdeviceptr buffer, std::byte* to) {
  const int64_t element_bytes = size_of(map.dtype);
  std::array<cuuint64_t, kMaxMapRank> extents{}, strides{};
  std::array<cuuint32_t, kMaxMapRank> box{}, steps{};
  for (size_t i = 0; i < map.axes.size(); ++i) {
    extents.at(i) = map.axes[i].extent;
    strides.at(i) = map.axes[i].stride * element_bytes;
    box.at(i) = map.axes[i].box;
    steps.at(i) = map.axes[i].step;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes this device address as a pointer.
  void* start = reinterpret_cast<void*>(buffer + map.offset * element_bytes);
  const CUtensorMapSwizzle swizzle = kSwizzles.at(std::bit_width(static_cast<uint64_t>(map.swizzle_bytes / 32)));
  alignas(CUtensorMap) alignas(TensorMap::kAlignment) CUtensorMap encoded{};
  check(driver,
        driver.tensor_map_encode_tiled(&encoded, type_of(map), map.axes.size(), start, extents.data(), &strides[1],
                                       box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "encoding a tensor map");
  std::memcpy(to, &encoded, sizeof encoded);
}

}  // namespace heddle
