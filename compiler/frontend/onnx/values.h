// What an ONNX file says about one input or one attribute.
#pragma once

#include "compiler/document/document.h"
#include "compiler/frontend/onnx/tensors.h"

namespace heddle::onnx {

// From a ValueInfoProto.
DeclaredType declared_type(const Message& input);
// A TypeProto as an Optional's attribute spells it: "f32", or "sequence of f32". It is "" for any other type.
inline constexpr std::string_view kSequenceOf = "sequence of ";
std::string held_type(const Message& type);

// Both take an AttributeProto. A graph is not an Attribute, so ask first.
bool holds_graph(const Message& attribute);
Attribute attribute_value(const Message& attribute, TensorReader& tensors);

// What a Constant node with this attribute makes.
Tensor constant_value(std::string_view name, const Attribute& value);

}  // namespace heddle::onnx
