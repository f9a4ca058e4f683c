#pragma once

#include <memory>
#include <span>

#include "compiler/ops/custom/op_spec.h"
#include "compiler/ops/registry.h"

namespace heddle {

// Checks what can be checked without types, and adds the ops. A body may use ops that come later, but never itself.
void add_custom_ops(Registry& registry, std::span<const std::shared_ptr<const OpSpec>> specs);

}  // namespace heddle
