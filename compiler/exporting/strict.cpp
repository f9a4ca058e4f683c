#include "compiler/exporting/strict.h"

#include <algorithm>

namespace heddle::exporting {
namespace {

// Heddle takes a single number for these too.
constexpr std::string_view kVectorOperands[] = {"K", "axes", "starts", "ends", "steps", "shape", "repeats"};

Wire* with_shape(Model& model, Block& block, Wire* wire, const Shape& shape) {
  if (wire->tensor) return model.add_constant(wire->tensor->reshaped(shape));
  Wire* reshaped = model.add(block, "Reshape", {wire, model.add_constant(Tensor::of_ints(shape))});
  reshaped->type = {wire->type->dtype, dims_of(shape)};
  return reshaped;
}

void fit_ranks(Model& model, Block& block, PlainNode& node) {
  const std::string& op = node.op->name;
  for (size_t i = 0; i < std::min(node.inputs.size(), node.op->inputs.size()); ++i) {
    Wire*& input = node.inputs[i];
    if (!input || !input->type) continue;
    const int rank = input->type->rank();
    const bool is_vector = op == "ConstantOfShape" || (op == "Split" && i == 1) ||
                           std::ranges::count(kVectorOperands, node.op->inputs[i].name) > 0;
    if (is_vector && rank == 0) input = with_shape(model, block, input, {1});
    if (op == "Range" && rank > 0) input = with_shape(model, block, input, {});
    if (op == "STFT" && i == 0 && rank == 2)
      input = model.add(block, "Unsqueeze", {input, model.add_constant(Tensor::of_ints({2}))});
  }
}

void fit_values(PlainNode& node) {
  for (auto& [name, value, location] : node.attributes) {
    if (auto* tensor = std::get_if<Tensor>(&value); tensor && node.op->name == "ConstantOfShape")
      *tensor = tensor->reshaped({1});
    auto* order = std::get_if<std::vector<int64_t>>(&value);
    if (!order || node.op->name != "Transpose") continue;
    for (int64_t& axis : *order) axis += axis < 0 ? std::ssize(*order) : 0;
  }
}

// ONNX wants a name for each result of these, whether or not it is used.
void fit_results(Model& model, Block& block, PlainNode& node) {
  const std::string& op = node.op->name;
  while (!node.outputs.empty() && !node.outputs.back()) node.outputs.pop_back();
  if (op != "TopK" && node.graphs.empty()) return;
  const size_t count = op == "TopK" ? 2 : node.graphs[0].second->outputs.size() - (op == "Loop" ? 1 : 0);
  node.outputs.resize(std::max(node.outputs.size(), count));
  for (Wire*& output : node.outputs) {
    if (!output) output = model.add_wire({"unused", &block});
  }
}

// ONNX says that a loop with no condition ignores its body's, but ONNX Runtime heeds it.
void fit_loop(Model& model, PlainNode& node) {
  node.inputs.resize(std::max<size_t>(node.inputs.size(), 2));
  if (!node.inputs[1]) node.graphs[0].second->outputs.at(0) = model.add_constant(Tensor::of(Scalar::from_bool(true)));
}

}  // namespace

void spell_strictly(Model& model, Block& block, PlainNode& node) {
  fit_ranks(model, block, node);
  fit_values(node);
  fit_results(model, block, node);
  if (node.op->name == "Loop" && !node.graphs.empty()) fit_loop(model, node);
}

}  // namespace heddle::exporting
