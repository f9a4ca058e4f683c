// Exports a graph as the flags ask: it is cut down to its outputs, its variables become constants, and it is typed and
// rewritten.
//
// An ONNX model's dims have no ranges, so an export needs none from the user. Types do, so a dim that has none is lent
// one. What a rule or a `$` expression then decides might hold only within that range. So the graph is exported again
// with each such dim in turn as wide as it can be, and if that gives other nodes, the user must say what the range is.
#pragma once

#include <string>
#include <vector>

#include "cli/running/setup.h"
#include "compiler/exporting/export.h"

namespace heddle::cli {

// `to` has the arguments of --to.
ExportedModel exported(const Setup& setup, const std::vector<std::string>& to, const std::string& data_file);

}  // namespace heddle::cli
