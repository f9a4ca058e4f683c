// Matrix products whose results are known exactly.
#pragma once

#include "tests/codegen/harness.h"

namespace heddle::testing {

struct Problem {
  DType dtype;
  Precision precision;
  int64_t m, n, k;
  bool a_is_k_major = true, b_is_k_major = false;
  bool keeps_dtype = false;  // Else a half float's result is f32.
  int64_t batch = 1;
};

// Forces the trial's config on the emulator. The elements are small integers, so every precision and every order of
// the sum gives exactly the same.
TrialResult check_exactly(const Problem& problem, const Trial& trial);
inline void check_exactly(const Problem& problem, const std::string& config, const std::string& device) {
  check_exactly(problem, Trial{.device = device, .schedule = config});
}

// The graph of max(a @ b + c, -1). `b` may be "const b".
std::string product(int m, int n, int k, std::string_view dtype = "f32", std::string_view b = "b");

}  // namespace heddle::testing
