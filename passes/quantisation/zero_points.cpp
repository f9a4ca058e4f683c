#include "passes/quantisation/zero_points.h"

#include <algorithm>
#include <array>

#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"
#include "passes/quantisation/byte_operands.h"
#include "passes/quantisation/parameters.h"
#include "passes/rewrite/merge_duplicates.h"

namespace heddle {
namespace {

// An old operand is `factor - zero`.
struct Uncentred {
  Term factor;
  Term zero = Scalar::from_int(0, DType::I32);

  bool has_zero() const { return zero.as_int() != 0; }
};

class ZeroRemover {
 public:
  ZeroRemover(Graph& graph, Node* node, const Advice& advice, Values& flipped)
      : graph_(graph), node_(node), advice_(advice), flipped_(flipped) {}

  // Returns whether the product was one of bytes.
  bool run() {
    const std::array old = {body_.operand(0), body_.operand(1)};
    const std::array found = {as_byte_operand(builder_, old[0]), as_byte_operand(builder_, old[1])};
    if (!found[0] || !found[1] || (indices_in(found[0]->zero) | indices_in(found[1]->zero)) >> rank_ != 0) return false;
    const Uncentred a = uncentred(old[0], *found[0], old[1], DType::U8);
    const Uncentred b = uncentred(old[1], *found[1], old[0], DType::I8);
    if (a.factor == old[0] && b.factor == old[1]) return true;

    // The sums come first, so that one can join the kernel that makes its operand.
    const Dim steps = element_count(reduced_);
    const Term of_b = a.has_zero() ? summed(b.factor) : Term(), of_a = b.has_zero() ? summed(a.factor) : Term();
    Value* result = builder_.statement(type_, {a.factor * b.factor, ReduceOp::Sum, reduced_});
    record_contraction(graph_, *result->producer);
    Term total = read(result, indices(type_.shape));
    if (of_b) total = total - a.zero * (b.has_zero() ? of_b - cast(steps, DType::I32) * b.zero : of_b);
    if (of_a) total = total - b.zero * of_a;
    // With no steps, a zero point may have no element to read.
    if (of_a || of_b)
      result = builder_.statement(type_, {zero_unless(lt(0, steps), with_constants_tabulated(builder_, total))});
    replace_node(graph_, node_, result);
    return true;
  }

 private:
  // `wanted` is the operand's dtype in a CPU's dot products.
  Uncentred uncentred(Term old, ByteOperand operand, Term other, DType wanted) {
    if (const Range zero = traced_range(graph_, operand.zero, kMaxElements); zero.low == zero.high) {
      operand.zero = Scalar::from_int(zero.low, DType::I32);
    }
    const bool is_tiled = as_contraction(*node_).has_value(), is_weight = reads_only_constants(graph_, old);
    // Only x86's dot products take steps in groups. Tensor cores take bytes of either sign.
    const bool needs_sign = advice_.byte_steps > 1 && operand.byte.dtype() != wanted;
    if (is_weight && (needs_sign || operand.zero.as_int() != 0)) {
      if (const Term narrow = centred_bytes(old, is_tiled ? wanted : DType::I8)) return {narrow};
    }
    // A row kernel gains only from what can be summed once, and would make a pass of its own for any other sum.
    if (!is_tiled && is_weight) return {operand.zero.as_int() == 0 ? operand.uncentred() : old};
    if (!is_tiled && !reads_only_constants(graph_, other)) {
      return {zero_unless(operand.condition, cast(operand.byte, DType::I32) - operand.zero)};
    }
    if (needs_sign && (is_tiled || (wanted == DType::U8 && graph_.source_of(operand.byte)->producer))) {
      operand = with_other_sign(builder_, operand, flipped_);
    }
    return {operand.uncentred(), operand.zero};
  }

  // A constant operand as a Read of bytes that have no zero point, if its values fit them. Else null.
  Term centred_bytes(Term operand, DType dtype) {
    const Term element = operand.kind() == TermKind::Cast ? operand.operand(0) : operand;
    if (element.kind() != TermKind::Read || !fits(traced_range(graph_, element, kMaxElements), dtype)) return {};
    const Value* wide = graph_.source_of(element);
    return cast(read(builder_.map({dtype, wide->shape()}, elements_of(wide)), subscripts_of(element)), DType::I32);
  }

  // The sum of one operand, at the result's indices.
  Term summed(Term operand) {
    Dims shape;
    Terms at, renamed(rank_);
    for (int axis = 0; axis < rank_; ++axis) {
      if (!uses_index(operand, axis)) continue;
      renamed[axis] = index(static_cast<int>(at.size()), type_.shape[axis]);
      at.push_back(index(axis, type_.shape[axis]));
      shape.push_back(type_.shape[axis]);
    }
    const Term body = substitute(operand, joined(renamed, indices(reduced_, static_cast<int>(at.size()))));
    return read(builder_.statement({DType::I32, shape}, by_pixels({body, ReduceOp::Sum, reduced_}, shape)), at);
  }

  // Windows overlap, so the sum of a window over an image first adds up the channels of each pixel.
  Statement by_pixels(Statement sum, const Dims& shape) {
    const Term pixel = sum.body.kind() == TermKind::Cast ? sum.body.operand(0) : sum.body;
    if (pixel.kind() != TermKind::Read || pixel.operands().empty() || reduced_.size() != 1) return sum;
    const Value* image = graph_.source_of(pixel);
    const Dim depth = image->shape().back();
    if (image->is_const || depth.low() < 2 || same(depth, reduced_[0]) || !is_multiple(reduced_[0], depth)) return sum;
    const int id = static_cast<int>(shape.size());
    const Dim taps = floor_div(reduced_[0], depth);
    const Term channel = index(id + 1, depth);
    Terms at = subscripts_of(substitute(pixel, joined(Terms(id), {index(id, taps) * depth + channel})));
    if (at.back() != channel) return sum;
    at.pop_back();
    if (std::ranges::any_of(at, [&](Term subscript) { return uses_index(subscript, id + 1); })) return sum;
    const Value* pixels =
        builder_.reduce({DType::I32, part(image->shape(), 0, at.size())}, ReduceOp::Sum, {depth},
                        [&](const Terms& i, const Terms& k) { return cast(read(image, joined(i, k)), DType::I32); });
    return {read(pixels, at), ReduceOp::Sum, {taps}};
  }

  Graph& graph_;
  Node* node_;
  const Advice& advice_;
  Values& flipped_;
  Builder builder_{graph_, node_->origin};
  const Term body_ = body_of(*node_);
  const ValueType type_ = node_->outputs[0]->type;
  const int rank_ = type_.rank();
  const Dims reduced_ = node_->as<Statement>()->reduced;
};

}  // namespace

void remove_zero_points(Graph& graph, const Advice& advice, const Scopes& scopes) {
  Values flipped;
  bool has_bytes = false;
  for (Node* node : graph.nodes()) {
    if (!is_sum_of_products(*node) || node->outputs[0]->dtype() != DType::I32 || node->outputs[0]->is_const) continue;
    if (node->as<Statement>()->body.has(TermKind::Checked)) continue;
    has_bytes |= ZeroRemover(graph, node, advice, flipped).run();
  }
  remove_dead_nodes(graph);
  if (has_bytes) merge_duplicates(graph, scopes);
  for (const Value* each : flipped) share_flipped_bytes(graph, each);
}

}  // namespace heddle
