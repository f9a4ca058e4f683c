#include "passes/inlining/inline_views.h"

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

}  // namespace

void inline_views(Graph& graph) {
  change_bodies(graph, [&](const Node&, Term body) { return inline_reads(graph, body, is_view); });
}

}  // namespace heddle
