// Adds what a rule has done to a graph's transcript.
#pragma once

#include "passes/rewrite/match.h"
#include "passes/rewrite/replacement.h"

namespace heddle::rewrite {

// The transcript's nodes from `first` on are the replacement's, and move into the firing.
void record_firing(const Match& match, const Replacement& replacement, size_t first, Transcript& transcript);

}  // namespace heddle::rewrite
