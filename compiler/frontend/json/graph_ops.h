// Ops that are other graph files.
//
//   "ops": {"acme.Encoder": {"graph": "encoder.onnx"}}
//
// Such an op gets a body, so it can stand anywhere. But where a graph's own nodes use it, they are replaced by the
// file's nodes as soon as the graph is read. Rules, gradients, scopes and every flag that names a value then reach
// inside it:
//
//   h = acme.Encoder(x)     becomes     h/x = Identity(x)       which checks the type that the file declares
//                                       h/z = MatMul(h/x, w)    the file's constants join the graph's
//                                       h = Relu(h/z)
#pragma once

#include "compiler/document/document.h"

namespace heddle {

// The nodes of one op share its constants. Each keeps its name, or if that is taken gets the op's in front of it.
void inline_graph_ops(Document& document);

}  // namespace heddle
