#include "passes/products/share_codes.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/terms/linear.h"
#include "passes/common/contractions.h"
#include "passes/common/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

using Axis = ContractionKernel::Axis;

Term at_column_and_step(Term term, Term n, Term k) { return substitute(term, {Term(), Term(), n, k}); }

// `source` is the product's Read of a tensor, each element of which serves `steps` steps of one column. If that covers
// the tensor, other reads of it become `element`, at the column and the first of those steps.
void redirect_reads(Graph& graph, Term source, int64_t steps, int64_t k,
                    const std::function<Term(Term, Term)>& element) {
  const Value* tensor = graph.source_of(source);
  const Term offset = at_column_and_step(offset_of(graph, source), Term(), index(Axis::kK, ceil_div(k, steps)) * steps);
  if (uses_index(offset, Axis::kBatch) || !uses_index(offset, Axis::kN) || !is_permutation(offset, tensor->type.size()))
    return;
  for (const Use& use : std::vector(tensor->uses)) {
    Node* node = use.node;
    if (node->erased || !node->as<Statement>() || as_contraction(*node) || node->outputs[0]->is_const) continue;
    const Term body = transform_reads(body_of(*node), [&](Term term) {
      if (!is_read_of(term, tensor)) return term;
      Terms at = *invert_permutation(offset, tensor->type.size(), offset_of(graph, term));
      at.resize(Axis::kK + 1);
      return element(at[Axis::kN], at[Axis::kK] ? at[Axis::kK] * steps : Term(0));
    });
    record_contraction(graph, *replace_body(graph, node, body));
  }
}

// If the codes, counted from their least, are the fields of a byte from its lowest bits up, with the same bits of each
// flipped as a sign is: those bits. Every value of the byte is tried.
std::optional<int64_t> flipped_bits(const Codes& codes, Term byte, int64_t k) {
  const int bits = codes.bits(), count = 8 / bits;
  const Term placeholder = local(0, byte.dtype());
  const Term code = transform_reads(codes.code - codes.code.range().low, [&](Term) { return placeholder; });
  std::optional<int64_t> flipped;
  for (int field = 0; field < count; ++field) {
    const Term of_field = at_column_and_step(code, Term(), index(Axis::kK, k / count) * count + field);
    for (int64_t value = 0; value < 256; ++value) {
      const auto fill = [&](Term term) { return term == placeholder ? cast(value, byte.dtype()) : term; };
      const std::optional<int64_t> found = transform(of_field, fill).as_int();
      if (!found) return std::nullopt;
      const int64_t difference = *found ^ (value >> field * bits & ((1 << bits) - 1));
      if (flipped.value_or(difference) != difference) return std::nullopt;
      flipped = difference;
    }
  }
  return flipped;
}

void share_bytes(Graph& graph, const Codes& stored, const Codes& packed, int64_t k) {
  const Terms reads = reads_of(stored.code);
  const int bits = stored.bits(), count = 8 / bits;
  if (reads.size() != 1 || bits * count != 8 || k % count != 0) return;
  const Term byte = reads[0];
  if (byte.dtype() != DType::U8 && byte.dtype() != DType::I8) return;
  const auto offset_of_field = [&](int field) {
    return at_column_and_step(offset_of(graph, byte), Term(), index(Axis::kK, k / count) * count + field);
  };
  for (int field = 1; field < count; ++field) {
    if (offset_of_field(field) != offset_of_field(0)) return;
  }
  const auto is_read_in_steps = [](const Use& use) {
    return !use.node->outputs.empty() && !use.node->outputs[0]->is_const;
  };
  if (std::ranges::none_of(graph.source_of(byte)->uses, is_read_in_steps)) return;
  const std::optional<int64_t> flipped = flipped_bits(stored, byte, k);
  if (!flipped) return;
  redirect_reads(graph, byte, count, k, [&](Term n, Term first) {
    Term fields = cast(0, DType::I32);
    for (int field = 0; field < count; ++field)
      fields = fields +
               apply(ScalarOp::Xor, at_column_and_step(packed.code, n, first + field), *flipped) * (1 << field * bits);
    return cast(fields, byte.dtype());
  });
}

}  // namespace

void share_codes(Graph& graph, const Codes& stored, const Codes& packed, int64_t k) {
  share_bytes(graph, stored, packed, k);
  if (const Term scale = as_read(stored.scale); scale && reads_of(scale).size() == 1) {
    redirect_reads(graph, scale, stored.block, k,
                   [&](Term n, Term first) { return at_column_and_step(packed.scale, n, first); });
  }
}

}  // namespace heddle
