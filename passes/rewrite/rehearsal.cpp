#include "passes/rewrite/rehearsal.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/builder/random.h"
#include "passes/common/requirements.h"
#include "passes/rewrite/replacement.h"
#include "passes/rewrite/sample_sizes.h"

namespace heddle::rewrite {
namespace {

class Rehearsal {
 public:
  // Builds the replacement, with numbers for the sizes that are `fixed`. Throws an InputError if that fails.
  Rehearsal(const Match& match, Builder& outer, const Registry& registry, const LiveSizes& fixed)
      : match_(match), original_(outer.graph()) {
    Match copy = match;
    for (std::optional<Datum>& variable : copy.variables) {
      if (variable) replace_values(*variable, fixed);
    }
    Builder builder(graph_, match.root().origin);
    builder.input_contents = [&](const Value* input) {
      if (input->position >= std::ssize(sources_)) fail_input("it needs the contents of a random value when compiling");
      return outer.contents(sources_[input->position]);
    };
    builder.random_source = [this] { return clock_of(graph_); };
    replacement_ = instantiate_match(copy, builder, registry, original_);
    remeasured_ = remeasured_sizes(match, replacement_);
  }

  std::optional<std::string> objection() const {
    if (graph_.defined_sizes().size() > match_.defined_sizes().size())
      return "its replacement has a length that depends on data, where the matched nodes have none";
    for (const Requirement& each : graph_.requirements()) {
      if (!is_implied(original_, in_old_sizes(each.condition)))
        return "its replacement would refuse sizes that the graph takes: " + each.message;
    }
    for (const Node* node : match_.nodes) {
      for (const Term size : node->defined_sizes) {
        if (is_remeasured(size) ? waits_for(node) : gives_a_result(*node) && outlives_the_match(size))
          return fmt::format("{}, which {} measures, would still be needed", size_name(size), label_of(*node));
      }
    }
    return {};
  }

 private:
  // Puts an input of this graph in the place of each value of the original.
  void replace_values(Datum& datum, const LiveSizes& fixed) {
    if (auto* list = std::get_if<Data>(&datum)) {
      for (Datum& item : *list) replace_values(item, fixed);
    } else if (auto* value = std::get_if<Value*>(&datum)) {
      const auto position = std::ranges::find(sources_, *value) - sources_.begin();
      *value = position < std::ssize(sources_) ? graph_.inputs()[position] : add_input(*value, fixed);
    }
  }

  Value* add_input(Value* source, const LiveSizes& fixed) {
    sources_.push_back(source);
    Value* input = graph_.add_input(source->name, source->type);
    for (Dim& dim : input->type.shape) dim = Dim(at_sizes(dim, fixed));
    for (const Term element : source->elements) input->elements.push_back(element ? at_sizes(element, fixed) : element);
    input->is_const = source->is_const;
    return input;
  }

  bool is_remeasured(Term size) const { return std::ranges::count(remeasured_, size, &Remeasured::first) > 0; }

  Term in_old_sizes(Term condition) const {
    return replace_sizes(condition, [&](Term size) {
      const auto found = std::ranges::find(remeasured_, Dim(size), &Remeasured::second);
      return Dim(found == remeasured_.end() ? size : found->first);
    });
  }

  // Whether the replacement depends on a node of the original, so that it can't define that node's size.
  bool waits_for(const Node* definer) const {
    std::vector<const Node*> pending;
    for (const Value* input : graph_.inputs()) {
      if (input->position < std::ssize(sources_) && !input->uses.empty())
        pending.push_back(sources_[input->position]->producer);
    }
    for (const Term size : graph_.outer_sizes()) pending.push_back(original_.definer_of(size));
    for (std::unordered_set<const Node*> seen = {nullptr}; !pending.empty();) {
      const Node* node = pending.back();
      pending.pop_back();
      if (node == definer) return true;
      if (seen.insert(node).second) std::ranges::copy(original_.predecessors(*node), std::back_inserter(pending));
    }
    return false;
  }

  // Such a node must go, or the rule would match it again.
  bool gives_a_result(const Node& node) const {
    return std::ranges::any_of(replacement_.results,
                               [&](const auto& result) { return sources_[result.first->position]->producer == &node; });
  }

  bool outlives_the_match(Term size) const {
    Terms used = graph_.outer_sizes();
    for (const auto& [before, after] : replacement_.results) add_sizes(used, before->shape());
    for (const Requirement& each : original_.requirements()) add_sizes(used, each.condition);
    return std::ranges::count(used, size) > 0 || std::ranges::any_of(original_.nodes(), [&](const Node* node) {
             return !match_.contains(node) && std::ranges::count(node->sizes, size) > 0;
           });
  }

  using Remeasured = std::pair<Term, Dim>;

  const Match& match_;
  const Graph& original_;
  Graph graph_;
  Values sources_;  // By input: the value of the original that it stands for.
  Replacement replacement_;
  std::vector<Remeasured> remeasured_;
};

bool fails_when_fixed(const Match& match, Builder& builder, const Registry& registry) {
  const std::vector<LiveSizes> samples = sample_sizes(builder.graph(), match);
  try {
    if (!samples.empty()) const Rehearsal fixed(match, builder, registry, samples.back());
    return false;
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace

std::optional<std::string> rehearse(const Match& match, Builder& builder, const Registry& registry) {
  if (sizes_given_to(match).empty() && match.defined_sizes().empty()) return {};
  try {
    return Rehearsal(match, builder, registry, {}).objection();
  } catch (const InputError& error) {
    // Fixing the given sizes leaves the measured ones, so that tells nothing of a match that has some.
    if (match.defined_sizes().empty() && fails_when_fixed(match, builder, registry)) return {};
    return "its replacement doesn't suit the whole range: " + error.message;
  }
}

}  // namespace heddle::rewrite
