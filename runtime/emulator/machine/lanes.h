// Sets of a warp's lanes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "runtime/cuda/architectures.h"

// Compiles a function for AVX2 and FMA as well, and picks one when the program starts. Not for templates.
#define HEDDLE_VECTORISED [[gnu::target_clones("arch=x86-64-v3", "default")]]

namespace heddle::emulator {

using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

template <class T>
using PerLane = std::array<T, kWarpSize>;

// Unlike a shift by the lane, a table vectorises on every x86.
inline constexpr PerLane<Mask> kLaneBit = [] {
  PerLane<Mask> bits{};
  for (int lane = 0; lane < kWarpSize; ++lane) bits[lane] = Mask{1} << lane;
  return bits;
}();

constexpr Mask first_lanes(int count) { return count >= kWarpSize ? kAllLanes : kLaneBit[count] - 1; }
constexpr int first_lane(Mask lanes) { return std::countr_zero(lanes); }

// For a range-based loop over the lanes of a mask, lowest first.
struct LanesOf {
  Mask lanes;

  LanesOf begin() const { return *this; }
  static LanesOf end() { return {0}; }
  int operator*() const { return first_lane(lanes); }
  void operator++() { lanes &= lanes - 1; }
  bool operator==(const LanesOf&) const = default;
};

}  // namespace heddle::emulator
