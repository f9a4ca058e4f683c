// Writes one sum over attention's scores as a ChainKernel, whose Reads still name values.
#pragma once

#include <optional>
#include <vector>

#include "compiler/builder/builder.h"
#include "passes/attention/fuse_chains.h"

namespace heddle {

struct Chain {
  struct Result {
    Node* node;
    // The kernel stores this many parts of each element. They come from the summed axes other than the keys, such as
    // the heads that share a key.
    Dim parts;

    ValueType stored_type() const;
    // The node's own value, from what the kernel stored.
    Value* finish(Builder& builder, Value* stored) const;
  };

  ChainKernel form;
  std::vector<Result> results;  // One for each of its sums.
  DType weight_dtype;           // What the graph rounds the weights to.
  Precision allowed;
};

// It also takes the largest of some bools, which says whether any holds.
std::optional<Chain> match_chain(const Graph& graph, Node& sum, const ChainSetting& setting);

}  // namespace heddle
