// A custom op's `body`: nodes, and between them any statements, requirements and choices.
#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "compiler/document/document.h"
#include "compiler/expr/expression.h"
#include "compiler/ops/registry.h"

namespace heddle {

struct BodyStep;
using Body = std::vector<BodyStep>;

// Its steps may define a name again. One that only the side not taken defines is absent.
struct BodyChoice {
  Expression condition;
  Body then, otherwise;
};

// A step reads what the steps before it have defined. It is a run of nodes, which may come in any order among
// themselves, or a statement, a requirement, or a choice.
struct BodyStep {
  std::variant<std::vector<NodeSpec>, ComputeStatement, Expression, BodyChoice> what;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&what);
  }
};

// Those on both sides of each choice, and those inside graph attributes.
std::vector<const NodeSpec*> nodes_in(const Body& body);
// What the steps define, on either side of a choice, without a `?` or `*`.
std::vector<std::string> names_defined(const Body& body);
// The steps that the named values, a requirement or a side effect depend on.
Body needed_steps(const Registry& registry, const Body& body, std::vector<std::string> names);

}  // namespace heddle
