// The first guess at the bounds that --bound doesn't give. The runner raises one when a step passes it.
//
// The guess is 1024. But every length of a value has that bound, and an Expand to a computed shape of rank 4 would then
// need room for 1024^4 elements. Such a graph gets a smaller guess.
#pragma once

#include "cli/running/setup.h"

namespace heddle::cli {

// As start_compiling. The guess is in the result's request, and one that the setup has already is kept.
Compilation start_with_first_bounds(Setup setup, const Document& document, const Feed& feed, const Target& target = {});

}  // namespace heddle::cli
