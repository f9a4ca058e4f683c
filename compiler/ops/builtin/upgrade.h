// Pieces for respelling a request of an older opset as the latest.
#pragma once

#include <optional>
#include <string_view>

#include "compiler/ir/op.h"

namespace heddle::builtin {

// Moves the attributes that later became operands, and drops those that lost their meaning.
void upgrade_attributes(Request& request);

// Removes an attribute from the request. Monostate if it wasn't there.
Attribute take_attribute(Request& request, std::string_view name, AttributeType type);
int64_t take_integer(Request& request, std::string_view name, int64_t fallback);
void add_attribute(Request& request, std::string_view name, Attribute value);
void rename_option(Request& request, std::string_view attribute, std::string_view from, std::string_view to);
bool has_attribute(const Request& request, std::string_view name);
void respell_as(Request& request, std::string_view op);
// Nothing if the operand is absent or a list, which the builder reports.
std::optional<ValueType> operand_type(const Request& request, size_t position);

}  // namespace heddle::builtin
