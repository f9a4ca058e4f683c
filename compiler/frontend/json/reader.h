// Reads graph files and tensors that are written in JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "compiler/document/document.h"

namespace heddle {

// `path` names the text in errors, and the files that the text names are relative to it.
Document parse_document(std::string_view text, const std::string& path = "graph.json");
// An ONNX model, with the ops that `heddle export` has defined in it.
Document parse_model(const Bytes& bytes, const std::string& path);

// Adds the ops, rules and scopes of a file, and of those that it includes, unless the document has them.
void include_file(Document& document, const std::string& path);

// Reads {"type", "values"}, or a number or nested lists of them. Those take `dtype`, or without it the first of bool,
// i64 and f32 that suits them. `path` is a file's, or a description such as "-i x".
Tensor parse_json_tensor(std::string_view text, const std::string& path, std::optional<DType> dtype = {});

}  // namespace heddle
