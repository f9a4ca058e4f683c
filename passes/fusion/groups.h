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
  bool per_row = false;  // In a row group: it has one element a row, not one a row and column.
};

struct Group {
  enum class Form : uint8_t { Pointwise, Row, Contraction };
  Form form;
  Dims domain;  // {elements}, {rows, columns} or {batch, m, n}.
  // Each after those that it reads. They are statements, except that attention may stand in for a product.
  std::vector<Member> members;
};

// A member's own indices, reduced ones included, in terms of its group's.
Terms coordinates(const Group& group, const Member& member);

struct GroupingOptions {
  bool fuse;             // If it is false, each statement is alone in its group.
  const Scopes& scopes;  // They say which statements belong to micro-batches.
  const OnRefusal& on_refusal;
};

// Every statement is in one group, and the groups form no cycle, even through the nodes that define the sizes they use.
std::vector<Group> form_groups(const Graph& graph, const GroupingOptions& options);

}  // namespace heddle
