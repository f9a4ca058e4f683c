// Moving runs of elements, which need not start or end with a byte.
#pragma once

#include "runtime/tensor/tensor.h"

namespace heddle {

// Copies `count` elements, from `first` on, to that offset of an array of the same dtype.
void copy_elements(const Tensor& tensor, int64_t first, int64_t count, std::byte* array, int64_t offset);
// The elements from `first` on, in this shape. It shares the tensor's bytes if it has whole ones.
Tensor run_of_elements(const Tensor& tensor, int64_t first, Shape shape);
// Tensors of one type, each of which starts a byte, as one tensor with a new first axis.
Tensor stack_of(const TensorType& each, int64_t count, Bytes bytes);

// The same values in another dtype. An InputError names the first one that it doesn't hold exactly.
Tensor converted_exactly(const Tensor& tensor, DType dtype);

}  // namespace heddle
