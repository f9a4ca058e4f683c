// What is known of a score's masks when compiling.
#pragma once

#include <map>

#include "compiler/ir/graph.h"

namespace heddle {

// Writes masks as arithmetic on indices, so that they take no memory and their band shows.
class MaskExpander {
 public:
  explicit MaskExpander(const Graph& graph) : graph_(graph) {}

  // Writes out the regular constants that the score reads, and its cheap maps of `least_size` elements or more, at the
  // usual sizes.
  Term expand(Term score, Dim least_size);

 private:
  Term expand_constants(Term term);

  const Graph& graph_;
  std::map<ValueId, Term> constants_;  // In their own indices. Null if it has no pattern.
};

// As AttentionKernel has it: only the keys in [begin, end) take part, with this score.
struct Band {
  Term begin, end, score;
};

// The bounds don't fall as `position`, an Index or 0, grows. `dtype` is the one that holds Q and K. Without
// it, only -inf hides a key.
Band extract_band(const Graph& graph, Term score, Term key, Term position, std::optional<DType> dtype);

// Whether a score is the product, scaled, shifted or capped by moderate constants, so that nothing in it hides a key.
bool is_ordinary(Term score);

}  // namespace heddle
