#include "passes/placement/pieces.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/builder/idioms.h"
#include "passes/common/statements.h"

namespace heddle::placement {
namespace {

Terms subscripts_in(const ValueBox& box) {
  Terms at = indices(box.shape);
  for (size_t id = 0; id < at.size(); ++id) at[id] = at[id] + box.start[id];
  return at;
}

// A select avoids whatever lies outside the tensor. A ranged axis counts as read whole.
ValueBox box_read(Term read, const Dims& shape) {
  ValueBox box = ValueBox::whole(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].is_fixed()) continue;
    const auto [low, high] = read.operand(axis).range();
    box.start[axis] = std::clamp<int64_t>(low, 0, shape[axis].fixed());
    box.shape[axis] = std::clamp<int64_t>(high, -1, shape[axis].fixed() - 1) + 1 - box.start[axis];
  }
  return box;
}

}  // namespace

std::vector<ValueBox> boxes_read(const Node& statement, const ValueBox& domain) {
  std::vector<ValueBox> boxes;
  for (const Value* input : statement.inputs) boxes.push_back(ValueBox::whole(Dims(input->rank())));
  if (domain.is_empty()) return boxes;
  for (const Term read : reads_of(substitute(statement.as<Statement>()->body, subscripts_in(domain)))) {
    boxes[read.id()] = hull(boxes[read.id()], box_read(read, statement.inputs[read.id()]->shape()));
  }
  return boxes;
}

bool is_linear(const Node& statement) {
  const Statement& whole = *statement.as<Statement>();
  if (whole.reduction.value_or(ReduceOp::Sum) != ReduceOp::Sum || whole.body.dtype() == DType::Bool) return false;
  std::unordered_set<Term> linear;
  const auto is_known = [&](Term term) { return linear.contains(term); };
  const auto is_fixed = [](Term term) { return !term.has(TermKind::Read); };
  for (const Term term : subterms(whole.body)) {
    const bool adds = term.is(ScalarOp::Add) || term.is(ScalarOp::Sub) || term.is(ScalarOp::Neg);
    if ((as_read(term) && std::ranges::all_of(as_read(term).operands(), is_fixed)) ||
        (term.kind() == TermKind::Constant && term.value().to(DType::F64).as_float() == 0) ||
        (adds && std::ranges::all_of(term.operands(), is_known)) ||
        (term.is(ScalarOp::Select) && is_fixed(term.operand(0)) && is_known(term.operand(1)) &&
         is_known(term.operand(2)))) {
      linear.insert(term);
    }
  }
  return is_known(whole.body);
}

Value* add_piece(Builder& builder, const Node& statement, const ValueBox& domain, std::span<const Piece> operands,
                 DType dtype) {
  Statement piece = *statement.as<Statement>();
  const int rank = statement.outputs[0]->rank();
  piece.reduced = from(domain.shape, rank);
  if (!domain.is_empty()) {
    piece.body = transform_reads(substitute(piece.body, subscripts_in(domain)), [&](Term term) {
      const auto& [value, start] = operands[term.id()];
      Terms at = subscripts_of(term);
      for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] - start[axis];
      return read(value, at);
    });
  }
  Value* result = builder.statement({dtype, part(domain.shape, 0, rank)}, std::move(piece));
  result->name = statement.outputs[0]->name;
  return result;
}

std::vector<int> axes_along(const Node& sweep, int axis) {
  const Sweep& lines = *sweep.as<Sweep>();
  const Dims& shape = sweep.outputs[0]->shape();
  const Dims head = part(shape, 0, axis + 1), tail = from(shape, axis);
  const bool is_outer = is_multiple(lines.outer, element_count(head));
  if (shape[axis] == 1 || !shape[axis].is_fixed()) return {};
  if (!is_outer && !is_multiple(lines.inner, element_count(tail))) return {};
  std::vector<int> axes;
  for (const Value* input : sweep.inputs) {
    const bool is_positions = lines.kind == Sweep::Kind::Scatter && axes.size() == 1;
    if (!is_outer && is_positions && same(input->type.size(), lines.outer * lines.length)) {
      axes.push_back(-1);
      continue;
    }
    const int own = is_outer ? axis : input->rank() - static_cast<int>(tail.size());
    if (own < 0 || own >= input->rank()) return {};
    if (is_outer ? part(input->shape(), 0, own + 1) != head : from(input->shape(), own) != tail) return {};
    axes.push_back(own);
  }
  return axes;
}

Value* add_lines(Builder& builder, const Node& sweep, const Dims& shape, const Values& operands) {
  const Value* whole = sweep.outputs[0];
  const ValueType type{whole->dtype(), shape};
  if (type.size() == 0) return empty(builder, type);
  const Sweep& all = *sweep.as<Sweep>();
  Sweep lines = all;
  for (int axis = 0; axis < whole->rank(); ++axis) {
    if (shape[axis] == whole->shape()[axis]) continue;
    const bool is_outer = is_multiple(all.outer, element_count(part(whole->shape(), 0, axis + 1)));
    Dim& count = is_outer ? lines.outer : lines.inner;
    count = floor_div(count, whole->shape()[axis]) * shape[axis];
  }
  Value* result = builder.graph().add_node(lines, operands, {type}, builder.origin)->outputs[0];
  result->name = whole->name;
  return result;
}

Term read_or_zero(const Value* value, const Terms& subscripts) {
  const DType dtype = widened(value->dtype());
  const Term zero = is_float(dtype) ? Scalar::from_float(-0.0, dtype) : Scalar::from_int(0, dtype);
  if (value->type.size() == 0) return zero;
  return select(inside(subscripts, value->shape()), read(value, subscripts), zero);
}

Value* window(Builder& builder, Value* value, const ValueBox& box, DType dtype) {
  if (box == ValueBox::whole(value->shape()) && dtype == value->dtype()) return value;
  return builder.map({dtype, box.shape}, [&](const Terms&) { return read_or_zero(value, subscripts_in(box)); });
}

}  // namespace heddle::placement
