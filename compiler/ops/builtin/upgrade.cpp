#include "compiler/ops/builtin/upgrade.h"

#include <algorithm>

#include "compiler/ops/registry.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

struct OldAttribute {
  std::string_view op;
  int until;  // The first opset without it.
  std::string_view name;
  AttributeType type;
  int operand;  // The position that it moved to.
};

constexpr int kDropped = -1;

constexpr OldAttribute kOldAttributes[] = {
    {"BatchNormalization", 7, "is_test", AttributeType::I64, kDropped},
    {"Clip", 11, "min", AttributeType::F32, 1},
    {"Clip", 11, "max", AttributeType::F32, 2},
    {"Dropout", 7, "is_test", AttributeType::I64, kDropped},
    {"Dropout", 12, "ratio", AttributeType::F32, 1},
    {"GRU", 7, "output_sequence", AttributeType::I64, kDropped},
    {"Gemm", 7, "broadcast", AttributeType::I64, kDropped},
    {"LSTM", 7, "output_sequence", AttributeType::I64, kDropped},
    {"Pad", 11, "pads", AttributeType::I64s, 1},
    {"Pad", 11, "value", AttributeType::F32, 2},
    {"RNN", 7, "output_sequence", AttributeType::I64, kDropped},
    {"ReduceL1", 18, "axes", AttributeType::I64s, 1},
    {"ReduceL2", 18, "axes", AttributeType::I64s, 1},
    {"ReduceLogSum", 18, "axes", AttributeType::I64s, 1},
    {"ReduceLogSumExp", 18, "axes", AttributeType::I64s, 1},
    {"ReduceMax", 18, "axes", AttributeType::I64s, 1},
    {"ReduceMean", 18, "axes", AttributeType::I64s, 1},
    {"ReduceMin", 18, "axes", AttributeType::I64s, 1},
    {"ReduceProd", 18, "axes", AttributeType::I64s, 1},
    {"ReduceSum", 13, "axes", AttributeType::I64s, 1},
    {"ReduceSumSquare", 18, "axes", AttributeType::I64s, 1},
    {"Slice", 10, "starts", AttributeType::I64s, 1},
    {"Slice", 10, "ends", AttributeType::I64s, 2},
    {"Slice", 10, "axes", AttributeType::I64s, 3},
    {"Split", 13, "split", AttributeType::I64s, 1},
    {"Squeeze", 13, "axes", AttributeType::I64s, 1},
    {"TopK", 10, "k", AttributeType::I64, 1},
    {"Unsqueeze", 13, "axes", AttributeType::I64s, 1},
    {"Upsample", 9, "scales", AttributeType::F32s, 1},
};

// A single float takes the dtype of the data that it goes with.
Tensor as_operand(const Attribute& value, const Request& request) {
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) return Tensor::of_ints(*integers);
  if (const auto* floats = std::get_if<std::vector<double>>(&value)) return Tensor::of_floats(*floats);
  if (const auto* integer = std::get_if<int64_t>(&value)) return Tensor::of_ints({*integer});
  const DType dtype = operand_type(request, 0).value_or(ValueType{}).dtype;
  return Tensor::of(Scalar::from_float(std::get<double>(value), dtype));
}

}  // namespace

void upgrade_attributes(Request& request) {
  for (const OldAttribute& old : kOldAttributes) {
    if (request.opset >= old.until || old.op != request.op->name) continue;
    const Attribute value = take_attribute(request, old.name, old.type);
    if (std::holds_alternative<std::monostate>(value) || old.operand == kDropped) continue;
    if (request.operands.size() <= old.operand) request.operands.resize(old.operand + 1);
    if (!std::holds_alternative<std::monostate>(request.operands[old.operand])) {
      fail_input("{} is given twice, as an attribute and as an operand", quote(old.name));
    }
    request.operands[old.operand] = as_operand(value, request);
  }
}

Attribute take_attribute(Request& request, std::string_view name, AttributeType type) {
  const auto found = std::ranges::find(request.attributes, name, &NamedAttribute::name);
  if (found == request.attributes.end()) return {};
  const NamedAttribute taken = std::move(*found);
  request.attributes.erase(found);
  return blamed_on(taken.location, "attribute " + quote(name) + ": ", [&] { return convert(taken.value, type); });
}

int64_t take_integer(Request& request, std::string_view name, int64_t fallback) {
  const Attribute value = take_attribute(request, name, AttributeType::I64);
  return std::holds_alternative<int64_t>(value) ? std::get<int64_t>(value) : fallback;
}

void add_attribute(Request& request, std::string_view name, Attribute value) {
  request.attributes.push_back({.name = std::string(name), .value = std::move(value)});
}

void rename_option(Request& request, std::string_view attribute, std::string_view from, std::string_view to) {
  for (NamedAttribute& given : request.attributes) {
    auto* text = std::get_if<std::string>(&given.value);
    if (given.name == attribute && text != nullptr && *text == from) *text = to;
  }
}

bool has_attribute(const Request& request, std::string_view name) {
  return std::ranges::count(request.attributes, name, &NamedAttribute::name) != 0;
}

void respell_as(Request& request, std::string_view op) { request.op = Registry::builtins().get(op); }

std::optional<ValueType> operand_type(const Request& request, size_t position) {
  if (position >= request.operands.size()) return std::nullopt;
  const Operand& operand = request.operands[position];
  if (const auto* value = std::get_if<Value*>(&operand); value != nullptr && *value != nullptr) return (*value)->type;
  if (const auto* tensor = std::get_if<Tensor>(&operand)) return ValueType::of(tensor->type());
  if (const auto* literal = std::get_if<Literal>(&operand)) return ValueType{.shape = dims_of(literal->shape)};
  return std::nullopt;
}

}  // namespace heddle::builtin
