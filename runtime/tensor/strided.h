// Elements that lie in memory with any strides, as a view of another library's tensor may have them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/tensor/type.h"

namespace heddle {

struct Strided {
  TensorType type;
  Shape strides;  // In elements. They may be 0 or negative. None means row-major with no gaps.

  bool is_dense() const;

  // The bytes that its elements lie in, counted from the first element's.
  struct Reach {
    int64_t begin = 0, end = 0;
  };
  // An InputError if that passes any memory, or if elements that share bytes have strides.
  Reach reach() const;
};

// Copies the elements into row-major order. Neither address need be aligned.
void gather_elements(std::byte* to, const std::byte* first, const Strided& from);

}  // namespace heddle
