// Reading and replacing statement nodes. The Reads in these terms name values, as Builder wants them to.
#pragma once

#include "compiler/ir/graph.h"

namespace heddle {

class Builder;

// The statement's body, with Reads that name values in place of the node's inputs.
Term body_of(const Node& statement);
// Adds the statement in the node's stead, and erases the node. These three return the new node, which may be a simpler
// statement or a constant if the result is a few elements that follow from sizes.
Node* replace_statement(Graph& graph, Node* node, Statement statement);
// The same, for a statement that differs only in its body. The new one records no contraction.
Node* replace_body(Graph& graph, Node* node, Term body);
// Gives a node's only output's uses and name to another value, and erases the node.
Node* replace_node(Graph& graph, Node* node, Value* value);

// The value, or a view of it whose dims are spelled as these are. They must be equal to its own wherever it is run.
Value* with_dims(Builder& builder, Value* value, const Dims& dims);

// Whether a node must run after another, or is that one.
bool waits_for(const Graph& graph, const Node& node, const Node& other);

// The node's statement, if it has no reduction. The node may be null, as an input's producer is.
const Statement* as_map(const Node* node);
bool is_sum_of_products(const Node& node);
// The extents of all its indices: its output's, then the reduced ones.
Dims domain_of(const Node& statement);

// A set of indices or of axes, a bit for each. A statement has at most kMaxRank output axes and as many reduced ones.
using IndexSet = uint64_t;
constexpr IndexSet only(int id) { return IndexSet{1} << id; }
IndexSet indices_in(Term term);

// Splits a product into the factors that use none of some indices, and the others. Either may be null.
std::pair<Term, Term> split_product(Term term, IndexSet set, int depth = 0);
// The distinct Reads in a term.
Terms reads_of(Term term);
Terms subscripts_of(Term read);
// Where in its value a Read's element is, in row-major order.
Term offset_of(const Graph& graph, Term read);
bool is_read_of(Term term, const Value* value);
// Whether the term's Reads are in range even without the Selects around them.
bool reads_safely(const Graph& graph, Term term);
bool reads_only_constants(const Graph& graph, Term term);
// The Read that a term is, or widens from a dtype that is only for storage; else null.
Term as_read(Term term);
// The size of the distinct tensors that a term reads, at the usual sizes.
int64_t bytes_read(const Graph& graph, Term term);
// Whether the largest tensor that a part of a statement's body reads is contiguous along the reduced axes.
bool runs_along_memory(const Graph& graph, const Node& node, Term body);

}  // namespace heddle
