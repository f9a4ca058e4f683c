// A custom op as its file defines it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/expr/expression.h"
#include "compiler/frontend/document.h"

namespace heddle {

// The user's own PTX, and how to launch it.
struct KernelSpec {
  std::shared_ptr<const Source> ptx;
  NameSpec entry;
  std::vector<Expression> grid, block;
  std::optional<Expression> shared;
  std::vector<Expression> arguments;
  Location location;
};

// What `infer` says about one output.
struct OutputSpec {
  std::optional<Expression> shape, dtype;
  Location location;
};

struct OpSpec {
  std::string name, doc;
  std::vector<Parameter> inputs, outputs;
  std::vector<AttributeParameter> attributes;
  std::vector<OutputSpec> output_specs;  // Parallel to `outputs`.
  std::vector<Expression> requirements;
  bool side_effect = false;

  // At least one of these is there, and never both of the first two.
  std::vector<ComputeStatement> compute;
  std::optional<std::vector<NodeSpec>> body;
  std::optional<KernelSpec> kernel;

  std::string text;  // Equal for equal definitions.
  Location location;
};

}  // namespace heddle
