// Splitting one index into several axes, and merging several axes into one index.
#pragma once

#include <vector>

#include "compiler/terms/linear.h"
#include "compiler/terms/term.h"

namespace heddle {

struct Axes {
  std::vector<Dims> shapes;  // What each flat index splits into. The new indices are numbered straight through.
  Terms replacements;        // For each flat index.
};

// A flat index leaves divisions in the terms that use it. This finds the fewest axes that need none. So
// with i < batch * tokens * 64, the terms i // (tokens * 64) and i % 64 give the axes [batch, tokens, 64].
Axes split_axes(const Dims& extents, const Terms& roots);

// Makes some axes of a shape the digits of one index, in their order: it sets those entries of `at`, and returns the
// index's extent. So the axes {0, 2} of [2,5,3] become i // 3 and i % 3, for i < 6.
Dim merge_axes(const Dims& shape, const std::vector<int>& axes, int id, Terms& at);

// An offset's parts, from the longest stride to the shortest. Ranged strides count at their capacity, since at the
// usual sizes an axis may have the extent 1, and so the same stride as the axis before it.
std::vector<StridedPart> parts_by_stride(Term offset);

// The entries of a list, in another order.
template <class List>
List pick(const List& list, const std::vector<int>& order) {
  List picked;
  for (const int position : order) picked.push_back(list[position]);
  return picked;
}

}  // namespace heddle
