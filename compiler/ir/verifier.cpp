#include "compiler/ir/verifier.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/ir/device_graph.h"
#include "compiler/ir/external.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/op.h"
#include "compiler/terms/sizes.h"

namespace heddle {
namespace {

void require(bool condition, const Node& node, std::string_view fault) {
  if (!condition) fail_internal("invalid IR at node {} ({}): {}", node.id, node.origin.label, fault);
}

bool has_types_of(const Graph& meaning, const Node& node) {
  const auto type_of = [](const Output& output) -> const ValueType& { return output.value->type; };
  return std::ranges::equal(node.inputs, meaning.inputs(), {}, &Value::type, &Value::type) &&
         std::ranges::equal(node.outputs, meaning.outputs(), {}, &Value::type, type_of);
}

void check(const Call& call, const Node& node) {
  const auto total = [](const std::vector<int>& counts) { return std::accumulate(counts.begin(), counts.end(), 0); };
  require(call.attributes.size() == call.op->attributes.size() &&
              total(call.input_counts) + (node.is_random() ? 2 : 0) == std::ssize(node.inputs) &&
              total(call.output_counts) == std::ssize(node.outputs),
          node, "it does not fit its signature");
  require(has_types_of(*call.definition, node), node, "its types are not its definition's");
}

void check(const Constant& constant, const Node& node) {
  require(node.inputs.empty() && node.outputs.size() == 1 &&
              node.outputs[0]->type.capacity() == constant.tensor.type() &&
              (node.sizes.empty() || constant.tensor.size() == 0),
          node, "its type is not its tensor's");
}

bool describes(const Contraction& product, const Statement& statement, const Dims& extents) {
  const bool has_batch = !product.segments || product.segments->axis != Segments::Axis::Rows;
  return statement.reduction == ReduceOp::Sum && statement.reduced.size() == 1 &&
         extents == Dims{has_batch ? product.batch : 1, product.m, product.n, product.k} &&
         statement.body.is(ScalarOp::Mul) &&
         (product.segments || std::ranges::equal(statement.body.operands(), std::array{product.a, product.b})) &&
         !uses_index(product.a, Contraction::kN) && !uses_index(product.b, Contraction::kM);
}

// `sources` are the values that its Reads may name.
void check_statement(const Statement& statement, const Value* result, const Values& sources, const Node& node) {
  require(statement.body.dtype() == widened(result->dtype()), node, "its body has the wrong dtype");
  require(statement.reduction.has_value() != statement.reduced.empty(), node, "its reduction has no axes");
  Dims extents = result->shape();
  extents.insert(extents.end(), statement.reduced.begin(), statement.reduced.end());
  require(std::ranges::count(extents, 0) == 0, node, "it is empty");
  require(!statement.is_staged || !statement.reduction, node, "it is staged, and is not a map");
  require(!statement.contraction || describes(*statement.contraction, statement, extents), node,
          "it is not the contraction that it records");
  for (const Term term : subterms(statement.body)) {
    require(term.kind() != TermKind::Local, node, "it uses a local");
    if (term.kind() == TermKind::Index) {
      require(term.id() < std::ssize(extents) && term.extent() == extents[term.id()], node, "an index is not its own");
    } else if (term.kind() == TermKind::Read) {
      require(term.id() < std::ssize(sources) && sources[term.id()]->dtype() == term.dtype() &&
                  sources[term.id()]->rank() == std::ssize(term.operands()),
              node, "a read does not fit its input");
    }
  }
}

void check(const Statement& statement, const Node& node) {
  require(node.outputs.size() == 1, node, "it has the wrong number of values");
  check_statement(statement, node.outputs[0], node.inputs, node);
}

void check(const Recurrence& recurrence, const Node& node) {
  require(!node.outputs.empty() && node.outputs.size() == recurrence.members.size(), node,
          "it has the wrong number of values");
  Values sources = node.inputs;
  sources.insert(sources.end(), node.outputs.begin(), node.outputs.end());
  const Dim steps = node.outputs[0]->shape()[recurrence.members[0].axis];
  for (const Value* output : node.outputs) {
    const auto& [statement, axis] = recurrence.members[output->position];
    check_statement(statement, output, sources, node);
    require(output->shape()[axis] == steps, node, "its members have different numbers of steps");
  }
}

bool fits(const Sweep& sweep, const Values& inputs, const ValueType& result) {
  const ValueType& last = inputs.back()->type;
  switch (sweep.kind) {
    case Sweep::Kind::Scan: return sweep.op && result.dtype == last.dtype && same(result.size(), last.size());
    case Sweep::Kind::Sort:
      return sweep.op && result.dtype == DType::I64 && !is_certain(gt(result.size(), last.size()));
    case Sweep::Kind::Reinterpret:
      if (bits_of(result.dtype) == bits_of(last.dtype)) return same(result.size(), last.size());
      // The bytes of a dtype whose elements share them.
      return shares_bytes(result.dtype) ? last.dtype == DType::U8
                                        : shares_bytes(last.dtype) && result.dtype == DType::U8;
    case Sweep::Kind::Scatter:
      const Dim positions = inputs[1]->type.size();
      return result == inputs[0]->type && result.dtype == last.dtype && inputs[1]->dtype() == DType::I64 &&
             (same(positions, last.size()) || same(positions, sweep.outer * sweep.length));
  }
  HEDDLE_UNREACHABLE();
}

void check(const Sweep& sweep, const Node& node) {
  require(node.outputs.size() == 1 && node.inputs.size() == (sweep.kind == Sweep::Kind::Scatter ? 3 : 1), node,
          "it has the wrong number of values");
  const ValueType& result = node.outputs[0]->type;
  const Dim count = sweep.lines() * sweep.length;
  require(result.size() != 0 && count != 0 && same(node.inputs.back()->type.size(), count) &&
              is_multiple(result.size(), sweep.lines()) && fits(sweep, node.inputs, result),
          node, "its values do not fit its lines");
}

void check(const Control& control, const Node& node) {
  const bool is_loop = control.kind == Control::Kind::Loop;
  require(control.regions.size() == (is_loop ? 1 : 2) && std::ssize(node.inputs) > control.carried, node,
          "it is incomplete");
  require(is_loop ? control.carried > 0 && node.inputs[0]->dtype() == DType::I64 : control.carried == 0, node,
          "its inputs do not fit its kind");
  const Value* condition = node.inputs[is_loop ? 1 : 0];
  require(condition->dtype() == DType::Bool && condition->type.size() == 1, node, "its condition is not one bool");
  for (const auto& region : control.regions) {
    verify(*region);
    const auto fits = [&](const Output& result, const Value* output) {
      ValueType type = result.value->type;
      if (output->position < control.carried)
        return type == output->type && type == node.inputs[output->position + 1]->type;
      if (is_loop && output->rank() > 0) type.shape.insert(type.shape.begin(), output->shape()[0]);
      const auto agrees = [&](Dim inner, Dim outer) {
        return inner == outer || std::ranges::count(control.sizes, Term(outer)) > 0;
      };
      return type.dtype == output->dtype() && std::ranges::equal(type.shape, output->shape(), agrees);
    };
    require(std::ranges::equal(node.inputs, region->inputs(), {}, &Value::type, &Value::type) &&
                std::ranges::equal(region->outputs(), node.outputs, fits),
            node, "its types are not its region's");
  }
}

void check(const KernelCall& call, const Node& node) {
  const Kernel& kernel = *call.kernel;
  const auto holds = [](const Buffer& buffer, const Value* value) {
    return buffer.dtype == value->dtype() && buffer.size == value->type.size();
  };
  require(std::ranges::equal(kernel.inputs, node.inputs, holds) &&
              std::ranges::equal(kernel.outputs, node.outputs, holds) && kernel.site_count == std::ssize(call.sites),
          node, "its values are not its kernel's buffers");
  for (const Term term : subterms(roots_of(kernel))) {
    if (term.kind() == TermKind::Checked) require(term.id() < kernel.site_count, node, "a check has no site");
    if (term.kind() != TermKind::Read) continue;
    require(term.id() < std::ssize(kernel.inputs) && kernel.inputs[term.id()].dtype == term.dtype() &&
                term.operands().size() == 1,
            node, "a read does not fit its buffer");
  }
}

void check(const ExternalCall& call, const Node& node) {
  const auto keeps_type = [&](std::optional<int> input, const Value* output) {
    return !input || node.inputs[*input]->type == output->type;
  };
  require(std::ranges::equal(call.external->in_place, node.outputs, keeps_type), node,
          "an in-place output has another type");
  require(!call.external->portable || has_types_of(*call.external->portable, node), node,
          "its types are not its portable graph's");
}

void check(const Shard& shard, const Node& node) {
  require(node.inputs.size() == 1 && node.outputs.size() == 1 && node.inputs[0]->type == node.outputs[0]->type, node,
          "it is not an identity");
  for (const int axis : shard.layout)
    require(axis < node.inputs[0]->rank(), node, "it splits an axis that is not there");
}

void check(const TransferCall& call, const Node& node) {
  require(node.outputs.size() == (call.transfer->kind == Transfer::Kind::Send ? 1 : 2) &&
              node.outputs.back()->type.size() == 0,
          node, "it breaks the chain of transfers");
}

void check(const Measure& measure, const Node& node) {
  require(node.outputs.empty() && node.inputs.size() == 1 && node.inputs[0]->type == ValueType{DType::I64} &&
              is_size(measure.size) && is_measured(measure.size),
          node, "it does not measure a size");
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.value_limit());
  const auto is_defined = [&](const Value* value) {
    return value->id < graph.value_limit() && graph.value(value->id) == value && defined[value->id];
  };
  for (const Value* input : graph.inputs()) defined[input->id] = true;
  std::vector<bool> has_run(graph.node_limit());
  const auto is_known = [&](Term size) { return !graph.definer_of(size) || has_run[graph.definer_of(size)->id]; };
  for (const Node* node : graph.nodes()) {
    require(!node->erased, *node, "it is erased but still used");
    require(std::ranges::all_of(node->inputs, is_defined), *node, "an input is foreign, or on a cycle");
    require(std::ranges::all_of(node->sizes, is_known), *node, "a size that it uses is on a cycle");
    has_run[node->id] = true;
    for (const Value* output : node->outputs) {
      const auto is_real = [&](Use use) { return !use.node->erased && use.node->inputs[use.position] == output; };
      require(output->producer == node && std::ranges::all_of(output->uses, is_real), *node, "its uses are wrong");
      defined[output->id] = true;
    }
    std::visit([&](const auto& operation) { check(operation, *node); }, node->operation);
  }
  for (const Output& output : graph.outputs()) {
    if (!is_defined(output.value)) fail_internal("invalid IR: the output {} is not defined", output.name);
  }
  for (const auto& part : graph.parts) verify(part->graph);
}

}  // namespace heddle
