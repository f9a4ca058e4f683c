// How one case went on one device.
#pragma once

#include <cstdint>
#include <string>

namespace heddle::cli {

enum class Verdict : uint8_t {
  Passed,
  Skipped,
  KnownFailure,
  Differed,  // It ran, and gave something other than what was expected.
  Refused,   // An InputError.
  Faulted,   // A RunError.
  Crashed,   // A bug, a signal or a timeout.
};

constexpr bool is_failure(Verdict verdict) { return verdict >= Verdict::Differed; }

struct Result {
  Verdict verdict = Verdict::Passed;
  std::string text;     // Whole lines.
  std::string summary;  // With no newline at its end.
  double seconds = 0;
};

}  // namespace heddle::cli
