// Checks gradients against finite differences, in f64.
#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/module.h"

namespace heddle::testing {

// A piece of a graph file, in JSON with single quotes.
struct Function {
  // "x[2,3] p[4]": f64 inputs, which are drawn from (-0.9, 0.9), or from (1.1, 2.9) if the name starts with p.
  std::string inputs;
  std::string nodes;
  std::string outputs = "y";  // With spaces between.
  std::string members;        // Any more, each followed by a comma.
  int opset = kLatestOpset;
};

std::string double_quoted(std::string json);

// Adds `order` losses. Loss 0 is the sum of the sines of the outputs, and each later one that of the gradients of the
// one before. The graph's outputs are the last loss, and its gradients if they are wanted.
std::string with_loss(const Function& function, int order, bool wants_gradients);
std::vector<NamedTensor> inputs_of(const Function& function);

// CHECKs each first derivative, and the second along one direction.
void check_derivatives(const Function& function);
// CHECKs that a device computes the same gradients as the evaluator.
void check_gradients_on(const std::string& device, const Function& function);

}  // namespace heddle::testing
