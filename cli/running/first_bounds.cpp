#include "cli/running/first_bounds.h"

#include <algorithm>
#include <exception>
#include <optional>

#include "compiler/terms/sizes.h"

namespace heddle::cli {
namespace {

constexpr int64_t kGuesses[] = {1024, 64, 8};
constexpr int64_t kModestElements = int64_t{1} << 28;

// The most elements that room is kept for in a value whose size depends on data.
int64_t largest_measured_value(const Graph& graph) {
  int64_t largest = 0;
  for (const Node* node : nested_nodes(graph)) {
    for (const Value* value : node->outputs) {
      Terms sizes;
      add_sizes(sizes, value->shape());
      if (std::ranges::any_of(sizes, is_measured)) largest = std::max(largest, value->type.capacity().size());
    }
  }
  return largest;
}

}  // namespace

Compilation start_with_first_bounds(Setup setup, const Document& document, const Feed& feed, const Target& target) {
  if (setup.request.bindings.default_bound) return start_compiling(setup, document, feed, target);
  std::optional<Compilation> best;
  std::exception_ptr refusal;
  int64_t room = INT64_MAX;
  for (const int64_t guess : kGuesses) {
    setup.request.bindings.default_bound = guess;
    try {
      Compilation typed = start_compiling(setup, document, feed, target);
      const int64_t needed = largest_measured_value(typed.graph());
      if (needed < room) best = std::move(typed);
      room = std::min(room, needed);
      if (room <= kModestElements) break;
    } catch (const InputError&) {
      // A value past the limit on elements is refused like any other fault in the graph.
      if (!refusal) refusal = std::current_exception();
    }
  }
  if (!best) std::rethrow_exception(refusal);
  return std::move(*best);
}

}  // namespace heddle::cli
