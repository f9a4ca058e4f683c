#include "passes/growth/pad_in_place.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
#include "passes/common/copies.h"
#include "passes/common/kernel_calls.h"

namespace heddle {
namespace {

// A copy of a whole image, with a number around it. The last axis has no padding.
struct PaddedCopy {
  Dims whole, image;
  Terms before;  // How many places of padding come first, along each axis.
  Term number;

  // Where an element of the image goes.
  Term offset(Term in_image) const {
    Terms at = unflatten(in_image, image);
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + before[axis];
    return flatten(at, whole);
  }
};

// Narrows the image to where a test of one index holds. False if it is another kind of test.
bool narrow_by(PaddedCopy& copy, Term test) {
  if (!test.is(ScalarOp::Le) && !test.is(ScalarOp::Lt)) return false;
  if (test.operand(0).dtype() != DType::I64) return false;
  const Linear slack = to_linear(test.operand(1) - test.operand(0) - (test.is(ScalarOp::Lt) ? 1 : 0));
  if (slack.parts.size() != 1 || slack.parts[0].atom.kind() != TermKind::Index) return false;
  const int axis = slack.parts[0].atom.id();
  int64_t first = *copy.before[axis].as_int(), end = first + copy.image[axis].fixed();
  if (slack.parts[0].coefficient == 1) {
    first = std::max(first, -slack.constant);
  } else if (slack.parts[0].coefficient == -1) {
    end = std::min(end, slack.constant + 1);
  } else {
    return false;
  }
  copy.before[axis] = first;
  copy.image[axis] = end - first;
  return first < end;
}

std::optional<PaddedCopy> as_padded_copy(const Node& node) {
  const auto* call = node.as<KernelCall>();
  const auto* map = call ? std::get_if<PointwiseKernel>(&call->kernel->form) : nullptr;
  if (!map || !node.sizes.empty() || node.inputs.size() != 1 || node.outputs.size() != 1) return {};
  const auto& [output, offset, value] = map->stores[0];
  if (!call->kernel->in_place.empty() || offset != flatten(indices(map->domain), map->domain)) return {};
  if (!value.is(ScalarOp::Select) || value.operand(1).kind() != TermKind::Read || !value.operand(2).as_int()) return {};
  PaddedCopy copy{map->domain, map->domain, Terms(map->domain.size(), 0), value.operand(2)};
  if (!std::ranges::all_of(conjuncts_of(value.operand(0)), [&](Term test) { return narrow_by(copy, test); })) return {};
  Terms at = indices(copy.image);
  for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + copy.before[axis];
  const bool copies_all = element_count(copy.image) == node.inputs[0]->type.size() &&
                          substitute(value.operand(1).operand(0), at) == flatten(indices(copy.image), copy.image);
  return copies_all && copy.image.back() == copy.whole.back() ? std::optional(copy) : std::nullopt;
}

// The border, pixel by pixel. Each axis adds the slabs at its ends, within the image's span of the axes before it.
PointwiseKernel border_of(const PaddedCopy& copy) {
  const size_t rank = copy.whole.size() - 1;
  const Dims places = part(copy.whole, 0, rank);
  const Dim count = element_count(places) - element_count(part(copy.image, 0, rank));
  const Term pixel = index(0, count);
  Term place;
  Dim first = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dims slabs =
        joined(joined(part(copy.image, 0, axis), {places[axis] - copy.image[axis]}), from(places, axis + 1));
    if (slabs[axis] == 0) continue;
    Terms at = unflatten(clamp(pixel - first, 0, element_count(slabs) - 1), slabs);
    for (size_t outer = 0; outer < axis; ++outer) at[outer] = at[outer] + copy.before[outer];
    at[axis] = select(lt(at[axis], copy.before[axis]), at[axis], at[axis] + copy.image[axis]);
    place = place ? select(lt(pixel, first), place, flatten(at, places)) : flatten(at, places);
    first += element_count(slabs);
  }
  return {{count, copy.whole.back()}, {{0, place * copy.whole.back() + index(1, copy.whole.back()), copy.number}}};
}

// Whether the value is the only result of a product, whose vectors of columns each lie within one pixel.
bool is_stored_by_pixels(const Value* image, Dim channels) {
  const auto* call = image->producer && !image->is_const ? image->producer->as<KernelCall>() : nullptr;
  const auto* product = call ? std::get_if<ContractionKernel>(&call->kernel->form) : nullptr;
  return product && image->is_used_once() && image->producer->sizes.empty() && product->stores.size() == 1 &&
         call->kernel->in_place.empty() && is_multiple(channels, product->n) &&
         stride_along(product->stores[0].offset, ContractionKernel::kN) == 1;
}

Value* add_call(Graph& graph, const Node& copy, Kernel kernel, const Values& inputs) {
  KernelCall call = call_of(std::move(kernel), inputs, {copy.outputs[0]->type});
  call.sources = copy.as<KernelCall>()->sources;
  return add_copy(graph, copy, std::move(call), inputs, copy.origin)->outputs[0];
}

}  // namespace

void pad_in_place(Graph& graph) {
  for (Node* node : graph.nodes()) {
    const auto copy = as_padded_copy(*node);
    if (!copy || bits_of(copy->number.dtype()) != 8 || !is_stored_by_pixels(node->inputs[0], copy->whole.back()))
      continue;
    Value* image = node->inputs[0];
    // The border is filled in each step, since other values use its memory in between. So it waits for an operand.
    const auto operand = std::ranges::find(image->producer->inputs, false, &Value::is_const);
    if (operand == image->producer->inputs.end()) continue;
    Value* border = add_call(graph, *node, {.form = border_of(*copy)}, {*operand});
    const Term position = flatten(indices(image->shape()), image->shape());
    const PointwiseKernel append{image->shape(), {{0, copy->offset(position), read(1, image->dtype(), {position})}}};
    replace_outputs(graph, node, {add_call(graph, *node, {.form = append, .in_place = {0}}, {border, image})});
  }
}

}  // namespace heddle
