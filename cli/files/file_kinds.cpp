#include "cli/files/file_kinds.h"

#include <fstream>
#include <optional>
#include <utility>

#include "runtime/program/file.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// White space is left out of these, so a report is still known after it was reformatted.
constexpr std::pair<std::string_view, FileKind> kOpenings[] = {
    {"\x93NUMPY", FileKind::Npy},
    {R"({"launches":)", FileKind::Stats},
    {R"({"traceEvents":)", FileKind::Trace},
    {R"(<?xmlversion="1.0"encoding="UTF-8"?><testsuite)", FileKind::Junit},
};

constexpr std::pair<std::string_view, FileKind> kExtensions[] = {
    {".onnx", FileKind::Model},
    {".onnx.data", FileKind::ModelWeights},
    {".onnx_data", FileKind::ModelWeights},
    {".json", FileKind::Json},
    {".npy", FileKind::Npy},
    {".safetensors", FileKind::Safetensors},
    {".npz", FileKind::OtherTensors},
    {".pb", FileKind::OtherTensors},
};

std::optional<FileKind> kind_by_contents(const std::string& path) {
  std::string head(128, '\0');
  head.resize(std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head)).gcount());
  if (is_program(Bytes::from_string(head))) return FileKind::Program;
  // A 64-bit length, which is far below 2^32, comes before its JSON header.
  if (head.size() > 8 && head.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) return FileKind::Safetensors;
  std::erase_if(head, [](char c) { return std::string_view(" \t\r\n").find(c) != std::string_view::npos; });
  for (const auto& [opening, kind] : kOpenings) {
    if (head.starts_with(opening)) return kind;
  }
  return std::nullopt;
}

}  // namespace

bool has_extension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() && same_ignoring_case(path.substr(path.size() - extension.size()), extension);
}

FileKind kind_of_file(const std::string& path, const std::string& target) {
  if (const std::optional<FileKind> kind = kind_by_contents(path)) return *kind;
  for (const auto& [extension, kind] : kExtensions) {
    if (has_extension(path, extension) || has_extension(target, extension)) return kind;
  }
  return FileKind::Other;
}

std::string_view describe(FileKind kind) {
  switch (kind) {
    case FileKind::Other: return "what is there";
    case FileKind::Program: return "a compiled program";
    case FileKind::Json: return "a JSON file";
    case FileKind::Model: return "an ONNX model";
    case FileKind::ModelWeights: return "an ONNX model's weights";
    case FileKind::Npy:
    case FileKind::Safetensors:
    case FileKind::OtherTensors: return "tensors";
    case FileKind::Stats: return "a report of --stats";
    case FileKind::Trace: return "a trace";
    case FileKind::Junit: return "a JUnit report";
  }
  HEDDLE_UNREACHABLE();
}

}  // namespace heddle::cli
