#pragma once

#include "compiler/ir/formula_table.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/growing_value.h"
#include "runtime/program/program.h"

namespace heddle {

// A program that has only the graph's ports and variables, and what binding its inputs takes: sizes and requirements.
Program outline_of(const Graph& graph);
// The same, for a caller that goes on to add formulas of its own to the table. A lowered graph needs the record of
// its values that grow in place.
Program outline_of(const Graph& graph, FormulaTable& formulas, const GrowingValues& growing = {});

// Whether the inputs decide it. Otherwise it waits for a size that a node defines.
bool is_decided_by_inputs(const Requirement& requirement);

}  // namespace heddle
