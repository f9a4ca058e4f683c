// Follows the rows of a large product through the statements that read it, whatever their axes are.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// A statement that reads the large values of one row at a time.
struct RowStatement {
  Node* node;
  Term body;  // With the large maps that follow from no row written out.
  Term row;   // The product's row, in the statement's indices.
  bool is_large = false;
  bool sums_rows = false;  // Those indices are reduced ones.
  // It runs in this one of the loops, or if it is large, in any from this one on.
  int pass = 0;

  // The values of the indices in `row`, by id, at which that is the given one, and whether there are any.
  struct Place {
    Terms indices;
    Term exists;
  };
  std::optional<Place> place_of(Term wanted) const;
};

struct RowFlow {
  Dim rows;
  std::vector<RowStatement> statements;  // In topological order.
  std::map<const Value*, size_t> positions;

  // Null unless the value is one of theirs that has rows.
  const RowStatement* with_rows(const Value* value) const;
};

// Nothing if a large value is needed whole. Products of the same shape count as large too.
std::optional<RowFlow> follow_rows(const Graph& graph, const Node& product);

}  // namespace heddle
