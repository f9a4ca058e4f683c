#include "codegen/cpu/extensions.h"

namespace heddle::cpu {

Extensions extensions_in(const loop::Function& function) {
  Extensions used;
  loop::visit(function.body, [&](const loop::Expr& expr) {
    if (expr->kind != loop::ExprKind::Call) return;
    // With VNNI, LLVM makes one instruction of a MultiplyPairs and the addition after it.
    used.byte_dots |=
        expr->intrinsic == loop::Intrinsic::AddByteProducts || expr->intrinsic == loop::Intrinsic::MultiplyPairs;
    used.bf16_dots |= expr->intrinsic == loop::Intrinsic::AddBf16Products;
  });
  return used;
}

std::vector<std::string> features_with(const CpuLevel& level, Extensions used) {
  std::vector<std::string> features = level.features;
  std::erase_if(features, [&](const std::string& feature) {
    return (!used.byte_dots && feature.ends_with("vnni")) || (!used.bf16_dots && feature.ends_with("bf16"));
  });
  return features;
}

}  // namespace heddle::cpu
