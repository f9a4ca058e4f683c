#pragma once

#include "compiler/ops/custom/op_spec.h"

namespace heddle {

// Throws an InputError for the faults that need no operands to show: unknown names, and outputs that nothing defines or
// gives a type. So an op is checked even if no node uses it.
void check_definition(const OpSpec& spec);
// The part of that which concerns a body.
void check_body(const OpSpec& spec);

// The input whose shape and dtype an output takes, where nothing else gives them.
std::optional<size_t> default_source(const OpSpec& spec, size_t output);

}  // namespace heddle
