// The tensors of one ONNX file, however they are stored.
#pragma once

#include <map>
#include <string>

#include "compiler/frontend/onnx/message.h"
#include "runtime/tensor/tensor.h"

namespace heddle::onnx {

// From a TensorProto.DataType. One that Heddle lacks is an InputError that names it.
DType supported_dtype(int64_t code);

// The bytes of a TensorProto, without its data and with it.
std::string tensor_head(const NamedTensor& named);
std::string tensor_proto(const NamedTensor& named);

class TensorReader {
 public:
  // The messages must view `file`. External data is looked for beside `path`.
  TensorReader(Bytes file, std::string path) : file_(std::move(file)), path_(std::move(path)) {}

  Tensor dense(const Message& tensor);
  // A SparseTensorProto, with its zeros filled in.
  Tensor sparse(const Message& tensor);

 private:
  Bytes view(std::string_view piece) const;
  Bytes stored_bytes(const Message& tensor, const TensorType& type);
  Bytes external_bytes(const Message& tensor, uint64_t size);
  const Bytes& external_file(const std::string& location);

  Bytes file_;
  std::string path_;
  std::map<std::string, Bytes> external_files_;
};

}  // namespace heddle::onnx
