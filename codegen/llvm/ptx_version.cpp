#include "codegen/llvm/ptx_version.h"

#include <algorithm>

namespace heddle {
namespace {

bool is_float8(DType dtype) { return dtype == DType::F8E4M3 || dtype == DType::F8E5M2; }

// From the notes on each instruction in NVIDIA's PTX manual. It is 0 for those that are as old as the GPU.
int first_version_with(const loop::Expr& expr, const Architecture& gpu) {
  if (expr->kind == loop::ExprKind::Cast) {
    const bool converts = is_float8(expr.dtype()) || is_float8(expr->operands[0].dtype());
    return converts && gpu.has(Architecture::kFp8) && gpu.capability < 90 ? 81 : 0;
  }
  if (expr->kind != loop::ExprKind::Call) return 0;
  if (expr->intrinsic == loop::Intrinsic::MmaBytes) return is_float(expr.dtype()) ? 84 : 0;
  if (expr->intrinsic != loop::Intrinsic::Wgmma) return 0;
  return is_integer(expr.dtype()) && dtype_in(*expr, 4) != dtype_in(*expr, 7) ? 84 : 0;
}

}  // namespace

int ptx_version_for(const loop::Function& kernel, const Architecture& gpu) {
  int version = gpu.ptx_version;
  loop::visit(kernel.body, [&](const loop::Expr& expr) { version = std::max(version, first_version_with(expr, gpu)); });
  return version;
}

DType dtype_in(const loop::ExprNode& call, size_t position) {
  return static_cast<DType>(call.operands[position]->value.as_int());
}

}  // namespace heddle
