// Recognises a sum of products in which a key from data chooses the weights of each row, or the result that it adds to.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// Its terms are in the statement's indices, and its lists name those.
//
//   Rows    y[rows, columns] = sum(others: a(rows, others) * b(key(rows), others, columns))
//   Terms   y[group, others, columns] = sum(rows: select(key(rows) == group, a(rows, others) * b(rows, columns), 0))
struct GroupedProduct {
  Segments::Axis axis;
  Term key;
  int64_t groups;
  Term guard;  // A row adds nothing unless this holds, and then its key is in range.
  Term a, b;
  std::vector<int> rows, columns, others;  // With Rows, some of the rows' axes may be summed too.
  int group_axis = 0;
};

// It gives nothing where sorting would not pay.
std::optional<GroupedProduct> match_grouped_product(const Graph& graph, const Node& node);

}  // namespace heddle
