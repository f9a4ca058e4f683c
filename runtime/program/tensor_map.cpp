#include "runtime/program/tensor_map.h"

#include <algorithm>

#include <fmt/core.h>

namespace heddle {
namespace {

// Coordinates are 32-bit and signed.
constexpr int64_t kMaxExtent = int64_t{1} << 31;
constexpr int64_t kMaxStrideBytes = int64_t{1} << 40;
constexpr int64_t kMaxStep = 8;

Flaw unless_from_1_to(int64_t most, int64_t value, std::string_view what) {
  if (value >= 1 && value <= most) return std::nullopt;
  return fmt::format("expected a tensor map's {} to be from 1 to {}, found {}", what, most, value);
}

Flaw unless_granular(int64_t bytes, std::string_view what) {
  if (bytes % kMapGranule == 0) return std::nullopt;
  return fmt::format("expected a tensor map's {} to be a multiple of {} bytes, found {}", what, kMapGranule, bytes);
}

Flaw find_flaw(const TensorMap::Axis& axis, int64_t element_bytes, bool is_innermost) {
  if (Flaw flaw = unless_from_1_to(kMaxExtent, axis.extent, "extents")) return flaw;
  if (Flaw flaw = unless_from_1_to(kMaxBoxExtent, axis.box, "box sizes")) return flaw;
  if (is_innermost) {
    if (axis.stride != 1 || axis.step != 1) return "a tensor map's innermost axis is not contiguous";
    return unless_granular(axis.box * element_bytes, "innermost box size");
  }
  if (Flaw flaw = unless_from_1_to(kMaxStep, axis.step, "steps")) return flaw;
  if (Flaw flaw = unless_from_1_to(kMaxStrideBytes / element_bytes - 1, axis.stride, "strides")) return flaw;
  return unless_granular(axis.stride * element_bytes, "row length");
}

bool lies_within(const TensorMap& map, int64_t elements) {
  if (map.offset < 0 || map.offset >= elements) return false;
  int64_t room = elements - 1 - map.offset;
  for (const TensorMap::Axis& axis : map.axes) {
    if (axis.extent - 1 > room / axis.stride) return false;
    room -= (axis.extent - 1) * axis.stride;
  }
  return true;
}

}  // namespace

Flaw find_flaw(const TensorMap& map, int64_t buffer_bytes) {
  const int64_t element_bytes = size_of(map.dtype), swizzle = map.swizzle_bytes;
  if (shares_bytes(map.dtype))
    return fmt::format("expected a tensor map's elements to be whole bytes, found {}", name_of(map.dtype));
  if (Flaw flaw = unless_from_1_to(kMaxMapRank, std::ssize(map.axes), "rank")) return flaw;
  for (const TensorMap::Axis& axis : map.axes) {
    if (Flaw flaw = find_flaw(axis, element_bytes, &axis == &map.axes.front())) return flaw;
  }
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128) {
    return fmt::format("expected a tensor map's swizzle to be 0, 32, 64 or 128 bytes, found {}", swizzle);
  }
  if (const int64_t row = map.axes.front().box * element_bytes; swizzle != 0 && row > swizzle) {
    return fmt::format("expected a tensor map's innermost box size to fit its swizzle of {} bytes, found {} bytes",
                       swizzle, row);
  }
  if (map.rounds_to_tf32 && map.dtype != DType::F32) return "a tensor map rounds something other than f32";
  if (!lies_within(map, buffer_bytes / element_bytes)) return "a tensor map reaches outside its buffer";
  return unless_granular(map.offset * element_bytes, "offset");
}

std::string to_string(const TensorMap& map) {
  const auto list = [&](int64_t TensorMap::Axis::* field) {
    Shape values;
    for (auto axis = map.axes.rbegin(); axis != map.axes.rend(); ++axis) values.push_back((*axis).*field);
    return to_string(values);
  };
  using Axis = TensorMap::Axis;
  const bool has_steps = std::ranges::any_of(map.axes, [](const Axis& axis) { return axis.step != 1; });
  return fmt::format("{}{} at {} strides {} box {}{} swizzle {}", map.rounds_to_tf32 ? "tf32" : name_of(map.dtype),
                     list(&Axis::extent), map.offset, list(&Axis::stride), list(&Axis::box),
                     has_steps ? " steps " + list(&Axis::step) : "", map.swizzle_bytes);
}

}  // namespace heddle
