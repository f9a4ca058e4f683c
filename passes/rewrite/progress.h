// Stops rules that never settle. Any endless run has endlessly many firings that don't shrink the graph. Each is
// charged to the node of the file that its result descends from, so a loop in one place is caught soon however large
// the graph is.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "passes/rewrite/match.h"

namespace heddle::rewrite {

class Progress {
 public:
  Progress(std::span<const Rule> rules, int64_t node_count);

  // `made` are the firing's new nodes, and `growth` the change in live ones. Throws an InputError that names the rules.
  void record(const Match& match, std::span<Node* const> made, int64_t growth);

 private:
  struct Account {
    int64_t spent = 0;
    int64_t since = 0;  // The firing at which half of the limit was spent.
  };

  void charge(Account& account, int64_t cost, int64_t limit, const Node& root) const;

  std::span<const Rule> rules_;
  int64_t limit_;
  int64_t firings_ = 0;
  std::vector<int64_t> last_fired_;
  std::unordered_map<int, Account> accounts_;
  Account total_;
};

}  // namespace heddle::rewrite
