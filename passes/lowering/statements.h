// Reading and replacing statement nodes. Here a Read's id is its value's, as Builder takes them, so that terms from
// different nodes can be mixed.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

Term body_of(const Node& statement);
// Adds the statement in the node's stead, and erases the node.
void replace_statement(Graph& graph, Node* node, Statement statement);
// Gives a node's only output's uses and name to another value, and erases the node.
void replace_node(Graph& graph, Node* node, Value* value);

// The distinct Reads in a term.
Terms reads_of(Term term);
Terms subscripts_of(Term read);
// The Read that a term is, or widens from a half float; else null.
Term as_read(Term term);
// The size of the distinct tensors that a term reads.
int64_t bytes_read(const Graph& graph, Term term);

}  // namespace heddle
