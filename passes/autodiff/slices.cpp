#include "passes/autodiff/slices.h"

#include <algorithm>

#include "compiler/builder/builder.h"
#include "compiler/terms/sizes.h"
#include "passes/common/statements.h"

namespace heddle::autodiff {
namespace {

// Spells out the single numbers that a term reads, as far as they follow from the iteration alone.
Term spelled_out(const Graph& body, Term term, Term iteration) {
  constexpr int kLongestChain = 4;
  for (int step = 0; step < kLongestChain; ++step) {
    term = transform_reads(term, [&](Term part) {
      const Value* value = body.source_of(part);
      if (part.has(TermKind::Checked) || value->type.size() != 1 || !is_integer(value->dtype())) return part;
      if (value == body.inputs()[0]) return iteration;
      if (const Tensor* tensor = constant_of(value)) return Term(tensor->at(0));
      return as_map(value->producer) ? body_of(*value->producer) : part;
    });
  }
  return term;
}

}  // namespace

std::vector<LoopSlice> lift_slices(Graph& body, const Node& loop, Dim trips, const std::vector<bool>& wanted) {
  std::vector<LoopSlice> slices;
  for (Node* node : body.nodes()) {
    const Term copied = as_map(node) ? as_read(body_of(*node)) : Term();
    const Value* whole = copied ? body.source_of(copied) : nullptr;
    if (!whole || whole->producer || whole->position <= loop.as<Control>()->carried ||
        whole->position >= std::ssize(wanted))
      continue;
    const ValueType& type = node->outputs[0]->type;
    if (!wanted[whole->position] || type.dtype != whole->dtype() || type.rank() == kMaxRank ||
        type.size().high() > whole->type.size().high() / trips.high())
      continue;
    Terms subscripts;
    for (const Term subscript : copied.operands()) {
      subscripts.push_back(spelled_out(body, substitute(subscript, indices(type.shape, 1)), index(0, trips)));
    }
    if (std::ranges::any_of(subscripts, [](Term subscript) { return subscript.has(TermKind::Read); })) continue;
    // A size that the body measures differs between iterations, and means nothing outside.
    Terms sizes = sizes_in(subscripts);
    add_sizes(sizes, type.shape);
    if (std::ranges::any_of(sizes, [&](Term size) { return body.definer_of(size) != nullptr; })) continue;
    slices.push_back({type, as_read(read(loop.inputs[whole->position], subscripts))});
    replace_node(body, node, body.add_input("", type));
  }
  return slices;
}

}  // namespace heddle::autodiff
