// A layout's spelling in a graph file.
#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// From "split(AXIS)", "replicate" or "partial" for each axis of a mesh, for a value of this rank.
Shard parse_shard(const std::vector<std::string>& layout, int rank);
std::string to_string(const Shard& shard);  // "[split(0), replicate]"

}  // namespace heddle
