// The meaning of a custom op for one node.
#pragma once

#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/expr/evaluate.h"
#include "compiler/ops/custom/op_spec.h"
#include "compiler/ops/registry.h"

namespace heddle {

// Op::define by `compute` or `body`. `callees` has the ops that the body uses.
void define_portable(Expansion& node, const OpSpec& spec, const Registry& callees);

// The node's operands and attributes by name, once they have met the op's requirements.
Environment checked_operands(Expansion& node, const OpSpec& spec);
Datum to_datum(const Values& values, Arity arity);

PartialType inferred_type(const OutputSpec& output, const Environment& environment);
// The types that `infer` and `inplace` give to the values of one output, whose definition gives them `types`. It
// requires that they agree.
std::vector<ValueType> agreed_types(Expansion& node, const OpSpec& spec, size_t output, std::vector<ValueType> types,
                                    const PartialType& inferred);

}  // namespace heddle
