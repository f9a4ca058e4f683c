// A rule's pattern laid over nodes of the graph, and what a search learns when it finds none.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/builder/builder.h"
#include "passes/rewrite/pattern.h"

namespace heddle::rewrite {

struct Match {
  const Rule* rule = nullptr;
  // By pattern node. While the search goes on, some nodes are null and some variables unset.
  std::vector<Node*> nodes;
  std::vector<bool> swapped;  // The pattern has the node's two inputs the other way round.
  std::vector<std::optional<Datum>> variables;

  bool contains(const Node* node) const;
  // The values that a variable is bound to: none, one, or a list's.
  Values values(int variable) const;
  // The values that come in from outside, and the sizes that its nodes measure.
  Values operands() const;
  Terms defined_sizes() const;
  // The node that the replacement takes its origin from: the one that defines the first result.
  const Node& root() const { return *nodes[rule->variables[rule->results[0].variable].producer]; }
};

// The variables that are bound, for `where` and `$` expressions.
Environment environment_of(const Match& match, Builder& builder);

// How far a failed match got, and why it got no further.
struct NearMiss {
  std::vector<Node*> nodes;  // Those that matched.
  int stage = 0;             // Of two with as many nodes, the later stage is the nearer.
  const Node* blamed = nullptr;
  std::string reason;
};

// What a search records beside its result.
struct Trace {
  // A failed search may succeed once the inputs of one of these nodes change,
  std::vector<Node*> nodes;
  // or one of these values gains a user of that op or, if the op is null, loses a use.
  std::vector<std::pair<Value*, const Op*>> values;
  bool met_cycle = false;  // A change anywhere may undo that.

  bool explains = false;
  std::optional<NearMiss> nearest;

  void clear() {
    nodes.clear();
    values.clear();
    met_cycle = false;
  }

  // Returns false. `reason` gives the text, and is called only when explaining.
  template <class Reason>
  bool refuse(const Match& match, int stage, const Node* blamed, Reason reason) {
    if (explains && is_nearest(match, stage)) note(match, stage, blamed, reason());
    return false;
  }

 private:
  bool is_nearest(const Match& match, int stage) const;
  void note(const Match& match, int stage, const Node* blamed, std::string reason);
};

const Op* op_of(const Node* node);  // Null unless it is a Call.

// For messages: "Mul 'y'", and "'x'" or "the constant 0.5".
std::string label_of(const Node& node);
std::string label_of(const Value* value);

}  // namespace heddle::rewrite
