// Lets a counted loop stay a loop when a Slice in it moves with the iteration.
//
//   Slice(x, [i * 4], [i * 4 + 4])   becomes   y[j] = x[i * 4 + j]
//
// A Slice clamps its bounds, so its length may change from one iteration to the next even if their difference doesn't.
// It is taken here only if the trip count proves that no bound is ever clamped.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "compiler/builder/builder.h"

namespace heddle {

// Where the inputs of one branch or body come from.
struct Nesting {
  const Nesting* outer = nullptr;
  std::unordered_map<const Value*, const Value*> captured;  // The outer graph's value for each that it supplies.
  const Value* iteration = nullptr;                         // In a loop that has a limit.
  std::function<std::optional<Dim>()> limit;                // If that follows from constants and sizes.
};

// Adds the node if it is such a Slice, and returns its result. Otherwise it returns null, and may leave unused nodes.
Value* add_moving_slice(Builder& builder, const Request& request, const Nesting& nesting);

}  // namespace heddle
