// Decides which statements share a kernel.
//
// A group has a few flat indices, and each member a position: the element of its own result that it computes at those
// indices. A statement may join if it reads every member at exactly that member's position, so each value is computed
// once, in registers, and views between members don't matter.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/scopes.h"
#include "passes/common/callbacks.h"

namespace heddle {

struct Member {
  Node* node;
  Term position;
  bool per_row = false;     // In a row group: it has one element a row, not one a row and column.
  bool per_column = false;  // In a group of pairs: it is computed for both columns of each, at the product's indices.
};

struct Group {
  enum class Form : uint8_t { Pointwise, Row, Contraction };
  Form form;
  // {elements}, {rows, columns} or {batch, m, n}. Once a map has joined that takes the product's columns in pairs, as
  // pair-columns makes them, it is {batch, m, pairs, results of a pair}.
  Dims domain;
  // Each after those that it reads. They are statements, except that attention may stand in for a product.
  std::vector<Member> members;

  bool has_pairs() const { return form == Form::Contraction && domain.size() == 4; }
};

// A member's own indices, reduced ones included, in terms of its group's.
Terms coordinates(const Group& group, const Member& member);

// A term of the product's indices, at one column of the pair at which a group of pairs stands.
Term at_side(const Group& group, Term term, int side);

struct GroupingOptions {
  bool fuse;             // If it is false, each statement is alone in its group.
  const Scopes& scopes;  // They say which statements belong to micro-batches.
  const OnRefusal& on_refusal;
  bool pairs_columns;  // As in the Advice.
};

// Every statement is in one group, and the groups form no cycle, even through the nodes that define the sizes they use.
std::vector<Group> form_groups(const Graph& graph, const GroupingOptions& options);

}  // namespace heddle
