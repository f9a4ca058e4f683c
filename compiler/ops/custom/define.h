#pragma once

#include "compiler/ir/builder.h"
#include "compiler/ops/custom/op_spec.h"
#include "compiler/ops/registry.h"

namespace heddle {

// Op::define for a checked definition. `callees` has the ops that its body uses.
void define_custom(Expansion& node, const OpSpec& spec, const Registry& callees);

}  // namespace heddle
