// Reading and changing the statements that record a Contraction. The Contractions here have Reads that name values.
//
// The statement of a product with segments is a plain one, which finds each place's group in the table:
//
//   Rows    y[0, m, n] = sum(k: a(group_at(m), m, k) * b(group_at(m), k, n))
//   Terms   y[g, m, n] = sum(k: select(group_at(k) == g, a(m, k), 0) * select(group_at(k) == g, b(k, n), 0))
#pragma once

#include <optional>

#include "compiler/builder/builder.h"

namespace heddle {

// What the node records. Nothing if it is not a statement, or not a contraction.
std::optional<Contraction> as_contraction(const Node& node);

// The body of its statement.
Term body_of(const Graph& graph, const Contraction& product);
Value* add_contraction(Builder& builder, DType dtype, const Contraction& product);
// Replaces a contraction by one with the same extents and other operands.
void set_operands(Graph& graph, Node* node, const Contraction& product);

// With one row there is no reuse for tiles to win, and a row kernel fuses more. Only weights gain, by being packed.
// A product that may have more rows is worth it, since its kernel can still run as rows in a step that has one.
bool is_worth_tiling(const Graph& graph, const Contraction& product);

// The only code that decides whether a statement is a contraction. It records one if the statement has that form and is
// worth tiling. A pass that gives a statement a new body after find-contractions must call it.
void record_contraction(const Graph& graph, Node& node, bool b_is_packed = false);

}  // namespace heddle
