// ONNX models and tensors. Raw weights are views of the file, so those that nobody uses are never read.
#pragma once

#include <string>

#include "compiler/document/document.h"

namespace heddle {

// By the path's extension, else by whether the bytes start as a model does, and so not as JSON in any encoding.
bool is_onnx(const Bytes& bytes, const std::string& path);

// `path` names the model in errors, and its folder holds the external data. Local functions are inlined. An op of
// another domain is called "domain.Op". A dynamic dim with no name is called "INPUT.AXIS", such as "x.0". The
// ops that it may define are left in its metadata: see parse_model.
Document parse_onnx(const Bytes& bytes, const std::string& path);

// A TensorProto, which is what the .pb files of ONNX's test data hold. Its name may be empty.
NamedTensor parse_onnx_tensor(const Bytes& bytes, const std::string& path);
std::string serialize_onnx_tensor(const NamedTensor& tensor);

}  // namespace heddle
