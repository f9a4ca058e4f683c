// A graph that is about to run needs fewer flags than one that is only compiled, because its feed says more.
//
//   - A dim that differs between the files of --each gets the range that their headers show.
//   - A dim that only a carried input has, where that input is not given, gets the length of the carried output's.
//
// What --dim or the graph's "dims" says is never changed.
#pragma once

#include "cli/running/setup.h"

namespace heddle::cli {

Setup with_open_dims_settled(Setup setup, const Document& document, const Feed& feed);

// Refuses a carried value whose length changes where the input's is fixed, and says which dim needs a range.
void check_growth(const Graph& graph, const Document& document, const Feed& feed);

}  // namespace heddle::cli
