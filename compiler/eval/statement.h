// Evaluates one index statement, an element at a time.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// A Checked subscript was out of range.
class IndexError : public RunError {
 public:
  explicit IndexError(const std::string& cause) : RunError(cause), cause(cause) {}
  std::string cause;  // The message, less the node.
};

Tensor evaluate(const Statement& statement, const TensorType& type, const std::vector<Tensor>& inputs);

}  // namespace heddle
