// One fuzz target for each parser of ours. A target may refuse its input; any other error, or a crash, is a bug.
#pragma once

#include <span>
#include <string_view>

#include "runtime/support/files.h"

namespace heddle::testing {

struct FuzzTarget {
  std::string_view name;  // Also its folder of seeds, in testdata/fuzz/.
  void (*read)(const Bytes& input);

  bool accepts(const Bytes& input) const;
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace heddle::testing
