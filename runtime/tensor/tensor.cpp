#include "runtime/tensor/tensor.h"

#include <cstdlib>

#include "runtime/support/error.h"

namespace heddle {

Tensor::Tensor(TensorType type) : type_(std::move(type)), writable_(true) {
  constexpr size_t kAlignment = 256;
  check_shape(type_.shape);
  const auto size = static_cast<size_t>(type_.bytes());
  // calloc leaves large blocks untouched until they are used.
  size_t space = size + kAlignment;
  void* block = std::calloc(space, 1);
  if (!block) fail_run("out of memory: a tensor of type {} needs {} bytes", to_string(type_), size);
  bytes_.owner = std::shared_ptr<void>(block, std::free);
  bytes_.span = {static_cast<const std::byte*>(std::align(kAlignment, size, block, space)), size};
}

Tensor::Tensor(TensorType type, Bytes bytes) : type_(std::move(type)), bytes_(std::move(bytes)) {
  check_shape(type_.shape);
  HEDDLE_ASSERT(bytes_.span.size() == type_.bytes());
}

Tensor Tensor::of(Scalar value) {
  Tensor tensor(TensorType{value.dtype(), {}});
  tensor.set(0, value);
  return tensor;
}

Tensor Tensor::of_ints(const std::vector<int64_t>& values, DType dtype) {
  Tensor tensor(TensorType{dtype, {std::ssize(values)}});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::from_int(values[i]));
  return tensor;
}

Tensor Tensor::of_floats(const std::vector<double>& values, DType dtype) {
  Tensor tensor(TensorType{dtype, {std::ssize(values)}});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::from_float(values[i]));
  return tensor;
}

std::byte* Tensor::mutable_data() {
  HEDDLE_ASSERT(writable_);
  return const_cast<std::byte*>(data());
}

std::vector<int64_t> Tensor::ints() const {
  std::vector<int64_t> values(size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i).as_int();
  return values;
}

std::vector<double> Tensor::floats() const {
  std::vector<double> values(size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i).as_float();
  return values;
}

Tensor Tensor::reshaped(Shape shape) const {
  HEDDLE_ASSERT(element_count(shape) == size());
  Tensor result = *this;
  result.type_.shape = std::move(shape);
  return result;
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  Tensor result(TensorType{dtype, shape()});
  for (int64_t i = 0, count = size(); i < count; ++i) result.set(i, at(i));
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ && (data() == other.data() || bytes_.text() == other.bytes_.text());
}

}  // namespace heddle
