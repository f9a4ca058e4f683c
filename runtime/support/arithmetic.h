// Integer helpers for sizes, offsets and hashes.
#pragma once

#include <cstdint>

namespace heddle {

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 && (a < 0) == (b < 0) ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ (value + 0x9E3779B97F4A7C15ULL + (seed << 6))) * 0xBF58476D1CE4E5B9ULL;
  return mixed ^ (mixed >> 31);
}

}  // namespace heddle
