// What was done to a graph, in the terms of the files that asked for it.
//
// A typed graph has forgotten how it was written: shapes are folded, sequences are gone, and a loop may be unrolled.
// A file's nodes, for their part, have no types, and their `$` expressions no values. To write a graph out again takes
// both. So a graph can keep a transcript, to which building it and rewriting it add. It then does so in its regions and
// its ops' definitions too.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/op.h"

namespace heddle {

struct NodeSpec;

// One node of a file, as it was added to the graph.
struct WrittenNode {
  struct Result {
    Values values;  // None if it is absent.
    bool is_list = false;
  };

  std::shared_ptr<const NodeSpec> spec;
  // For a node inside a graph attribute: where it is there. It is added once for each time that a loop is unrolled.
  const NodeSpec* nested = nullptr;
  Request request;              // Its operands run parallel to the spec's. It has no graph attributes.
  const Node* call = nullptr;   // Null for control flow, and for an op on sequences.
  std::vector<Result> results;  // One for each name that it defines.
  std::string scope;
};

struct Firing {
  std::string rule;
  Location location;
  std::vector<WrittenNode> nodes;
  Values operands, interior;
  std::vector<std::pair<Value*, Value*>> results;  // The old value, and the new.
};

// The uses of one value were given to another, by folding, merging or a rule.
struct Forwarding {
  const Value *from, *to;
};

struct Transcript {
  std::vector<WrittenNode> nodes;  // Each after those that it reads.
  std::vector<std::variant<Firing, Forwarding>> rewrites;
};

}  // namespace heddle
