// Heddle reads some spellings that ONNX doesn't have. This gives each node the one that ONNX asks for in every opset.
#pragma once

#include "compiler/exporting/model.h"

namespace heddle::exporting {

// The node is one of ONNX's, in this block. Any nodes that it adds there are in no order.
void spell_strictly(Model& model, Block& block, PlainNode& node);

}  // namespace heddle::exporting
