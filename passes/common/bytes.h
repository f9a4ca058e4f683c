// Operands of products that tensor cores can take as single bytes.
#pragma once

#include <optional>

#include "compiler/terms/term.h"

namespace heddle {

// U8 or I8, if it holds every value of an i32 term. F8E4M3 or F8E5M2, if an f32 term widens one, or is zero padding
// around one.
std::optional<DType> byte_dtype_of(Term term);

}  // namespace heddle
