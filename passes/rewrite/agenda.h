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
    bool operator==(const Attempt&) const = default;
  };

  Agenda(const Graph& graph, std::span<const Rule> rules);

  // It is taken off the agenda. Nothing if no rule can match anywhere.
  std::optional<Attempt> next();
  void failed(Attempt attempt, const Trace& trace);
  void fired(Attempt attempt);

  void changed(Node* node);
  void lost_use(Value* value);

 private:
  // A list of attempts is the position of its first link, and 0 is the empty one.
  using List = size_t;
  struct Link {
    Attempt attempt;
    List next;
  };
  // One of a value's lists. They are chained in the same way.
  struct Watch {
    const Op* op;
    List attempts;
    size_t next;
  };
  struct Queue {
    std::vector<std::pair<int, int>> heap;  // The places of nodes.
    std::vector<bool> holds;
  };

  void add(Attempt attempt);
  void wait(List& list, Attempt attempt);
  void wake(List& list);
  void wake(const Value* value, const Op* op);
  List* find_list(const Value* value, const Op* op);

  const Graph& graph_;
  std::unordered_map<const Op*, std::vector<int>> rules_by_op_;
  std::vector<Queue> queues_;
  size_t first_busy_ = 0;
  size_t most_uses_ = 0;  // That a match can make of one value.
  std::vector<Link> links_ = {{}};
  std::vector<Watch> watches_ = {{}};
  std::vector<List> by_node_;
  std::vector<size_t> by_value_;
  // Attempts that would have made a cycle are made again when nothing else is left, if anything has fired since.
  List cyclic_ = 0;
  bool has_fired_ = false;
};

}  // namespace heddle::rewrite
