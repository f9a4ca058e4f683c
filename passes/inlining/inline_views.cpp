#include "passes/inlining/inline_views.h"

#include <algorithm>

#include "passes/common/copies.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"

namespace heddle {
namespace {

constexpr int64_t kLongestList = 16;

bool is_view(const Value* value) {
  const Term body = inlinable_map(value)->body;
  if (!body.has(TermKind::Read)) {
    // A short list of constants is folded. One of sizes can't be, and is still not worth a launch in each step.
    const bool lists_sizes = body.has(TermKind::Size) && value->type.size().high() <= kLongestList;
    return lists_sizes || cost_of(body) < kRoundTripCost;
  }
  return copied_read(value) && copied_read(value).dtype() == value->dtype();
}

int64_t count_divisions(Term term) {
  return std::ranges::count_if(subterms(term),
                               [](Term each) { return each.is(ScalarOp::FloorDiv) || each.is(ScalarOp::FloorMod); });
}

// A recurrence is a kernel before other passes make their views, such as the parts of a merged product.
void inline_into_kernel(Graph& graph, Node* node, const KernelCall& call) {
  Kernel kernel{.form = call.kernel->form};
  bool has_changed = false;
  change_roots(kernel, [&](Term root) {
    return transform_reads(root, [&](Term flat) {
      const Value* value = node->inputs[flat.id()];
      const Term own = as_read(read(value, unflatten(flat.operand(0), value->shape())));
      if (!own) return read(value, unflatten(flat.operand(0), value->shape()));
      if (!inlinable_map(value) || !copied_read(value) || !is_view(value)) return own;
      const Term inlined = as_read(inline_reads(graph, own, [&](const Value* each) { return each == value; }));
      if (!inlined || count_divisions(offset_of(graph, inlined)) > count_divisions(flat.operand(0))) return own;
      has_changed = has_changed || inlined != own;
      return inlined;
    });
  });
  if (!has_changed) return;
  Node* other = add_kernel_call(graph, std::move(kernel), types_of(node->outputs), {node}, call.sites);
  std::get<KernelCall>(other->operation).sources = call.sources;
  replace_outputs(graph, node, other->outputs);
}

// Control flow writes its results where they are wanted, so an output that is a plain copy of one needs no kernel.
void forward_copied_result(Graph& graph, Node* node) {
  Value* copy = node->outputs[0];
  const Term element = inlinable_map(copy) ? as_read(body_of(*node)) : Term();
  Value* source = element ? graph.source_of(element) : nullptr;
  if (!source || !source->producer || !source->producer->as<Control>() || source->output_uses > 0) return;
  if (source->type == copy->type && subscripts_of(element) == indices(copy->shape())) replace_node(graph, node, source);
}

}  // namespace

void inline_views(Graph& graph) {
  change_bodies(graph, [&](const Node&, Term body) { return inline_reads(graph, body, is_view); });
  for (Node* node : graph.nodes()) {
    const auto* call = node->as<KernelCall>();
    if (call && std::holds_alternative<RecurrenceKernel>(call->kernel->form)) inline_into_kernel(graph, node, *call);
    if (!node->erased && as_map(node)) forward_copied_result(graph, node);
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
