// Searches for a rule's pattern around one node. From the nodes bound so far it goes to a producer where it can, since
// there is only one, and otherwise tries the users of the value that has the fewest.
#pragma once

#include <optional>
#include <vector>

#include "passes/rewrite/consumers.h"
#include "passes/rewrite/judge.h"
#include "passes/rewrite/match.h"

namespace heddle::rewrite {

class Matcher {
 public:
  Matcher(Builder& builder, Consumers& consumers, Judge& judge)
      : builder_(builder), consumers_(consumers), judge_(judge) {}

  // Of the acceptable matches that have `seed` as the pattern's node `position`, the one whose nodes are earliest in
  // the file, taken in pattern order. The seed must have that node's op.
  std::optional<Match> find(const Rule& rule, size_t position, Node* seed, Trace& trace);

 private:
  // The pattern node to bind next, and the bound variable that it defines or reads.
  struct Step {
    size_t position;
    int variable;
    Value* value;
  };

  void attempt(size_t position, Node* node);
  void extend();
  std::optional<Step> next_step() const;
  void step_to_producer(const Step& step);
  void step_to_users(const Step& step);
  bool cannot_win() const;

  bool bind_node(const PatternNode& pattern, Node* node, bool swapped);
  bool bind_group(const Parameter& parameter, const std::vector<Slot>& slots, std::span<Value* const> values,
                  Node* node);
  bool bind_slot(const Parameter& parameter, const Slot& slot, std::span<Value* const> values, Node* node);
  void bind_once(int variable, Datum datum);

  Builder& builder_;
  Consumers& consumers_;
  Judge& judge_;
  Trace* trace_ = nullptr;
  Match match_;
  std::optional<Match> best_;
  std::vector<int> trail_;  // The variables in the order that they were bound, to undo.
  int64_t attempts_ = 0;
};

}  // namespace heddle::rewrite
