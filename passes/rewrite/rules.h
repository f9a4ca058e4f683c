// Applies a module's rewrite rules, and says what they did.
#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/module.h"

namespace heddle {

struct RuleOptions {
  std::vector<std::string> disabled;
  // The name of a rule whose firings and near misses are wanted, or "".
  std::string explain;
  // Evaluates both sides of every match: on `inputs`, if those are all of the graph's, and else on random and on
  // awkward values.
  bool verify = false;
  std::vector<NamedTensor> inputs;
  uint64_t seed = 0;
};

struct RuleCount {
  std::string name;
  int64_t fired = 0;
};

// Something that a rule did or didn't do at a node. `text` is a whole message: "fired at Mul 'y', replacing ...".
struct RuleRemark {
  std::string rule;
  Location location;
  std::string text;
};

struct RuleReport {
  std::vector<RuleCount> counts;  // Every rule, disabled or not, in file order.
  // Of the rule to explain. Near misses are those of the graph that is left.
  std::vector<RuleRemark> firings, near_misses;
  // Of verification: how many matches were compared, the first counterexample of each rule that has one, and the
  // first match of each that couldn't be compared.
  int64_t verified = 0;
  std::vector<RuleRemark> counterexamples, unverified;
};

// Folds small constants, merges duplicates, removes dead nodes and applies rules, until nothing changes. Throws an
// InputError for an unknown name in the options, a replacement of another type, and rules that never settle.
RuleReport apply_rules(Module& module, const RuleOptions& options = {});

// "file:line:column: rule 'name' text", and a newline.
std::string to_string(const RuleRemark& remark);

}  // namespace heddle
