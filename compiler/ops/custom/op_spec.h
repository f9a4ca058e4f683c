// A custom op as its file defines it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/document/document.h"
#include "compiler/expr/expression.h"
#include "compiler/ops/custom/body.h"
#include "runtime/emulator/ptx/interface.h"

struct heddle_op;

namespace heddle {

// The user's own PTX, and how to launch it.
struct KernelSpec {
  std::shared_ptr<const Source> ptx;
  std::string target;  // Of the PTX.
  ptx::Entry entry;
  std::vector<Expression> grid, block, cluster;
  std::optional<Expression> shared;
  bool is_cooperative = false;
  std::vector<Expression> arguments;  // One for each of the entry's parameters.
  Location location;
};

// What `infer` says about one output.
struct OutputSpec {
  std::optional<Expression> shape, dtype;
  Location location;
};

struct PartialType {
  std::optional<Dims> shape;
  std::optional<DType> dtype;

  ValueType completed_by(const ValueType& other) const {
    return {dtype.value_or(other.dtype), shape.value_or(other.shape)};
  }
};

struct OpSpec {
  std::string name, doc;
  std::vector<Parameter> inputs, outputs;
  std::vector<AttributeParameter> attributes;
  std::vector<OutputSpec> output_specs;  // Parallel to `outputs`.
  std::vector<Expression> requirements;
  bool side_effect = false;

  // At least one of these is there. `compute`, `body` and a plugin exclude each other.
  std::vector<ComputeStatement> compute;
  std::optional<Body> body;
  std::optional<KernelSpec> kernel;
  const heddle_op* plugin = nullptr;

  std::optional<std::vector<NodeSpec>> grad;
  Location grad_location;

  // If it is a graph file. The body is then made from that.
  std::shared_ptr<const Document> graph;

  std::string text;  // Equal for equal definitions.
  // The definition as JSON that needs no other file. It is empty if there can be none.
  std::string whole_text;
  bool is_embedded = false;  // It came inside an ONNX model.
  Location location;

  bool is_portable() const { return !compute.empty() || body; }
};

}  // namespace heddle
