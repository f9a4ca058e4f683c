#include "passes/rewrite/progress.h"

#include "runtime/support/text.h"

namespace heddle::rewrite {

// One node may rightly be moved past every other, or be unrolled a few thousand times.
Progress::Progress(std::span<const Rule> rules, int64_t node_count)
    : rules_(rules), limit_(5000 + node_count), last_fired_(rules.size()) {}

void Progress::record(const Match& match, std::span<Node* const> made, int64_t growth) {
  last_fired_[match.rule - rules_.data()] = ++firings_;
  if (growth < 0) return;
  // A list that keeps growing would run out of memory before it ran out of firings.
  constexpr int64_t kOperandsPerFiring = 16, kPlaces = 20;
  int64_t operands = 0;
  for (const Node* node : made) operands += std::ssize(node->inputs);
  const int64_t cost = 1 + operands / kOperandsPerFiring;
  charge(accounts_[match.root().origin.order], cost, limit_, match.root());
  charge(total_, cost, kPlaces * limit_, match.root());
}

void Progress::charge(Account& account, int64_t cost, int64_t limit, const Node& root) const {
  if (account.spent <= limit / 2) account.since = firings_;
  account.spent += cost;
  if (account.spent <= limit) return;
  std::vector<const Rule*> culprits;
  for (size_t i = 0; i < rules_.size(); ++i) {
    if (last_fired_[i] >= account.since) culprits.push_back(&rules_[i]);
  }
  const std::string names = join(culprits, ", ", [](const Rule* rule) { return quote(rule->name()); });
  InputError error(culprits.size() == 1
                       ? fmt::format("the rule {} never settles: it keeps matching what it makes", names)
                       : fmt::format("the rules {} never settle: they keep matching what they make", names),
                   culprits[0]->spec->location);
  error.notes.push_back({root.origin.location, "the rewriting goes on and on here"});
  throw InputError(std::move(error));
}

}  // namespace heddle::rewrite
