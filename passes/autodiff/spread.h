// The transpose of a read: it adds each step's share to the gradient of the element that the step read.
#pragma once

#include "compiler/builder/builder.h"
#include "passes/autodiff/derivative.h"

namespace heddle::autodiff {

// A gradient, or a part of one. It has its value's shape, and its dtype or a half float that widens to the same.
struct Gradient {
  Value* value = nullptr;
  // Over its own indices: it is zero unless these hold, because a select did not choose the element. Maps further up
  // keep to them, so that Where(x > 0, Log(x), 0) has no NaN in its gradient.
  Terms guards;
};

// The steps of the statement that a share comes from.
struct Steps {
  Dims extents;
  Term product;  // If the statement is a sum: the share's value by Zeros::Multiply, in case it can be a contraction.
  size_t idle_guards = 0;  // This many of the share's first guards needn't be tested: its value is zero there anyway.
  bool may_scatter = true;
};

// One statement where the subscripts can be inverted, and else a scatter, which adds in a fixed order. Where a scatter
// is not allowed, or would store an outer product for each step, each element instead sums the steps that chose it.
Gradient spread(Builder& builder, const Share& share, const Steps& steps);

}  // namespace heddle::autodiff
