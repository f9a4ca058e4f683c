#include "passes/quantisation/byte_operands.h"

#include <algorithm>
#include <utility>

#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"
#include "passes/quantisation/parameters.h"

namespace heddle {
namespace {

constexpr int kSignShift = 128;

// Whether a narrow sum or difference is what it would be in i32.
bool is_as_in_i32(Term term) {
  const Term a = cast(term.operand(0), DType::I32), b = cast(term.operand(1), DType::I32);
  return term.dtype() == DType::I32 || fits(apply(term.op(), a, b).range(), term.dtype());
}

// Whether the readers of a map may as well read its source.
bool can_read_through(const Graph& graph, const Value* value, const ByteOperand& inner) {
  if (as_map(value->producer)->is_staged || !is_certain(inner.condition)) return false;
  // A measured size is known only after its definer, which the map waits for.
  const auto is_measured = [&](Term size) { return graph.definer_of(size) != nullptr; };
  return reads_of(inner.byte).size() == 1 && (std::ranges::none_of(value->producer->sizes, is_measured) ||
                                              same(value->shape(), graph.source_of(inner.byte)->shape()));
}

// Whether neighbours along a map's last axis are neighbours in what it reads.
bool keeps_runs(const Graph& graph, const Value* value, Term source) {
  int last = value->rank() - 1;
  while (last >= 0 && value->shape()[last] == 1) --last;
  return last < 0 || stride_along(offset_of(graph, source), last) == 1;
}

class ByteFinder {
 public:
  explicit ByteFinder(Builder& builder) : builder_(builder) {}

  std::optional<ByteOperand> in(Term term) {
    if (!is_integer(term.dtype()) || is_small(term.dtype()) || bits_of(term.dtype()) > 32 || --budget_ < 0) return {};
    if (term.kind() == TermKind::Read) {
      return is_byte(term.dtype()) ? ByteOperand{always(), term, Scalar::from_int(0, DType::I32)} : in_map(term);
    }
    if (term.kind() == TermKind::Cast) {
      return fits(term.operand(0).range(), term.dtype()) ? in(term.operand(0)) : std::nullopt;
    }
    if (term.is(ScalarOp::Select)) return in_padding(term);
    if ((!term.is(ScalarOp::Sub) && !term.is(ScalarOp::Add)) || !is_as_in_i32(term)) return {};
    auto found = in(term.operand(0));
    const Term offset = cast(term.operand(1), DType::I32);
    if (!found || !is_certain(found->condition) || offset.has(TermKind::Checked)) return {};
    found->zero = term.is(ScalarOp::Sub) ? found->zero + offset : found->zero - offset;
    return found;
  }

 private:
  std::optional<ByteOperand> in_padding(Term term) {
    const Term condition = term.operand(0);
    auto found = term.operand(2).as_int() == 0 && !condition.has(TermKind::Read) ? in(term.operand(1)) : std::nullopt;
    // The zero point is read in the padding too, and stands there as a byte.
    if (!found || (indices_in(found->zero) & indices_in(condition)) != 0) return {};
    if (!fits(found->zero.range(), found->byte.dtype())) return {};
    found->condition = condition & found->condition;
    return found;
  }

  std::optional<ByteOperand> in_map(Term element) {
    const Value* value = builder_.graph().source_of(element);
    // A product loads runs along the last axis of the map that it reads. The order of those behind that doesn't matter.
    const bool is_loaded = std::exchange(is_outermost_, false);
    auto found = as_map(value->producer) ? in(body_of(*value->producer)) : std::nullopt;
    if (!found) return {};
    if (!can_read_through(builder_.graph(), value, *found) ||
        (is_loaded && !keeps_runs(builder_.graph(), value, found->byte))) {
      const DType dtype = found->byte.dtype();
      const Term body = select(found->condition, found->byte, cast(found->zero, dtype));
      const Value* copy = Builder(builder_.graph(), value->producer->origin)
                              .statement({dtype, value->shape()}, {.body = body, .is_staged = true});
      found->byte = read(copy, indices(value->shape()));
    }
    const Terms at = subscripts_of(element);
    return ByteOperand{always(), substitute(found->byte, at), substitute(found->zero, at)};
  }

  Builder& builder_;
  bool is_outermost_ = true;
  int budget_ = 64;  // The terms that it may still visit.
};

Term flipped_byte(Term byte) {
  const DType other = byte.dtype() == DType::U8 ? DType::I8 : DType::U8;
  return cast(cast(byte, DType::I32) + (other == DType::U8 ? kSignShift : -kSignShift), other);
}

// Whether a kernel of the step makes the value from what another made, so that a map of it would join that kernel.
bool follows_a_kernel(const Value* value) {
  const auto is_made = [](const Value* input) { return input->producer && !input->is_const; };
  return as_map(value->producer) && std::ranges::any_of(value->producer->inputs, is_made);
}

// Every product that reads the bytes makes an equal copy, and those are merged later.
Value* flipped_copy(Builder& builder, const Value* source, Values& copies) {
  Builder beside(builder.graph(), source->producer ? source->producer->origin : builder.origin);
  const Term body = flipped_byte(read(source, indices(source->shape())));
  const Statement* map = as_map(source->producer);
  const Term padded = map && map->is_staged && map->body.is(ScalarOp::Select) ? body_of(*source->producer) : Term();
  const Term pixel = padded ? padded.operand(1) : Term();
  if (!pixel || pixel.kind() != TermKind::Read || !follows_a_kernel(builder.graph().source_of(pixel))) {
    return copies.emplace_back(beside.statement({body.dtype(), source->shape()}, {body}));
  }
  // The sign changes before the padding, which then stays a plain copy.
  const Term inner = read(flipped_copy(builder, builder.graph().source_of(pixel), copies), subscripts_of(pixel));
  return beside.statement(
      {body.dtype(), source->shape()},
      {.body = select(padded.operand(0), inner, flipped_byte(padded.operand(2))), .is_staged = true});
}

}  // namespace

std::optional<ByteOperand> as_byte_operand(Builder& builder, Term operand) { return ByteFinder(builder).in(operand); }

ByteOperand with_other_sign(Builder& builder, const ByteOperand& operand, Values& copies) {
  const Value* source = builder.graph().source_of(operand.byte);
  const Value* flipped = flipped_copy(builder, source, copies);
  return {operand.condition, read(flipped, subscripts_of(operand.byte)),
          operand.zero + (flipped->dtype() == DType::U8 ? kSignShift : -kSignShift)};
}

std::optional<int> sign_shift_of(const Node& node) {
  const Value* source = as_map(&node) && node.inputs.size() == 1 ? node.inputs[0] : nullptr;
  if (!source || !is_byte(source->dtype()) || source->shape() != node.outputs[0]->shape()) return {};
  if (body_of(node) != flipped_byte(read(source, indices(source->shape())))) return {};
  return source->dtype() == DType::I8 ? kSignShift : -kSignShift;
}

void share_flipped_bytes(Graph& graph, const Value* flipped) {
  if (flipped->producer->erased || flipped->is_const || !sign_shift_of(*flipped->producer)) return;
  const Value* source = flipped->producer->inputs[0];
  // A product's operand must stay a plain Read.
  const auto can_change = [](const Use& use) { return use.node->as<Statement>() && !as_contraction(*use.node); };
  if (!source->producer || !source->producer->as<Statement>() || source->output_uses > 0) return;
  if (!std::ranges::all_of(source->uses, can_change)) return;
  for (const Use& use : std::vector(source->uses)) {
    if (use.node == flipped->producer || use.node->erased) continue;
    replace_body(graph, use.node, transform_reads(body_of(*use.node), [&](Term term) {
                   return is_read_of(term, source) ? flipped_byte(read(flipped, subscripts_of(term))) : term;
                 }));
  }
}

}  // namespace heddle
