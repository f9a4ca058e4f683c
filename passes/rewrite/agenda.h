// Which rule to try at which node next: the rule of the highest priority first, at its earliest node. A node stands
// for the matches that have it as the pattern's first node. A failed attempt leaves a note on each thing that it
// looked at, and is made again only when one of those changes.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "passes/rewrite/match.h"

namespace heddle::rewrite {

class Agenda {
 public:
  struct Attempt {
    int rule;  // Its position in the rules, which come in order of priority.
    int node;  // An id.
  };

  Agenda(const Graph& graph, std::span<const Rule> rules);

  // It is taken off the agenda. Nothing if no rule can match anywhere.
  std::optional<Attempt> next();
  void failed(Attempt attempt, const Trace& trace);
  void fired(Attempt attempt);

  void changed(Node* node);
  void lost_use(Value* value);

 private:
  using Attempts = std::vector<Attempt>;
  struct Queue {
    std::vector<std::pair<int, int>> heap;  // The places of nodes.
    std::vector<bool> holds;
  };
  struct Waiting {
    const Op* op;
    Attempts attempts;
  };

  void add(Attempt attempt);
  void wake(Attempts& attempts);
  void wake(const Value* value, const Op* op);

  const Graph& graph_;
  std::unordered_map<const Op*, std::vector<int>> rules_by_op_;
  std::vector<Queue> queues_;
  size_t first_busy_ = 0;
  size_t most_uses_ = 0;  // That a match can make of one value.
  std::vector<Attempts> by_node_;
  std::vector<std::vector<Waiting>> by_value_;
  // Attempts that would have made a cycle are made again when nothing else is left, if anything has fired since.
  Attempts cyclic_;
  bool has_fired_ = false;
};

}  // namespace heddle::rewrite
