// What is computed at each step of a recurrence: its members, with the maps that they read written into them, and the
// statements that can follow them within the step. A large state that only those statements read is never stored.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

struct Steps {
  enum class Kept : uint8_t { Nothing, Last, All };  // Which of a stage's steps are needed outside.

  struct Stage {
    Value* value;
    Statement statement;  // Its Reads name values, those of stages among them.
    int axis;
    std::vector<int> lane_axes;
    Kept kept = Kept::Nothing;

    // Those that are neither the steps' nor a lane's.
    std::vector<int> inner_axes() const;
  };

  Dim count;
  bool runs_backwards = false;
  // The axes that every stage has, and along which each reads the others only at its own position.
  Dims lanes;
  std::vector<Stage> stages;  // In the order in which a step computes them.
  std::vector<const Node*> sources;

  // Null unless the term reads a stage.
  const Stage* stage_read(Term term) const;
  // The position along the axis after that many steps, and the other way round.
  Term position_at(Term done) const { return runs_backwards ? count - 1 - done : done; }
  std::vector<Node*> outside_readers(const Stage& stage) const;
  // One for each stage that is kept. One of which only the last step is kept has the extent 1 along its axis.
  std::vector<ValueType> result_types() const;
};

Steps gather_steps(const Graph& graph, const Node* recurrence);

}  // namespace heddle
