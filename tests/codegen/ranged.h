// Checks one program with ranged dims against the evaluator, which is given the same graph with each dim fixed.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/codegen/harness.h"

namespace heddle::testing {

using Ranges = std::map<std::string, SizeRange>;
using Point = std::map<std::string, int64_t>;

CompileRequest request_with(const Ranges& ranges);

// The graph's inputs at these sizes. Each element is a multiple of a half from -4 to 4, so that most sums are exact.
std::vector<NamedTensor> coarse_inputs(std::string_view json, const Point& point, uint64_t seed);

// One session steps at each point in turn, after a step at the top of the range with every float input NaN. This says
// how the first output that is wrong differs, or is empty. A point at which the fixed graph is refused is run, but may
// fail. Without the trial's tolerance, an output may be off by a few roundings of its largest element.
std::string difference_at(std::string_view json, const Ranges& ranges, const std::vector<Point>& points,
                          const Trial& trial, uint64_t seed = 1);
// The same, at sizes that go up and down: odd ones, 1, the lowest, the highest and a mix.
std::string difference_over_range(std::string_view json, const Ranges& ranges, const Trial& trial, uint64_t seed = 1);

}  // namespace heddle::testing
