// Turns the statements of a `compute` into index statements of the graph, with at most one reduction each. Each goes
// through two steps: formula.h works out everything that is known when compiling, and emit.h builds the terms.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "compiler/builder/builder.h"
#include "compiler/expr/evaluate.h"
#include "compiler/ops/custom/compute/formula.h"

namespace heddle {

struct ComputeOutput {
  std::string name;
  bool is_wanted = true;
  std::optional<DType> dtype;  // If it is stated.
};

// `environment` has the node's operands and attributes.
compute::Scope first_scope(const Expansion& node, Environment environment);
// What one statement defines, for the caller to bind. It may be one of `outputs`.
Datum elaborate_statement(Expansion& node, const ComputeStatement& statement, compute::Scope& scope,
                          std::span<const ComputeOutput> outputs);

// `environment` has the node's operands and attributes. Returns the outputs in order, null for those not wanted.
Values elaborate_compute(Expansion& node, std::span<const ComputeStatement> statements, Environment environment,
                         std::span<const ComputeOutput> outputs);

}  // namespace heddle
