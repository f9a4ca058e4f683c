// Which version of PTX a kernel is written in. A later one needs a later driver, so each kernel gets the first that
// knows both its GPU and its instructions.
#pragma once

#include "codegen/loop/function.h"
#include "runtime/cuda/architectures.h"

namespace heddle {

// 84 for PTX 8.4.
int ptx_version_for(const loop::Function& kernel, const Architecture& gpu);

// The dtype that a constant operand of an intrinsic names.
DType dtype_in(const loop::ExprNode& call, size_t position);

}  // namespace heddle
