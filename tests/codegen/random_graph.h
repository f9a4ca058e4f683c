// Random graphs of built-in ops: mixed dtypes, broadcasts, views, reductions, products, shared values, odd and empty
// dims.
#pragma once

#include <string>
#include <vector>

#include "runtime/tensor/tensor.h"

namespace heddle::testing {

struct RandomValue {
  std::string node;  // As JSON. Empty for an input.
  std::vector<int> operands;
  bool is_constant = false;  // For an input: whether the graph holds it as a constant.
  Tensor expected;           // From the evaluator.
  double error = 0;          // How far rounding may take a device from that.
};

// Value i is named "v" and i.
struct RandomGraph {
  std::vector<RandomValue> values;
  std::vector<int> outputs;

  // Both leave out what no output needs.
  std::string json() const;
  std::vector<NamedTensor> inputs() const;
};

RandomGraph random_graph(uint64_t seed);

}  // namespace heddle::testing
