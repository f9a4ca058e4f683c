// The record of an input and an output of a graph that are to be one buffer. The pass grow-in-place makes it, and code
// generation turns it into a program's Growth.
#pragma once

#include <vector>

#include "compiler/terms/dim.h"

namespace heddle {

// In the graph both values have one type, whose `axis` is as long as the output can ever be. So only this record still
// has the types that the caller sees.
struct GrowingValue {
  int input = 0, output = 0;  // Positions among the graph's arguments and its results.
  int axis = 0;
  ValueType input_type, output_type;
};

using GrowingValues = std::vector<GrowingValue>;

}  // namespace heddle
