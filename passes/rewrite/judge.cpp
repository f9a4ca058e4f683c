#include "passes/rewrite/judge.h"

#include <algorithm>

#include "compiler/terms/sizes.h"
#include "passes/common/requirements.h"
#include "passes/rewrite/rehearsal.h"
#include "passes/rewrite/spelling.h"
#include "runtime/support/text.h"

namespace heddle::rewrite {
namespace {

// The stages of a near miss. The matcher's come before these.
constexpr int kSpelling = 10;
constexpr int kConditions = kSpelling + kMaxPatternNodes;
constexpr int kLast = 1 << 30;

bool holds(const Expression& condition, const Environment& environment, const Graph& graph) {
  return is_implied(graph, evaluate_truth(condition, environment));
}

// ", where tokens is 1..512"
std::string ranges_in(Term condition) {
  return ", where " + join(sizes_in(condition), " and ", [](Term size) {
           return fmt::format("{} is {}..{}", size_name(size), size.range().low, size.range().high);
         });
}

// "the condition 'size(c) == 1' is false: it is 3 == 1".
std::string explain_false(const Expression& whole, const Environment& environment, const Graph& graph) {
  const auto is = [](const Expression& part, auto test) {
    return part.kind == Expression::Kind::Operation && test(part.op);
  };
  const Expression* part = &whole;
  while (is(*part, [](Operator op) { return op == Operator::And; })) {
    part = &part->operands[holds(part->operands[0], environment, graph) ? 1 : 0];
  }
  const Term truth = evaluate_truth(*part, environment);
  std::string text = fmt::format("the condition \"{}\" {}", to_string(*part),
                                 truth.as_int() ? "is false" : "is not sure to hold over the whole range");
  if (is(*part, [](Operator op) { return is_comparison(op); })) {
    text += fmt::format(": it is {} {} {}", to_string(evaluate(part->operands[0], environment)), name_of(part->op),
                        to_string(evaluate(part->operands[1], environment)));
  }
  return truth.as_int() ? text : text + ranges_in(truth);
}

bool keeps_side_effects(const Match& match, Trace& trace) {
  const auto node = std::ranges::find_if(match.nodes, &Node::has_side_effect);
  return node == match.nodes.end() || trace.refuse(match, kLast, *node, [] { return "it has a side effect"; });
}

Values results_of(const Match& match) {
  Values results;
  for (const Result& result : match.rule->results) {
    for (Value* value : match.values(result.variable)) results.push_back(value);
  }
  return results;
}

bool is_sealed(const Match& match, Trace& trace) {
  const Values results = results_of(match);
  for (const Node* node : match.nodes) {
    for (Value* value : node->outputs) {
      if (std::ranges::count(results, value) > 0) continue;
      const auto outside = std::ranges::find_if(value->uses, [&](const Use& use) { return !match.contains(use.node); });
      if (value->output_uses == 0 && outside == value->uses.end()) continue;
      trace.values.emplace_back(value, nullptr);
      return trace.refuse(match, kLast, node, [&] {
        if (value->output_uses > 0) return fmt::format("{} is an output of the graph", label_of(value));
        return fmt::format("{} is also used by {}, outside the match", label_of(value), label_of(*outside->node));
      });
    }
  }
  return true;
}

}  // namespace

bool Judge::may_accept(const Match& match, Trace& trace) {
  return is_spelled_right(match, trace) && meets_conditions(match, trace) && is_allowed_by_scopes(match, trace);
}

bool Judge::accepts(const Match& match, Trace& trace) {
  return may_accept(match, trace) && keeps_side_effects(match, trace) && is_sealed(match, trace) &&
         is_acyclic(match, trace) && suits_every_size(match, trace);
}

bool Judge::is_spelled_right(const Match& match, Trace& trace) {
  for (size_t i = 0; i < match.nodes.size(); ++i) {
    if (!match.nodes[i]) continue;
    const std::optional<std::string> difference = find_misspelling(match, i, builder_, trace.explains);
    if (difference) return trace.refuse(match, kSpelling + i, match.nodes[i], [&] { return *difference; });
  }
  return true;
}

bool Judge::meets_conditions(const Match& match, Trace& trace) {
  const std::vector<Condition>& conditions = match.rule->conditions;
  if (conditions.empty()) return true;
  const Environment environment = environment_of(match, builder_);
  for (size_t i = 0; i < conditions.size(); ++i) {
    if (!std::ranges::all_of(conditions[i].variables, [&](int name) { return match.variables[name].has_value(); })) {
      continue;
    }
    const Expression& condition = *conditions[i].expression;
    const auto refuse = [&](auto reason) { return trace.refuse(match, kConditions + i, nullptr, reason); };
    try {
      if (!holds(condition, environment, builder_.graph()))
        return refuse([&] { return explain_false(condition, environment, builder_.graph()); });
    } catch (const InputError& error) {
      return refuse([&] {
        return fmt::format("the condition \"{}\" can't be evaluated: {}", to_string(condition), error.message);
      });
    }
  }
  return true;
}

bool Judge::is_allowed_by_scopes(const Match& match, Trace& trace) {
  if (scopes_.declared.empty()) return true;
  for (const Node* node : match.nodes) {
    if (!node || !settings_of(*node).excludes(match.rule->name())) continue;
    return trace.refuse(match, kLast, node, [&] { return std::string("its scope excludes the rule"); });
  }
  const Node* first = nullptr;
  for (const Node* node : match.nodes) {
    if (!first) first = node;
    if (!node || settings_of(*node) == settings_of(*first)) continue;
    return trace.refuse(match, kLast, node, [&] {
      return fmt::format("its scope differs in a setting from that of {}", label_of(*first));
    });
  }
  return true;
}

bool Judge::suits_every_size(const Match& match, Trace& trace) {
  const std::optional<std::string> objection = rehearse(match, builder_, registry_);
  return !objection || trace.refuse(match, kLast, nullptr, [&] { return *objection; });
}

bool Judge::is_acyclic(const Match& match, Trace& trace) {
  // With one result, every matched node leads to it, so nothing that they read can follow from it.
  const Values results = results_of(match);
  if (results.size() < 2) return true;
  // Which results each one's replacement would need. Those that need none that is left are taken away.
  std::vector<std::pair<Value*, Values>> needs;
  for (const Result& result : match.rule->results) {
    Values sources;
    for (const int variable : result.sources) {
      for (Value* value : match.values(variable)) sources.push_back(value);
    }
    const Values needed = depths_.reached(sources, results);
    for (Value* value : match.values(result.variable)) needs.emplace_back(value, needed);
  }
  const auto is_left = [&](Value* value) {
    return std::ranges::count(needs, value, &std::pair<Value*, Values>::first) > 0;
  };
  while (!needs.empty()) {
    const auto free =
        std::ranges::find_if(needs, [&](const auto& entry) { return std::ranges::none_of(entry.second, is_left); });
    if (free != needs.end()) {
      needs.erase(free);
      continue;
    }
    trace.met_cycle = true;
    return trace.refuse(match, kLast, nullptr, [&] {
      return fmt::format("it would make a cycle: the replacement of {} reads a value that depends on {}",
                         label_of(needs[0].first), label_of(*std::ranges::find_if(needs[0].second, is_left)));
    });
  }
  return true;
}

}  // namespace heddle::rewrite
