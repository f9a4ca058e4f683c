// Finds convolutions by structure: a sum of an image times a weight, in which some subscript of the image moves both
// with a result axis that the weight ignores, a place, and with a reduced one, a tap. The weight also has an index that
// is no tap: a filter, or a channel that is summed.
#pragma once

#include <optional>

#include "passes/common/statements.h"

namespace heddle {

// Its terms use the statement's own indices, and their Reads name values.
struct Convolution {
  Value* image;
  Terms subscripts;
  Term condition;  // Where it is false, the image counts as zero.
  Term weight;     // A Read, perhaps widened.

  IndexSet places, taps;
  IndexSet filters;   // The result axes that the weight uses. There are none if it has a single filter.
  IndexSet groups;    // The filters that the image uses too.
  IndexSet channels;  // The axes of the image that move only with the weight.

  bool is_depthwise() const { return filters != 0 && filters == groups; }
  // Whether the condition says no more and no less than that the subscripts are in the image.
  bool is_zero_padded() const;
};

std::optional<Convolution> as_convolution(const Graph& graph, const Node& node);

// The Read that an operand is, or widens from a half float or a shorter integer; else null.
Term read_behind(Term operand);

// An element of a value that zeros surround.
Term read_padded(const Value* value, const Terms& subscripts);

// The axes below `rank`, with those of a set moved to the end.
std::vector<int> order_with_last(int rank, IndexSet last);
// Whether moving these axes to the end would move no element.
bool are_last(const Dims& shape, IndexSet axes);
// How many elements these axes span.
Dim extent_of(const Dims& shape, IndexSet axes);

}  // namespace heddle
