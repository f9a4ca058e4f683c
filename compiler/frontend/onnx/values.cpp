#include "compiler/frontend/onnx/values.h"

#include <cstring>

#include "compiler/frontend/onnx/fields.h"
#include "runtime/support/text.h"

namespace heddle::onnx {
namespace {

struct AttributeKind {
  int type;  // AttributeProto.AttributeType.
  int field;
  std::string_view noun;
};

constexpr AttributeKind kAttributeKinds[] = {
    {AttributeProto::kTypeFloat, AttributeProto::kF, "a float"},
    {AttributeProto::kTypeInt, AttributeProto::kI, "an integer"},
    {AttributeProto::kTypeString, AttributeProto::kS, "a string"},
    {AttributeProto::kTypeTensor, AttributeProto::kT, "a tensor"},
    {AttributeProto::kTypeGraph, AttributeProto::kG, "a graph"},
    {AttributeProto::kTypeFloats, AttributeProto::kFloats, "a list of floats"},
    {AttributeProto::kTypeInts, AttributeProto::kInts, "a list of integers"},
    {AttributeProto::kTypeStrings, AttributeProto::kStrings, "a list of strings"},
    {9, AttributeProto::kTensors, "a list of tensors"},
    {10, AttributeProto::kGraphs, "a list of graphs"},
    {11, AttributeProto::kSparseTensor, "a sparse tensor"},
    {12, AttributeProto::kSparseTensors, "a list of sparse tensors"},
    {AttributeProto::kTypeType, AttributeProto::kTp, "a type"},
    {14, AttributeProto::kTypeProtos, "a list of types"},
};

// The earliest files state no type, and the field that is present tells.
const AttributeKind& kind_of(const Message& attribute) {
  const int64_t type = attribute.integer(AttributeProto::kType);
  for (const AttributeKind& kind : kAttributeKinds) {
    if (type == 0 ? attribute.has(kind.field) : type == kind.type) return kind;
  }
  fail_input("its type is number {}, which Heddle doesn't know", type);
}

std::vector<double> floats(const Message& attribute, int field) {
  std::vector<double> values;
  for (const std::string_view piece : attribute.fixed(field, sizeof(float))) {
    for (size_t at = 0; at < piece.size(); at += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, piece.data() + at, sizeof value);
      values.push_back(value);
    }
  }
  return values;
}

}  // namespace

DeclaredType declared_type(const Message& input) {
  const Message type = input.message(ValueInfoProto::kType);
  if (!type.has(TypeProto::kTensorType)) {
    fail_input("expected a tensor, found {}", type.has(TypeProto::kSequenceType)   ? "a sequence"
                                              : type.has(TypeProto::kMapType)      ? "a map"
                                              : type.has(TypeProto::kOptionalType) ? "an optional"
                                                                                   : "no type that Heddle knows");
  }
  const Message tensor = type.message(TypeProto::kTensorType);
  DeclaredType result{.dtype = supported_dtype(tensor.integer(TypeProto::kElemType)),
                      .has_rank = tensor.has(TypeProto::kShape)};
  for (const Message& dim : tensor.message(TypeProto::kShape).messages(TensorShapeProto::kDim)) {
    // Exporters also spell an unknown dim -1 or "?", and two of those need not be equal.
    const std::string_view name = dim.text(TensorShapeProto::kDimParam);
    if (dim.has(TensorShapeProto::kDimValue) && dim.integer(TensorShapeProto::kDimValue) >= 0) {
      result.dims.emplace_back(dim.integer(TensorShapeProto::kDimValue));
    } else if (name.empty() || name == "?" || name == "-1" || name == "None") {
      result.dims.emplace_back(fmt::format("{}.{}", input.text(ValueInfoProto::kName), result.dims.size()));
    } else {
      result.dims.emplace_back(std::string(name));
    }
    if (result.dims.size() > kMaxRank) fail_input("its rank is past the limit of {}", kMaxRank);
  }
  return result;
}

std::string held_type(const Message& type) {
  const bool is_sequence = type.has(TypeProto::kSequenceType);
  const Message item = is_sequence ? type.message(TypeProto::kSequenceType).message(TypeProto::kElemType) : type;
  const std::optional<DType> dtype =
      dtype_from_onnx(item.message(TypeProto::kTensorType).integer(TypeProto::kElemType));
  return dtype ? fmt::format("{}{}", is_sequence ? kSequenceOf : "", name_of(*dtype)) : "";
}

bool holds_graph(const Message& attribute) { return kind_of(attribute).field == AttributeProto::kG; }

Attribute attribute_value(const Message& attribute, TensorReader& tensors) {
  const auto& [type, field, noun] = kind_of(attribute);
  if (field == AttributeProto::kI) return attribute.integer(field);
  if (field == AttributeProto::kS) return std::string(attribute.text(field));
  if (field == AttributeProto::kT) return tensors.dense(attribute.message(field));
  if (field == AttributeProto::kSparseTensor) return tensors.sparse(attribute.message(field));
  if (field == AttributeProto::kInts) return attribute.integers(field);
  if (field == AttributeProto::kFloats) return floats(attribute, field);
  if (field == AttributeProto::kF) {
    const std::vector<double> values = floats(attribute, field);
    return values.empty() ? 0.0 : values.back();
  }
  if (field == AttributeProto::kStrings) {
    const std::vector<std::string_view> texts = attribute.texts(field);
    return std::vector<std::string>(texts.begin(), texts.end());
  }
  fail_input("it holds {}, which Heddle doesn't support", noun);
}

Tensor constant_value(std::string_view name, const Attribute& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  if (const auto* one = std::get_if<int64_t>(&value)) return Tensor::of(Scalar::from_int(*one));
  if (const auto* one = std::get_if<double>(&value)) return Tensor::of(Scalar::from_float(*one, DType::F32));
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) return Tensor::of_ints(*list);
  if (const auto* list = std::get_if<std::vector<double>>(&value)) return Tensor::of_floats(*list);
  fail_input("its attribute {} holds strings, which Heddle doesn't support", quote(name));
}

}  // namespace heddle::onnx
