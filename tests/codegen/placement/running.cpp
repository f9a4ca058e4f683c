#include "tests/codegen/placement/running.h"

#include <algorithm>
#include <thread>

#include "cli/driver/compilation.h"
#include "compiler/eval/evaluator.h"
#include "compiler/frontend/module.h"
#include "compiler/ir/device_graph.h"
#include "compiler/ir/verifier.h"
#include "passes/lowering/lower.h"
#include "passes/pipeline.h"
#include "passes/placement/place.h"
#include "runtime/cluster/fabric.h"
#include "runtime/program/parts.h"
#include "runtime/session.h"
#include "runtime/support/text.h"
#include "runtime/tensor/box.h"

namespace heddle::testing {
namespace {

PassOptions options_for(const Document& document) {
  return {.target = parse_target("sm_90a"), .scopes = document.scopes};
}

std::vector<Tensor> exchange(const Node& node, const std::vector<Tensor>& operands, int32_t device, Fabric& fabric) {
  Transfer transfer = *node.as<TransferCall>()->transfer;
  const Tensor sent = transfer.kind == Transfer::Kind::Receive ? Tensor() : operands[0];
  Tensor received(node.outputs[0]->type.fixed());
  transfer.from.bytes = sent.type().bytes();
  transfer.to.bytes = received.type().bytes();
  fabric.run(transfer, device, sent.data(), received.mutable_data());
  return {received, Tensor()};
}

// Every value, by id.
std::vector<Tensor> evaluate_part(const DeviceGraph& own, const std::vector<Tensor>& inputs, Fabric& fabric) {
  std::vector<Tensor> values(own.graph.value_limit());
  for (const Value* input : own.graph.inputs()) {
    const auto& [whole, start] = own.part.inputs[input->position];
    values[input->id] = crop(inputs[whole], {start, fixed(input->shape())});
  }
  for (const Node* node : own.graph.nodes()) {
    std::vector<Tensor> operands;
    for (const Value* input : node->inputs) operands.push_back(values[input->id]);
    const auto results =
        node->as<TransferCall>() ? exchange(*node, operands, own.part.device, fabric) : evaluate(*node, operands);
    for (const Value* output : node->outputs) values[output->id] = results[output->position];
  }
  return values;
}

}  // namespace

Graph placed(const Document& document) {
  Graph graph = build_module(document).graph;
  const PassOptions options = options_for(document);
  Sites sites;
  lower_calls(graph, [&](const Origin&) { return options.target; }, sites);
  place(graph, options.target, options.scopes, false);
  verify(graph);
  return graph;
}

Program compiled(const Document& document) {
  return Compilation(document, {.target = parse_target("sm_90a"), .threads = 1}).program();
}

std::vector<Tensor> evaluate_parts(const Graph& graph, const std::vector<NamedTensor>& inputs) {
  std::vector<Tensor> arguments, outputs;
  for (const Value* input : graph.inputs())
    arguments.push_back(std::ranges::find(inputs, input->name, &NamedTensor::name)->tensor);
  if (graph.parts.empty()) return evaluate(graph, arguments);
  const auto fabric = make_thread_fabric();
  std::vector<std::vector<Tensor>> values(graph.parts.size());
  std::vector<std::thread> threads;
  for (size_t i = 0; i < values.size(); ++i) {
    threads.emplace_back([&, i] { values[i] = evaluate_part(*graph.parts[i], arguments, *fabric); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Output& output : graph.outputs()) outputs.emplace_back(output.value->type.fixed());
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t position = 0; const auto& [whole, start] : graph.parts[i]->part.outputs) {
      const Value* piece = graph.parts[i]->graph.outputs()[position++].value;
      paste(values[i][piece->id], start, outputs[whole].mutable_data(), outputs[whole].shape());
    }
  }
  return outputs;
}

std::vector<Tensor> emulate(const Program& program, const std::vector<NamedTensor>& inputs) {
  Session session(program, find_device("emu", 1));
  for (const auto& [name, tensor] : inputs) session.set_input(name, tensor);
  // The second step finds what the first has left in flight and in memory.
  session.step();
  session.step();
  std::vector<Tensor> outputs;
  for (const NamedTensor& output : session.outputs()) outputs.push_back(output.tensor);
  return outputs;
}

std::string transfers_on(const Graph& graph, size_t part) {
  std::vector<std::string> names;
  for (const Node* node : graph.parts.at(part)->graph.nodes()) {
    if (const auto* call = node->as<TransferCall>()) names.emplace_back(name_of(call->transfer->kind));
  }
  return join(names, " ");
}

}  // namespace heddle::testing
