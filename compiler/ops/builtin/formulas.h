// Proves that a length follows from sizes although the operands that give it are data.
//
//   start = Clip(i, 0, 6)
//   y = Slice(x, start, Add(start, 4))      has 4 elements for any i, if x has at least 10
//
// An op sees `start` and the sum as two unrelated operands. Here they are spelled out through the nodes that made them,
// so that what they share cancels.
#pragma once

#include <initializer_list>
#include <vector>

#include "compiler/builder/builder.h"

namespace heddle::builtin {

// For each of these operands, which are small and of fixed size, its elements as i64s. The Reads in them stand for
// unknown numbers and name no value, so these terms serve for proofs, and never for a statement.
std::vector<Terms> formulas_of(Expansion& e, std::initializer_list<size_t> inputs);

}  // namespace heddle::builtin
