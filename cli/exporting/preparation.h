// Gets a graph ready to be exported: it is cut down to its outputs, its variables become constants, and it is typed and
// rewritten.
//
// An ONNX model's dims have no ranges, so an export needs none from the user. Types do, and a dim that has none is lent
// one for as long as it takes to find them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/running/setup.h"

namespace heddle::cli {

struct Exportable {
  Document document;
  Registry registry;
  // It is missing if only a run can tell the types, and the graph declares those of its outputs.
  std::optional<Compilation> typed;
};

// `to` has the arguments of --to.
Exportable prepare_export(const Setup& setup, const std::vector<std::string>& to);

}  // namespace heddle::cli
