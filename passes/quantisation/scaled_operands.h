// Finds the narrow numbers behind a float operand of a product, and the scale that multiplies them. The operand may be
// written out in the product, or come through maps that scale it, move its elements, or add zeros around them.
#pragma once

#include <optional>
#include <unordered_map>

#include "compiler/ir/graph.h"

namespace heddle {

// An f32 term is `f32(element) * scale`.
struct ScaledOperand {
  Term element;
  DType dtype;  // It holds every value of the element.
  Term scale = Scalar::from_float(1, DType::F32);
};

// Each pass says which numbers it takes. For each map on the way, this adds one that has only their elements.
class ScaledFinder {
 public:
  explicit ScaledFinder(Graph& graph) : graph_(graph) {}
  virtual ~ScaledFinder() = default;

  std::optional<ScaledOperand> in(Term term, int depth = 0);

 protected:
  // The term, if it is such a number with no scale.
  virtual std::optional<ScaledOperand> as_unscaled(Term term) const = 0;
  // The operand less a zero point, if that is still such a number times a scale.
  virtual std::optional<ScaledOperand> less_zero(const ScaledOperand& operand, Term zero) const = 0;

  Graph& graph() const { return graph_; }

 private:
  std::optional<ScaledOperand> in_map(Term element, int depth);

  Graph& graph_;
  std::unordered_map<const Value*, std::optional<ScaledOperand>> maps_;  // At each one's own indices.
};

}  // namespace heddle
