// Matching a request against its op's signature.
#pragma once

#include "compiler/ir/op.h"

namespace heddle {

struct BoundRequest {
  Call call;  // With no definition yet.
  std::vector<std::variant<Value*, Tensor>> inputs;
  std::vector<std::string> output_names;
};

// Upgrades the request, fills in defaults and gives literals their dtypes. An error has a location only if it is about
// an attribute that has one.
BoundRequest bind_signature(Request request);

// A null among the entries of a final list keeps its place, as for a piece of a Split that nobody reads. This makes
// such entries one list, so that an empty name in a list is a result with no name, and any other is an absent result.
std::vector<OutputName> with_gaps_listed(const Op& op, std::vector<OutputName> outputs);

// The operands as they are, except that each literal is a tensor of the dtype that it gets.
std::vector<Operand> with_typed_literals(const Op& op, std::vector<Operand> operands);

}  // namespace heddle
