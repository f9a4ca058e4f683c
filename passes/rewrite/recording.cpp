#include "passes/rewrite/recording.h"

#include <algorithm>
#include <iterator>

#include "compiler/expr/evaluate.h"
#include "compiler/expr/expression.h"
#include "compiler/ir/transcript.h"

namespace heddle::rewrite {
namespace {

bool is_ranged_number(const Expression& part, const Environment& environment) {
  try {
    return evaluate(part, environment).as<Ranged>() != nullptr;
  } catch (const InputError&) {
    return false;  // The condition has held without this part.
  }
}

// Whether it asks if a ranged dim is less or greater than something.
bool orders_sizes(const Expression& condition, const Environment& environment) {
  const bool is_order = condition.kind == Expression::Kind::Operation && condition.op >= Operator::Less &&
                        condition.op <= Operator::GreaterEqual;
  return std::ranges::any_of(condition.operands, [&](const Expression& part) {
    return is_order ? is_ranged_number(part, environment) : orders_sizes(part, environment);
  });
}

}  // namespace

void record_firing(const Match& match, const Replacement& replacement, size_t first, Builder& builder) {
  Transcript& transcript = *builder.graph().transcript;
  Firing firing{.rule = match.rule->name(),
                .location = match.root().origin.location,
                .operands = match.operands(),
                .results = replacement.results};
  std::move(transcript.nodes.begin() + first, transcript.nodes.end(), std::back_inserter(firing.nodes));
  transcript.nodes.resize(first);
  for (const Node* node : match.nodes) {
    std::ranges::copy_if(node->outputs, std::back_inserter(firing.interior), [&](Value* value) {
      return std::ranges::count(firing.results, value, &std::pair<Value*, Value*>::first) == 0;
    });
  }
  const Environment environment = environment_of(match, builder);
  for (const Computed& condition : match.rule->spec->where)
    firing.rests_on_range |= orders_sizes(*condition, environment);
  transcript.rewrites.emplace_back(std::move(firing));
}

}  // namespace heddle::rewrite
