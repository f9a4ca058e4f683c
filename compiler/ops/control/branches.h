// A choice between two branches, each of which is built by a function. If is written with it.
//
// The two may give outputs of different lengths, and the node then defines a size for each axis that differs:
//
//   then: f32[2,8], else: f32[n,8]   gives   f32[length(y),8], with room for the longer
//
// A branch whose nodes are ill-typed becomes a region that fails when it runs.
#pragma once

#include <functional>
#include <string>

#include "compiler/builder/builder.h"

namespace heddle {

struct BranchSpec {
  Value* condition;
  // Builds the branch for `holds`, in a region or straight into the graph, and gives its outputs. `capture` is for a
  // value from outside. Both branches must capture the same values in the same order, and give equally many outputs
  // unless `difference` names one.
  std::function<Values(bool holds, Builder& builder, const std::function<Value*(Value*)>& capture)> branch;
  std::string subject;  // The name that its sizes take.
  // If it is set, it is asked once both branches are built. It may name a difference that their outputs' types don't
  // show, as in "a tensor and an empty optional". The condition is then needed when compiling.
  std::function<std::string()> difference;
};

Values add_branches(Builder& builder, const BranchSpec& spec);

}  // namespace heddle
