// One right operand whose columns are those of several products' constant weights, in any order.

#pragma once

#include <functional>
#include <optional>
#include <span>

#include "compiler/builder/builder.h"
#include "compiler/ir/advice.h"
#include "compiler/ir/codes.h"
#include "passes/common/callbacks.h"

namespace heddle {

// A product whose weights may be replaced by a part of larger ones.
struct JoinableProduct {
  Node* node;
  Contraction product;
  std::optional<Codes> codes;  // The weights, if pack-codes will repack them.
};

std::optional<JoinableProduct> as_joinable(const Graph& graph, Node* node, const Advice& advice);

// Whether two with the same left operand can be one product.
bool can_join(const JoinableProduct& a, const JoinableProduct& b, const PrecisionOf& precision_of);

// Gives the term for column n of the whole, out of the terms for each part's own columns.
using PartTerm = std::function<Term(size_t part, Term column)>;
using ColumnOrder = std::function<Term(Term n, const PartTerm&)>;

// Adds the joined product, of the shape [1, m, columns], and gives its unrounded sums.
Value* add_joined_product(Builder& builder, std::span<const JoinableProduct> parts, int64_t columns,
                          const ColumnOrder& order);

}  // namespace heddle
