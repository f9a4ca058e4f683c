// The readers of the parts of a graph file. Each throws an InputError at the value that is wrong.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/frontend/json/json.h"
#include "compiler/ops/custom/op_spec.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::json {

// Values written in a file may fill this many elements; real weights belong in files of their own.
inline constexpr int64_t kMaxInlineElements = int64_t{1} << 28;

// The graph files that ops stand for, by canonical path. One that is still being read is null.
using GraphFiles = std::map<std::string, std::shared_ptr<const Document>>;

// The file that is being read.
struct File {
  std::string path;
  int opset = kDefaultOpset;
  std::map<std::string, Safetensors> archives;  // By path, so that each is opened once.

  std::shared_ptr<GraphFiles> graphs = std::make_shared<GraphFiles>();
  bool is_sealed = false;  // It is text inside a model, which may be a stranger's, and so may name no file.
  int files_named = 0;

  // The path of a file that this one names.
  std::string resolve(const Json& name);
};

// Calls `read`, and gives its InputErrors this place, or a note of it if they point into another file.
template <class Read>
auto located(const Location& location, Read read) {
  try {
    return read();
  } catch (InputError& error) {
    if (!error.location) error.location = location;
    if (error.location.source != location.source) error.notes.push_back({location, "the file is named here"});
    throw;
  }
}

// "nan", "inf" and "-inf".
std::optional<double> special_float(const Json& json);
DeclaredType read_type(const Json& json);
// A number, or nested lists of them.
Literal read_literal(const Json& json);
// {"type", "values"}
Tensor read_inline_tensor(const Json& json);
// That, or {"file", "key"}, where the key defaults to `name`.
Tensor read_tensor(const Json& json, const std::string& name, File& file);

// A string, a number, or a list of these.
Expression read_expression(const Json& json);
Attribute read_attribute(const Json& json, const std::string& name, File& file);
NameSpec read_name(const Json& json);
// "" if the object doesn't have the key.
std::string read_optional_text(const Json& object, std::string_view key);

// Whether a leading `$` starts an expression.
enum class Dollar : uint8_t { Plain, Computes };
std::vector<NodeSpec> read_nodes(const Json& json, Dollar dollar, File& file);

Body read_body(const Json& json, File& file);

// The value of the key "opset", if the object has it.
int read_opset(const Json& object, int otherwise);

ScopeSettings read_settings(const Json& json);
// A setting that the scope has already, from another file, stays.
void read_scope(const Json::Member& scope, Scopes& scopes);

// `plugin` is null for an op of a graph file.
OpSpec read_op(const Json::Member& member, File& file, const heddle_op* plugin = nullptr);
// The same, where the definition is {"graph": FILE}.
OpSpec read_graph_op(const Json::Member& member, File& file);

// A JSON or ONNX graph file, with the ops that it defines.
Document read_any_graph(const Bytes& bytes, const std::string& path, const std::shared_ptr<GraphFiles>& graphs);
std::string canonical_path(const std::string& path);

}  // namespace heddle::json
