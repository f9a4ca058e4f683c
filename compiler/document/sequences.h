// ONNX's sequences and optionals, which exist only while a file's nodes are added to a graph. A sequence is a list of
// values. An optional is what it holds, or is absent. So a length and a position must be known when compiling, and most
// of these ops add nothing:
//
//   s = SplitToSequence(x, 2)                     %s.0, %s.1 = Split(%x, [2, 2])
//   a = SequenceAt(s, -1)             becomes     %y = Relu(%s.1)
//   y = Relu(a)
//
// SequenceMap has a graph attribute, and is in control_flow.h.
#pragma once

#include <string_view>

#include "compiler/builder/builder.h"
#include "compiler/document/document.h"
#include "compiler/expr/evaluate.h"

namespace heddle {

bool is_sequence_op(std::string_view name);
// Whether the op's results are sequences, whatever its operands are.
bool makes_sequences(std::string_view name);
// Whether the node is an op on sequences, or is the Identity of a sequence or of an empty optional.
bool works_on_sequences(const NodeSpec& spec, const Request& request);
// Gives the one output of such a node.
Datum add_sequence_op(Builder& builder, Request request);

}  // namespace heddle
