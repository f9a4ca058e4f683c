// Converting between f32 and the 8-bit floats, which LLVM holds as i8s. These take scalars or vectors, give what
// Scalar::to does, and use only instructions that every target has for whole vectors.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "runtime/tensor/dtype.h"

namespace heddle {

llvm::Value* widen_byte_float(llvm::IRBuilder<>& ir, llvm::Value* bytes, DType from);
llvm::Value* narrow_to_byte_float(llvm::IRBuilder<>& ir, llvm::Value* value, DType to);

}  // namespace heddle
