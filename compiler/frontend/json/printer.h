// The layout of the graph files that Heddle writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/frontend/json/json.h"

namespace heddle::json {

// One item a line, between the two characters of `brackets`.
std::string block(const std::vector<std::string>& items, std::string_view brackets, const std::string& indent);
// The value is JSON text already.
std::string member(std::string_view key, std::string_view value);

// The definition of an op, as it would stand in a graph file.
std::string op_text(const Json& op);
// Numbers, on one line.
std::string value_text(const Json& value);
// Any graph file, with one node a line.
std::string graph_text(const Json& graph);

}  // namespace heddle::json
