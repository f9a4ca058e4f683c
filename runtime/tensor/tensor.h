// A tensor in host memory. Copies share their bytes.
#pragma once

#include <string>
#include <vector>

#include "runtime/support/files.h"
#include "runtime/tensor/scalar.h"
#include "runtime/tensor/type.h"

namespace heddle {

class Tensor {
 public:
  Tensor() = default;
  // Zeros, aligned to 256 bytes. Throws a RunError that gives the size if they don't fit.
  explicit Tensor(TensorType type);
  // A read-only view, of a mapped file for instance. It may have any alignment.
  Tensor(TensorType type, Bytes bytes);

  static Tensor of(Scalar value);  // Rank 0.
  static Tensor of_ints(const std::vector<int64_t>& values, DType dtype = DType::I64);
  static Tensor of_floats(const std::vector<double>& values, DType dtype = DType::F32);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t size() const { return type_.size(); }

  const Bytes& bytes() const { return bytes_; }
  const std::byte* data() const { return bytes_.span.data(); }
  // For filling a tensor that was made from a type alone.
  std::byte* mutable_data();

  Scalar at(int64_t offset) const { return Scalar::load(dtype(), data(), offset); }
  void set(int64_t offset, Scalar value) { value.to(dtype()).store(mutable_data(), offset); }
  std::vector<int64_t> ints() const;
  std::vector<double> floats() const;

  Tensor reshaped(Shape shape) const;
  Tensor to(DType dtype) const;

  // The same type and the same bits.
  bool operator==(const Tensor& other) const;

 private:
  TensorType type_{.shape = {0}};
  Bytes bytes_;
  bool writable_ = false;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace heddle
