#include "passes/rewrite/engine.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "compiler/builder/random.h"
#include "compiler/ir/transcript.h"
#include "passes/autodiff/rewritten.h"
#include "passes/rewrite/agenda.h"
#include "passes/rewrite/explain.h"
#include "passes/rewrite/matcher.h"
#include "passes/rewrite/progress.h"
#include "passes/rewrite/recording.h"
#include "passes/rewrite/replacement.h"
#include "passes/rewrite/verify.h"

namespace heddle::rewrite {
namespace {

struct CompiledRules : RuleSet {
  std::span<const Rule> enabled;    // In order of priority.
  const Rule* explained = nullptr;  // One of those, or a disabled one.
  bool keeps_gradients = false;
};

class Engine final : Listener {
 public:
  Engine(Graph& graph, bool is_outermost, const CompiledRules& rules, const RuleOptions& options, RuleReport& report)
      : graph_(graph), is_outermost_(is_outermost), rules_(rules), report_(report) {
    builder_.bound_of = rules.bound_of;
    if (options.verify) verifier_.emplace(builder_, options);
  }

  void run() {
    rewriter_.settle();
    Trace trace;
    while (const std::optional<Agenda::Attempt> attempt = agenda_.next()) {
      trace.clear();
      if (const auto match = matcher_.find(rules_.enabled[attempt->rule], 0, graph_.node(attempt->node), trace)) {
        fire(*match);
        ++report_.counts[match->rule->position].fired;
        agenda_.fired(*attempt);
      } else {
        agenda_.failed(*attempt, trace);
      }
    }
    if (!rules_.explained) return;
    const bool has_fired = !report_.firings.empty();
    std::ranges::move(find_near_misses(*rules_.explained, has_fired, graph_, matcher_),
                      std::back_inserter(report_.near_misses));
  }

 private:
  void changed(Node* node) override {
    consumers_.changed(node);
    depths_.changed(node);
    agenda_.changed(node);
  }

  void lost_use(Value* value) override { agenda_.lost_use(value); }

  // A region is closed, so a replacement there can draw only from the source of a node that it replaces.
  std::function<Value*()> random_source(const Match& match) const {
    const auto drawer = std::ranges::find_if(match.nodes, &Node::is_random);
    if (drawer != match.nodes.end()) return [source = source_of(**drawer)] { return source; };
    if (is_outermost_) return [this] { return clock_of(graph_); };
    return {};
  }

  void fire(const Match& match) {
    builder_.random_source = random_source(match);
    if (rules_.explained) explain(match);
    const size_t written = graph_.transcript ? graph_.transcript->nodes.size() : 0;
    Replacement replacement = build_replacement(match, builder_, rules_.registry);
    if (graph_.transcript) record_firing(match, replacement, written, *graph_.transcript);
    if (verifier_) verify(match, replacement);
    if (rules_.keeps_gradients) keep_gradients(match, replacement);
    const int first = graph_.node_limit() - static_cast<int>(replacement.nodes.size());
    const int64_t erased = rewriter_.erased_count();
    commit(replacement, rewriter_);
    const int64_t growth = graph_.node_limit() - first - (rewriter_.erased_count() - erased);
    progress_.record(match, replacement.nodes, growth);
  }

  void keep_gradients(const Match& match, Replacement& replacement) {
    std::vector<Node*> matched = match.nodes;
    std::erase(matched, nullptr);
    if (!loses_gradient(matched, replacement.nodes)) return;
    Values before, after;
    for (const auto& result : replacement.results) {
      before.push_back(result.first);
      after.push_back(result.second);
    }
    const int first = graph_.node_limit();
    for (Value* kept : with_gradients_of(builder_, matched, before, after))
      replacement.results[kept->position].second = kept;
    for (int id = first; id < graph_.node_limit(); ++id) replacement.nodes.push_back(graph_.node(id));
  }

  void explain(const Match& match) {
    if (match.rule == rules_.explained) return report_.firings.push_back(describe_firing(match));
    if (auto defeat = describe_defeat(*rules_.explained, match, matcher_))
      report_.near_misses.push_back(std::move(*defeat));
  }

  void verify(const Match& match, const Replacement& replacement) {
    const std::string& name = match.rule->name();
    const auto has_remark = [&](const auto& remarks) {
      return std::ranges::count(remarks, name, &RuleRemark::rule) > 0;
    };
    if (has_remark(report_.counterexamples)) return;
    const Verdict verdict = verifier_->check(match, replacement);
    const auto remark = [&](std::string_view verb) {
      const Node& root = match.root();
      return RuleRemark{name, root.origin.location, fmt::format("{} at {}: {}", verb, label_of(root), verdict.text)};
    };
    if (verdict.kind == Verdict::Kind::Differs) report_.counterexamples.push_back(remark("changes the result"));
    if (verdict.kind != Verdict::Kind::Unknown) {
      ++report_.verified;
    } else if (!has_remark(report_.unverified)) {
      report_.unverified.push_back(remark("can't be verified"));
    }
  }

  Graph& graph_;
  bool is_outermost_;
  const CompiledRules& rules_;
  RuleReport& report_;
  Builder builder_{graph_};
  Consumers consumers_;
  Depths depths_{graph_};
  Judge judge_{builder_, rules_.registry, rules_.scopes, depths_};
  Matcher matcher_{builder_, consumers_, judge_};
  Agenda agenda_{graph_, rules_.enabled};
  Progress progress_{rules_.enabled, graph_.node_limit()};
  Rewriter rewriter_{graph_, {.merge = &rules_.scopes}, this};
  std::optional<Verifier> verifier_;
};

}  // namespace

RuleReport run_rules(Graph& graph, const RuleSet& set, const RuleOptions& options) {
  RuleReport report;
  std::vector<Rule> rules;
  for (const auto& spec : set.specs) {
    rules.push_back(compile_rule(*spec, set.registry));
    rules.back().position = std::ssize(report.counts);
    report.counts.push_back({spec->name});
  }
  const auto is_enabled = [&](const Rule& rule) { return std::ranges::count(options.disabled, rule.name()) == 0; };
  const auto priority = [&](const Rule& rule) { return std::tuple(is_enabled(rule), rule.benefit(), -rule.position); };
  std::ranges::sort(rules, std::greater(), priority);
  CompiledRules compiled{set, std::span(rules).first(std::ranges::count_if(rules, is_enabled))};
  compiled.keeps_gradients = graph.awaits_gradients();
  if (!options.explain.empty()) compiled.explained = &*std::ranges::find(rules, options.explain, &Rule::name);

  // The inputs that were given are the outermost graph's.
  const RuleOptions inner{.verify = options.verify, .seed = options.seed};
  for_each_graph(graph, [&](Graph& each) {
    Engine(each, &each == &graph, compiled, &each == &graph ? options : inner, report).run();
  });
  if (compiled.explained && report.firings.empty() && report.near_misses.empty()) {
    report.near_misses.push_back({options.explain, compiled.explained->spec->location,
                                  "did not fire: once constants are folded, the graph has none of its ops"});
  }
  return report;
}

}  // namespace heddle::rewrite
