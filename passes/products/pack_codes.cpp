#include "passes/products/pack_codes.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "passes/common/contractions.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"
#include "passes/products/share_codes.h"
#include "runtime/support/mappings.h"

namespace heddle {
namespace {

using Axis = ContractionKernel::Axis;

// The operand with the maps that make it inlined, so that the ranges of its integers show.
Term from_stored_tensors(const Graph& graph, Term operand) {
  while (subterms(operand).size() <= kLargestInlined) {
    const Term next = inline_reads(graph, operand, [](const Value*) { return true; });
    if (std::exchange(operand, next) == next) break;
  }
  return operand;
}

std::shared_ptr<const CodeLayout> layout_for(const Contraction& product, const Codes& codes, const Advice& advice) {
  return advice.code_layout_of({product.batch, product.m, product.n.fixed(), product.k.fixed(), product.a, codes});
}

// Whether an f32 term only picks among constants whose every element is a bf16. Scales often are, where the weights
// that were quantised had that dtype.
bool holds_only_bf16(const Graph& graph, Term term) {
  if (term.is(ScalarOp::Select))
    return holds_only_bf16(graph, term.operand(1)) && holds_only_bf16(graph, term.operand(2));
  const Tensor* tensor = term.kind() == TermKind::Read ? constant_of(graph.source_of(term)) : nullptr;
  if (!tensor) return false;
  const std::span<const std::byte> bytes = tensor->bytes().span;
  uint16_t low_bits = 0;
  for (size_t at = 0; at < bytes.size() && low_bits == 0; at += sizeof(float))
    std::memcpy(&low_bits, &bytes[at], sizeof low_bits);
  release_pages(tensor->bytes());
  return low_bits == 0;
}

class CodePacker {
 public:
  CodePacker(Builder& builder, const Contraction& product, const CodeLayout& layout, Term operand)
      : builder_(builder),
        product_(product),
        layout_(layout),
        matrices_(uses_index(operand, Axis::kBatch) ? product.batch : 1) {}

  Codes pack(const Codes& codes) const {
    const int64_t least = codes.code.range().low;
    const Term zero = codes.zero - least;
    const bool narrows = layout_.narrows_scales && holds_only_bf16(builder_.graph(), codes.scale);
    const DType zero_dtype = is_float(zero.dtype())     ? half_dtype_of(zero).value_or(DType::F32)
                             : zero.range().within(256) ? DType::U8
                                                        : DType::I16;
    const DType scale_dtype = narrows ? DType::BF16 : half_dtype_of(codes.scale).value_or(DType::F32);
    return {pack_words(codes.code - least), pack_by_block(zero, zero_dtype, codes.block),
            pack_by_block(codes.scale, scale_dtype, codes.block), codes.block, codes.rounding};
  }

 private:
  // The term at a place that may be in the padding.
  Term padded(Term term, Term matrix, Term n, Term k) const {
    return zero_unless(lt(n, product_.n) & lt(k, product_.k), substitute(term, {matrix, Term(), n, k}));
  }

  Term pack_words(Term code) const {
    const int64_t steps = layout_.extent(Axis::kK), count = layout_.codes_per_word();
    const Dims shape = {matrices_, ceil_div(product_.n, columns_), ceil_div(product_.k, steps),
                        steps * columns_ / count};
    const Value* words = builder_.map({DType::U32, shape}, [&](const Terms& i) {
      Term word;
      for (int64_t slot = 0; slot < count; ++slot) {
        const auto within = [&](Axis axis) { return index_at(layout_.tile, axis, i[3] * count + slot); };
        const Term own = padded(code, i[0], i[1] * columns_ + within(Axis::kN), i[2] * steps + within(Axis::kK));
        const Term shifted = apply(ScalarOp::Shl, cast(own, DType::U32), slot * layout_.bits);
        word = word ? word | shifted : shifted;
      }
      return word;
    });
    const Term position = position_of(layout_.tile, n_, k_);
    const Terms at = {matrix_, floor_div(n_, columns_), floor_div(k_, steps), floor_div(position, count)};
    return code_in(layout_, read(words, at), position);
  }

  Term pack_by_block(Term term, DType dtype, int64_t block) const {
    if (term.kind() == TermKind::Constant) return term;
    const auto order = layout_.columns.empty() ? CodeLayout::Digits{{Axis::kN, 1, columns_}} : layout_.columns;
    const Dims shape = {matrices_, ceil_div(product_.n, columns_), ceil_div(product_.k, block), columns_};
    const Value* values = builder_.map({dtype, shape}, [&](const Terms& i) {
      return padded(term, i[0], i[1] * columns_ + index_at(order, Axis::kN, i[3]), i[2] * block);
    });
    const Terms at = {matrix_, floor_div(n_, columns_), floor_div(k_, block), position_of(order, n_, k_)};
    return cast(read(values, at), term.dtype());
  }

  Builder& builder_;
  const Contraction& product_;
  const CodeLayout& layout_;
  const Dim matrices_;
  const int64_t columns_ = layout_.extent(Axis::kN);
  const Term matrix_ = index(Axis::kBatch, matrices_), n_ = index(Axis::kN, product_.n),
             k_ = index(Axis::kK, product_.k);
};

}  // namespace

std::optional<Codes> packable_codes(const Graph& graph, const Contraction& product, const Advice& advice) {
  if (!advice.code_layout_of || !product.n.is_fixed() || !product.k.is_fixed()) return std::nullopt;
  if (product.b.is_ranged() || !reads_only_constants(graph, product.b)) return std::nullopt;
  const Term operand = from_stored_tensors(graph, product.b);
  if (operand.has(TermKind::Checked)) return std::nullopt;
  const std::optional<Codes> codes = as_codes(operand, product.k.fixed());
  return codes && layout_for(product, *codes, advice) ? codes : std::nullopt;
}

void pack_codes(Graph& graph, const Advice& advice) {
  for (Node* node : graph.nodes()) {
    std::optional<Contraction> product = as_contraction(*node);
    const auto codes = product && !node->outputs[0]->is_const ? packable_codes(graph, *product, advice) : std::nullopt;
    if (!codes) continue;
    Builder builder(graph, node->origin);
    const Codes packed =
        CodePacker(builder, *product, *layout_for(*product, *codes, advice), codes->value()).pack(*codes);
    product->b = packed.value();
    set_operands(graph, node, *product);
    if (!uses_index(product->b, Axis::kBatch)) share_codes(graph, *codes, packed, product->k.fixed());
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
