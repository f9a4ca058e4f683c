// Makes a handler from a function of one lane's operands.
#pragma once

#include <cmath>
#include <type_traits>
#include <utility>

#include "runtime/emulator/machine/warp.h"

// A loop that a build can't vectorise, as under a sanitizer, is still right.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

namespace heddle::emulator {

template <class T>
inline constexpr bool kIsWide = sizeof(T) == 8;

// How a lane holds a value of this type.
template <class T>
using Stored = std::conditional_t<kIsWide<T>, uint64_t, uint32_t>;

template <class T>
[[gnu::always_inline]] inline T from_stored(Stored<T> bits) {
  if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else {
    return std::bit_cast<T>(bits);
  }
}

template <class T>
[[gnu::always_inline]] inline Stored<T> to_stored(T value) {
  if constexpr (std::is_same_v<T, float>) {
    // The only NaN that a GPU's single-precision arithmetic makes.
    return std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<Stored<T>>(value);
  }
}

bool host_has_avx2();

// The op's first row takes Function's results, and its other rows give the arguments.
template <class Function, class... Args>
struct Lanewise {
  using Result = std::invoke_result_t<Function, Args...>;
  using Indices = std::index_sequence_for<Args...>;

  template <size_t... I>
  [[gnu::always_inline]] static auto bind(Warp& warp, const Op& op, std::index_sequence<I...>) {
    return [... rows = warp.row<Stored<Args>>(op.rows[I + 1])](int lane)
               __attribute__((always_inline)) { return to_stored(Function()(from_stored<Args>(rows[lane])...)); };
  }

  [[gnu::noinline]] static void each_lane(Warp& warp, const Op& op, Mask lanes) {
    const auto compute = bind(warp, op, Indices());
    auto* results = warp.row<Stored<Result>>(op.rows[0]);
    for (; lanes != 0; lanes &= lanes - 1) results[first_lane(lanes)] = compute(first_lane(lanes));
  }

  [[gnu::target("avx2,fma")]] static void vectorised(Warp& warp, const Op& op, Mask lanes) {
    if (lanes != kAllLanes) return each_lane(warp, op, lanes);
    const auto compute = bind(warp, op, Indices());
    auto* results = warp.row<Stored<Result>>(op.rows[0]);
    // Rows are the same or disjoint, so no lane depends on another.
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (int lane = 0; lane < kWarpSize; ++lane) results[lane] = compute(lane);
  }
};

}  // namespace heddle::emulator
