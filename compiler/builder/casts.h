// The conversion that users ask for, with Cast or with `f8e4m3(v)` in a formula. It differs from a term's `cast` only
// for the small types. That one never saturates an 8-bit float, so that moving an infinity keeps it.
#pragma once

#include "compiler/terms/term.h"

namespace heddle {

// ONNX's attributes of the same meanings.
struct CastOptions {
  enum class Rounding : uint8_t { Up, Down, Nearest };

  bool saturates = true;             // What is beyond the range of an 8-bit float becomes the end of that range.
  Rounding rounding = Rounding::Up;  // Only for f8e8m0.
};

// A float that is beyond the range of an integer of less than a byte gives 0. ONNX's text leaves that open, and this is
// what its reference does.
Term user_cast(Term x, DType dtype, const CastOptions& options = {});

}  // namespace heddle
