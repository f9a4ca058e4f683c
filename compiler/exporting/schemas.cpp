#include "compiler/exporting/schemas.h"

#include <charconv>
#include <optional>

#include "compiler/library/library.h"
#include "runtime/support/decode.h"
#include "runtime/support/split.h"

namespace heddle::exporting {
namespace {

using Versions = std::map<int, std::optional<Schema>>;

std::vector<Schema::Port> ports_in(std::string_view text) {
  std::vector<Schema::Port> ports;
  for (const std::string_view word : split(text, ' ')) {
    ports.push_back({0, word.ends_with('?') ? Arity::Optional : word.ends_with('*') ? Arity::List : Arity::One});
    std::from_chars(word.data(), word.data() + word.size(), ports.back().dtypes, 16);
  }
  return ports;
}

std::map<std::string_view, Versions> read_schemas() {
  std::map<std::string_view, Versions> ops;
  for (const std::string_view line : split(onnx_schemas_text(), '\n')) {
    if (line.starts_with('#')) continue;
    const std::vector<std::string_view> parts = split(line, ';'), head = split(parts[0], ' ');
    std::optional<Schema>& schema = ops[head[0]][*to_number<int>(head[1])];
    if (parts.size() == 1) continue;
    schema = {.inputs = ports_in(parts[2]), .outputs = ports_in(parts[3])};
    for (const std::string_view word : split(parts[1], ' ')) {
      const size_t colon = word.find(':');
      schema->attributes[word.substr(0, colon)] = {word[colon + 1], word.ends_with('!')};
    }
  }
  return ops;
}

}  // namespace

const Schema* schema_of(std::string_view op, int opset) {
  static const std::map<std::string_view, Versions> ops = read_schemas();
  const auto found = ops.find(op);
  if (found == ops.end() || found->second.begin()->first > opset) return nullptr;
  const std::optional<Schema>& schema = std::prev(found->second.upper_bound(opset))->second;
  return schema ? &*schema : nullptr;
}

}  // namespace heddle::exporting
