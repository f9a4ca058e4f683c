// Reading and changing the statements that record a Contraction. The Contractions here have Reads that name values.
#pragma once

#include <optional>

#include "compiler/builder/builder.h"

namespace heddle {

// What the node records. Nothing if it is not a statement, or not a contraction.
std::optional<Contraction> as_contraction(const Node& node);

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
