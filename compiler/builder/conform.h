// Where a value must have a stated type, as a carried value and a variable's update must. Two ranged dims can be equal
// and be spelled differently, or be equal at only some sizes.
#pragma once

#include <functional>
#include <string>

#include "compiler/builder/builder.h"

namespace heddle {

// The condition on sizes under which two types are the same. It is plain false if their dtypes or ranks differ.
Term type_equality(const ValueType& a, const ValueType& b);

// The value with exactly this type, through a copy if its own is spelled differently. It requires that the two are the
// same.
Value* conformed(Builder& builder, Value* value, const ValueType& type, const std::function<std::string()>& message);

}  // namespace heddle
