// Puts what a rule did, and nearly did, into words.
#pragma once

#include <vector>

#include "passes/rewrite/matcher.h"
#include "passes/rewrite/rules.h"

namespace heddle::rewrite {

RuleRemark describe_firing(const Match& match);

// If `rule` could fire at nodes that `winner` is about to take, says so.
std::optional<RuleRemark> describe_defeat(const Rule& rule, const Match& winner, Matcher& matcher);

// Tries the pattern from every node that has one of its ops. Of the failures that share a node only the nearest is
// kept, and of the rest those that got about halfway. If none did and the rule never fired, the best few stand in.
std::vector<RuleRemark> find_near_misses(const Rule& rule, bool has_fired, const Graph& graph, Matcher& matcher);

}  // namespace heddle::rewrite
