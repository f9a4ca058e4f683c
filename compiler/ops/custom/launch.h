// Works out a `kernel`'s sizes and arguments for one node, and checks them against the PTX's entry.
#pragma once

#include "compiler/expr/evaluate.h"
#include "compiler/ir/external.h"
#include "compiler/ops/custom/op_spec.h"

namespace heddle {

// `buffers` are the node's inputs and then its outputs, which `environment` names. All are distinct. What can't be
// checked over the whole range of sizes is required of the environment's builder.
UserKernel resolve_launch(const KernelSpec& spec, const Environment& environment, const Values& buffers);

}  // namespace heddle
