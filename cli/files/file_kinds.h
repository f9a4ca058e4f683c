// Tells what a file that is about to be replaced holds, from its first bytes or else from its name.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle::cli {

enum class FileKind : uint8_t {
  Other,  // Also text that has no mark of its own, such as a depfile or PTX.
  Program,
  Json,  // A graph, a tuning file or a tensor.
  Model,
  ModelWeights,
  Npy,
  Safetensors,
  OtherTensors,
  Stats,
  Trace,
  Junit,
};

// In any letter case. The extension has its dot.
bool has_extension(std::string_view path, std::string_view extension);
// `path` is a regular file that is not empty, and `target` is where its links lead.
FileKind kind_of_file(const std::string& path, const std::string& target);
// For messages: "an ONNX model".
std::string_view describe(FileKind kind);

}  // namespace heddle::cli
