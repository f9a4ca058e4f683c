// The seeds of a random test. HEDDLE_RANDOM_GRAPHS sets how many there are, and HEDDLE_RANDOM_SEED the first.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

namespace heddle::testing {

inline std::vector<int64_t> seeds(int64_t usual_count) {
  const auto setting = [](const char* name, int64_t fallback) -> int64_t {
    const char* text = std::getenv(name);
    return text ? std::stoll(text) : fallback;
  };
  std::vector<int64_t> all(setting("HEDDLE_RANDOM_GRAPHS", usual_count));
  std::iota(all.begin(), all.end(), setting("HEDDLE_RANDOM_SEED", 0));
  return all;
}

}  // namespace heddle::testing
