#include "passes/products/pack_weights.h"

#include <optional>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/ir/dots.h"
#include "compiler/terms/integers.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"

namespace heddle {
namespace {

using enum Contraction::Axis;

// A weight as a fixed number of matrices, of which each batch of the product uses one.
struct Stack {
  Dim height;
  Term element;  // The index kBatch names its matrix.
  Term place;    // The matrix that a batch uses.
};

// Where sizes decide which matrices are used, the stack has all that the constant holds along those axes.
std::optional<Stack> as_stack(const Graph& graph, const Contraction& product, Term weight) {
  if (!weight.is_ranged()) {
    const Dim batch = uses_index(weight, kBatch) ? product.batch : 1;
    return Stack{batch, weight, index(kBatch, batch)};
  }
  const Value* source = graph.source_of(weight);
  Terms subscripts = subscripts_of(weight), chosen;
  std::vector<size_t> axes;
  Dims lengths;
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    const Term subscript = subscripts[axis];
    if (!subscript.is_ranged() && !uses_index(subscript, kBatch)) continue;
    if (uses_index(subscript, kN) || uses_index(subscript, kK) || subscript.has(TermKind::Read)) return std::nullopt;
    axes.push_back(axis);
    chosen.push_back(subscript);
    lengths.push_back(source->shape()[axis]);
  }
  const Dim height = element_count(lengths);
  if (!height.is_fixed() || height == 0) return std::nullopt;
  const Terms own = unflatten(index(kBatch, height), lengths);
  for (size_t i = 0; i < axes.size(); ++i) subscripts[axes[i]] = own[i];
  return Stack{height, read(source, subscripts), flatten(chosen, lengths)};
}

// The Read that an operand is, or widens from a half float or from an integer of up to 16 bits; else null.
Term weight_in(Term operand) {
  const bool widens =
      operand.kind() == TermKind::Cast && operand.dtype() == DType::I32 && fits_in(operand.operand(0), DType::I16);
  return as_read(widens ? operand.operand(0) : operand);
}

Dot dot_for_integers(const Graph& graph, const Contraction& product, Term weight, const Advice& advice) {
  const bool has_byte_dots = advice.byte_steps == steps_of(Dot::Bytes);
  if (has_byte_dots || exact_dot(product.a, product.b, true) != Dot::Bytes)
    return exact_dot(product.a, product.b, has_byte_dots);
  // Quantisers often keep weights to 7 bits, for the sake of CPUs without VNNI.
  const Range values = traced_range(graph, weight, INT64_MAX);
  return exact_dot(product.a, minimum(maximum(product.b, values.low), values.high), false);
}

// Products with a stack of matrices stay f32. Those of Winograd's algorithm are among them, and the transform after
// them would magnify a bf16's rounding many times.
Dot dot_for_floats(Term weight, const Stack& stack, const Advice& advice, Precision precision) {
  const bool may_round =
      precision == Precision::Bf16 && (weight.dtype() == DType::F32 || weight.dtype() == DType::BF16);
  return may_round && advice.bf16_steps == steps_of(Dot::Bf16s) && stack.height == 1 ? Dot::Bf16s : Dot::Single;
}

}  // namespace

void pack_weights(Graph& graph, const Advice& advice, const PrecisionOf& precision_of) {
  for (Node* node : graph.nodes()) {
    auto product = as_contraction(*node);
    // A weight that is computed on the way, as a dequantised one is, would grow if it were stored.
    const Term weight = product ? weight_in(product->b) : Term();
    if (!weight || node->outputs[0]->is_const || !reads_only_constants(graph, weight)) continue;
    const auto stack =
        product->n.is_fixed() && product->k.is_fixed() ? as_stack(graph, *product, weight) : std::nullopt;
    if (!stack) continue;
    const Dot dot = is_float(weight.dtype()) ? dot_for_floats(weight, *stack, advice, precision_of(node->origin))
                                             : dot_for_integers(graph, *product, weight, advice);
    const DType dtype = dot == Dot::Bf16s ? DType::BF16 : weight.dtype();
    const int64_t width = advice.panel_bytes / size_of(product->b.dtype());
    Builder builder(graph, node->origin);
    const int64_t steps = steps_of(dot);
    Dims shape = {stack->height, ceil_div(product->n, width), ceil_div(product->k, steps), width};
    if (steps > 1) shape.emplace_back(steps);
    const Value* panels = builder.map({dtype, shape}, [&](const Terms& i) {
      const Term n = i[1] * width + i[3], k = steps > 1 ? i[2] * steps + i[4] : i[2];
      const Term element = substitute(cast(stack->element, widened(weight.dtype())), {i[0], Term(), n, k});
      return select(lt(n, product->n) & lt(k, product->k), element, 0);
    });
    const Term n = index(kN, product->n), k = index(kK, product->k);
    Terms subscripts = {stack->place, floor_div(n, width), floor_div(k, steps), floor_mod(n, width)};
    if (steps > 1) subscripts.push_back(floor_mod(k, steps));
    product->b = cast(read(panels, subscripts), product->b.dtype());
    product->b_is_packed = true;
    set_operands(graph, node, *product);
  }
}

}  // namespace heddle
