// The ops and rules that come with Heddle. They are graph files like any other, embedded in the binary, and are read
// only when something asks for them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle {

// A path that starts with this names an embedded file: "heddle:pytorch".
inline constexpr std::string_view kLibraryPrefix = "heddle:";

// The text of a file that may be included. Throws an InputError, with no location, if there is none.
std::string_view library_file(const std::string& path);

// The graph file that defines heddle.RmsNorm and the rest.
std::string_view library_ops_text();

struct LibraryFile {
  std::string name;
  std::string_view text;
};

// The graph files that define ONNX Runtime's own ops.
std::vector<LibraryFile> onnxruntime_files();

// See compiler/exporting/schemas.h.
std::string_view onnx_schemas_text();

// The graph file of the rules that the compiler applies to every graph.
std::string_view builtin_rules_text();

}  // namespace heddle
