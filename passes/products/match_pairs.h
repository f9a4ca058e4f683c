// Recognises the maps that read a row of products' results two columns at a time. The columns of a pair are either the
// same column of two products, or one run apart in one product:
//
//     | run: first sides | run: second sides | run: first sides | run: second sides | ...

#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// A map, with those before it inlined as far back as some products.
struct ExpandedMap {
  Node* map;
  Term body;
  Values products;  // Those that the body reads. Each is [1, m, n], with the same m and n.
};

struct PairReader {
  // The ids of the indices in `results`.
  enum Axis : uint8_t { kRow = 1, kRun = 2, kResult = 3, kPair = 4 };

  Node* map;
  Values products;  // For the first side and for the second.
  int64_t run = 0;
  int64_t first_run = 0, runs = 0;  // It reads this many pairs of runs, which kRun counts from 0.
  Terms results;                    // One or two for each pair, of Locals 0 and 1, which are the two sides' values.
  // Where each element of the map lies among the results of all of the product's pairs: [m, runs, results, run].
  Term position;
};

std::optional<PairReader> match_pairs(const Graph& graph, const ExpandedMap& expanded);

}  // namespace heddle
