// Two shortcuts in the gradient of attention, after which every sum over its scores is a matrix product.
//
//   p = exp(score - top) / total      The result doesn't depend on `top`, so that gets no gradient.
//   y = sum(key: p * v)               The gradient of `total` is -sum(n: dy * y) / total, which needs no scores.
//
// Both hold only if nothing else that has a gradient reads the softmax's parts.
#pragma once

#include <vector>

#include "compiler/builder/builder.h"
#include "passes/attention/match.h"
#include "passes/autodiff/spread.h"

namespace heddle::autodiff {

// Replaces each Softmax of an attention by its statements. Its own gradient would sum over the scores.
void open_attention(Graph& graph);

// Nothing unless the node is the largest score of an attention that divides by its total.
std::optional<AttentionMatch> divided_attention(Graph& graph, Node* top);

// The nodes between the products and the result.
std::vector<Node*> inner_nodes(const AttentionMatch& attention);

// For an attention whose output divides.
Gradient gradient_of_total(Builder& builder, const AttentionMatch& attention, const Value* of_output);

}  // namespace heddle::autodiff
