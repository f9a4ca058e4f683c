// `bench --tune`: times each of a graph's distinct kernels alone, on random data, with every config that takes it.
#pragma once

#include "cli/commands.h"

namespace heddle::cli {

// Replaces the file's entries for the device's target. It fails if a config's results differ from the usual one's.
Outcome tune(const Options& options);

}  // namespace heddle::cli
