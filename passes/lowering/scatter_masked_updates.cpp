#include "passes/lowering/scatter_masked_updates.h"

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

constexpr int kMostInlined = 8;
// A shorter axis isn't worth the extra launches, and a longer one takes too long to recognise.
constexpr int64_t kLeastSlices = 16, kMostSlices = 1 << 20;

// Replaces the reads of maps by their bodies, and those of one element of a constant by that.
Term look_through(const Graph& graph, Term term) {
  return transform_reads(term, [&](Term part) {
    if (is_storage_only(part.dtype())) return part;
    const Value* value = graph.source_of(part);
    const Tensor* tensor = constant_of(value);
    if (const auto offset = offset_of(graph, part).as_int(); tensor && offset) {
      return *offset >= 0 && *offset < tensor->size() ? Term(tensor->at(*offset)) : part;
    }
    return as_map(value->producer) ? substitute(body_of(*value->producer), subscripts_of(part)) : part;
  });
}

// Whether the term is the index along this axis, however it is spelled.
bool counts_along(const Graph& graph, Term term, int axis, int64_t extent) {
  if (is_float(term.dtype()) || extent < kLeastSlices || extent > kMostSlices) return false;
  for (int i = 0; i < kMostInlined; ++i) term = look_through(graph, term);
  Terms at(axis + 1);
  for (int64_t n = 0; n < extent; ++n) {
    at[axis] = n;
    if (look_through(graph, substitute(term, at)).as_int() != n) return false;
  }
  return true;
}

struct Slice {
  int axis;
  Term position;  // An i64, which may be out of range, and may depend on the axes before.
};

// The only slice in which the condition can hold.
std::optional<Slice> find_slice(const Graph& graph, Term condition, const Shape& shape) {
  for (int i = 0; i < kMostInlined && condition.kind() == TermKind::Read; ++i)
    condition = look_through(graph, condition);
  if (!condition.is(ScalarOp::Eq)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Term position = condition.operand(1 - side);
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0 && !uses_index(position, axis); --axis) {
      if (counts_along(graph, condition.operand(side), axis, shape[axis]))
        return Slice{axis, cast(position, DType::I64)};
    }
  }
  return std::nullopt;
}

void scatter_if_masked(Graph& graph, Value* variable, Node* update) {
  const Dims& shape = variable->shape();
  const Term body = body_of(*update);
  if (!body.is(ScalarOp::Select) || body.operand(2) != read(variable, indices(shape))) return;
  const std::optional<Slice> slice = find_slice(graph, body.operand(0), fixed(shape));
  if (!slice) return;

  // A position out of range stores the nearest slice as it was.
  const auto& [axis, wanted] = *slice;
  Terms at(axis + 1);
  at[axis] = clamp(wanted, 0, shape[axis] - 1);
  const Dims one = with(shape, axis, 1);
  Builder builder(graph, update->origin);
  const Term element = substitute(select(eq(wanted, at[axis]), body.operand(1), body.operand(2)), at);
  Value* positions = builder.statement({DType::I64, part(one, 0, axis + 1)}, {at[axis]});
  Value* elements = builder.statement({variable->dtype(), one}, {element});
  const Dim outer = positions->type.size();
  const Sweep scatter{Sweep::Kind::Scatter, outer, 1, floor_div(elements->type.size(), outer)};
  replace_node(graph, update,
               graph.add_node(scatter, {variable, positions, elements}, {variable->type}, update->origin)->outputs[0]);
}

}  // namespace

void scatter_masked_updates(Graph& graph) {
  for (size_t i = 0; i < graph.variables().size(); ++i) {
    Node* update = graph.updates()[i].value->producer;
    if (as_map(update)) scatter_if_masked(graph, graph.variables()[i], update);
  }
  if (!graph.variables().empty()) remove_dead_nodes(graph);
}

}  // namespace heddle
