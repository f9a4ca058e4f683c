// What tensor cores multiply, and why some kernels can't use them.
#pragma once

#include <string>

#include "codegen/loop/expr.h"
#include "compiler/ir/kernel.h"

namespace heddle::gpu {

// One row of the table, which holds for mma.sync and for wgmma. On a GPU whose mma.sync is smaller, the emitter makes
// each of these from several.
struct TensorCoreShape {
  DType dtype;          // Of the operands in memory. F32 stands for tf32.
  int64_t depth;        // How many k one instruction covers.
  loop::Intrinsic mma;  // The mma.sync for it.
  bool transposes;      // An operand's tile may be contiguous along its other axis, and not only along k.
  bool truncates;       // The low bits of an element are ignored, so it must be rounded first.
  DType sums = DType::F32;
  // Its sums keep only about 14 bits. So they must be short, and ordinary additions must gather them.
  bool has_short_sums = false;
};

// The dtypes in which tensor cores take a product's operands. They have one size, and only bytes may differ.
struct Factors {
  DType a, b;
};

// The dtype must be in the table.
const TensorCoreShape& tensor_core_shape(DType dtype);

// Why the target has no tensor cores for operands of this precision, which is not F32. If it has, this is empty.
std::string tensor_core_objection(Precision precision, const Target& target);
// Why the kernel's dtypes and precision rule the target's tensor cores out. If they don't, this is empty.
std::string tensor_core_objection(const ContractionKernel& form, const Target& target);
std::string tensor_core_objection(const AttentionKernel& form, const Target& target);

// For a product with no objection: bytes where the GPU multiplies them as they are, and else the dtype_of its
// precision.
Factors factors_of(const ContractionKernel& form, const Target& target);

}  // namespace heddle::gpu
