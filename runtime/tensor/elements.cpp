#include "runtime/tensor/elements.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/support/error.h"

namespace heddle {
namespace {

bool fills_bytes(DType dtype, int64_t count) { return count * bits_of(dtype) % 8 == 0; }

}  // namespace

void copy_elements(const Tensor& tensor, int64_t first, int64_t count, std::byte* array, int64_t offset) {
  const DType dtype = tensor.dtype();
  if (count > 0 && fills_bytes(dtype, first) && fills_bytes(dtype, count) && fills_bytes(dtype, offset)) {
    std::memcpy(array + bytes_of(dtype, offset), tensor.data() + bytes_of(dtype, first), bytes_of(dtype, count));
    return;
  }
  for (int64_t i = 0; i < count; ++i) tensor.at(first + i).store(array, offset + i);
}

Tensor run_of_elements(const Tensor& tensor, int64_t first, Shape shape) {
  const TensorType type{tensor.dtype(), std::move(shape)};
  if (fills_bytes(type.dtype, first) && fills_bytes(type.dtype, type.size()))
    return {type, tensor.bytes().slice(bytes_of(type.dtype, first), type.bytes())};
  Tensor run(type);
  copy_elements(tensor, first, type.size(), run.mutable_data(), 0);
  return run;
}

Tensor stack_of(const TensorType& each, int64_t count, Bytes bytes) {
  TensorType type = each;
  type.shape.insert(type.shape.begin(), count);
  if (fills_bytes(each.dtype, each.size())) return {type, std::move(bytes)};
  Tensor stack(type);
  for (int64_t i = 0; i < count; ++i) {
    const Tensor piece(each, bytes.slice(i * each.bytes(), each.bytes()));
    copy_elements(piece, 0, each.size(), stack.mutable_data(), i * each.size());
  }
  return stack;
}

Tensor converted_exactly(const Tensor& tensor, DType dtype) {
  Tensor result = tensor.to(dtype);
  for (int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const double given = tensor.at(i).as_float(), held = result.at(i).as_float();
    if (given != held && !(std::isnan(given) && std::isnan(held)))
      fail_input("element {} is {}, which {} does not hold exactly", i, to_string(tensor.at(i)), name_of(dtype));
  }
  return result;
}

}  // namespace heddle
