// Chooses live sizes at which to try a match of a ranged graph.
#pragma once

#include <vector>

#include "compiler/terms/sizes.h"
#include "passes/rewrite/match.h"

namespace heddle::rewrite {

// Those that the matched nodes and their operands use, but for the ones that those nodes measure.
Terms sizes_given_to(const Match& match);

// Near the low ends, small and odd, and last the usual ones, as far as each can be made to meet the graph's
// requirements. Each has every size of the graph that the match doesn't measure. A match with no sizes gets only one.
std::vector<LiveSizes> sample_sizes(const Graph& graph, const Match& match);

// The term with numbers in place of the sizes that are there.
Term at_sizes(Term term, const LiveSizes& sizes);

}  // namespace heddle::rewrite
