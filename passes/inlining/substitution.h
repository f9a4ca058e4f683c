// Fusion by substitution: a read of a map becomes the map's body at those subscripts. It suits producers that are not
// read one to one. Those that are join their consumer's kernel in form-kernels, where they are computed once.
#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace heddle {

// A larger body stays where it is, which keeps kernels, and the time to compile, bounded.
constexpr size_t kLargestInlined = 200;

// What writing an element and reading it again costs, in additions.
constexpr int64_t kRoundTripCost = 8;

// The statement that makes a value, if it is a map that is neither staged nor too large. Else null.
const Statement* inlinable_map(const Value* value);
// The Read whose elements such a map only moves, or widens from narrow floats. Null if it does more.
Term copied_read(const Value* value);
// Whether such a map only moves the elements of one tensor, from places that data chooses, as a Gather does.
bool is_lookup(const Value* value);
// The arithmetic on data, and the reads, for one element, in additions. Arithmetic on sizes alone is the same for all
// elements, and counts as free.
int64_t cost_of(Term body);

using ValueTest = std::function<bool(const Value*)>;
// Replaces the reads of the maps that `chosen` accepts, where that is safe. A half float is rounded unless `stays_wide`
// accepts it, and a small float always is.
Term inline_reads(const Graph& graph, Term body, const ValueTest& chosen, const ValueTest& stays_wide = {});

// Gives each statement, in order, the body that `change` returns, and removes the maps that are no longer read.
void change_bodies(Graph& graph, const std::function<Term(const Node&, Term)>& change);

}  // namespace heddle
