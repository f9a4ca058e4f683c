// What a plugin is asked about a node when compiling.
#pragma once

#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/ops/custom/op_spec.h"
#include "runtime/program/program.h"

namespace heddle {

// The node's inputs and attributes, at their capacity, with no outputs yet.
HostCall host_call_for(const Expansion& node, const OpSpec& spec);

// What the callbacks say of each output of the signature. They know only fixed shapes: see survey.h.
std::vector<PartialType> ask_plugin(Expansion& node, const OpSpec& spec);

}  // namespace heddle
