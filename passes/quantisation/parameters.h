// What the passes for quantised graphs can learn about scales, zero points and weights when compiling, and how they
// keep arithmetic on those out of a step. The Reads in these terms name values.
#pragma once

#include <optional>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/terms/integers.h"

namespace heddle {

// Whether any node of the graph or of its regions reads a tensor of bytes.
bool reads_bytes(const Graph& graph);

// Bounds on an integer term that are tighter than its own, since they follow the statements that it reads. They also
// come from the elements of each constant that has at most `most_scanned`.
Range traced_range(const Graph& graph, Term term, int64_t most_scanned = 0);

// Whether the term is the same in every step.
bool is_constant_term(const Graph& graph, Term term);
// Such a term as a Read of a table that is computed once, or as itself if it is a number or a Read already. It is null
// if the table would be larger than the constants that the term reads.
Term tabulated(Builder& builder, Term term);
// The term with each of its largest constant parts tabulated, where that is possible.
Term with_constants_tabulated(Builder& builder, Term term);
// All the values that a constant term takes, if they are few enough to compute now.
std::optional<std::vector<double>> values_of(Builder& builder, Term term);

}  // namespace heddle
