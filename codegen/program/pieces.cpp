#include "codegen/program/pieces.h"

#include <variant>

#include "compiler/ir/kernel.h"

namespace heddle {

std::optional<int64_t> start_of_piece(const Node& node) {
  const auto* call = node.as<KernelCall>();
  const auto* kernel = call ? std::get_if<PointwiseKernel>(&call->kernel->form) : nullptr;
  if (!kernel || node.inputs.size() != 1 || kernel->stores.size() != 1 || !call->sites.empty()) return std::nullopt;
  const Value *whole = node.inputs[0], *piece = node.outputs[0];
  if (!whole->type.is_fixed() || !piece->type.is_fixed()) return std::nullopt;
  const DType dtype = piece->dtype();
  const int64_t room = (whole->type.size() - piece->type.size()).fixed();
  if (piece->output_uses == 0 || room <= 0 || whole->dtype() != dtype) return std::nullopt;

  const Store& store = kernel->stores[0];
  const Term element =
      is_storage_only(dtype) && store.value.kind() == TermKind::Cast ? store.value.operand(0) : store.value;
  if (element.kind() != TermKind::Read) return std::nullopt;
  const std::optional<int64_t> start = (element.operand(0) - store.offset).as_int();
  return start && *start >= 0 && *start <= room ? std::optional(*start * size_of(dtype)) : std::nullopt;
}

}  // namespace heddle
