// Chooses a model's opset, and spells every node in it.
//
// An ONNX model has one opset, but its nodes may come from files that have several, and Heddle's ops take more than
// ONNX's do. The opset stays the document's if every node can be spelled in that, and is otherwise the first later one
// in which they can.
#pragma once

#include "compiler/exporting/model.h"

namespace heddle::exporting {

// Each attribute then has the kind that ONNX gives it. What no opset can express is an InputError that says why.
void settle_opset(Model& model);

// Whether it is in ONNX's own domain.
bool is_standard(const Op& op);

}  // namespace heddle::exporting
