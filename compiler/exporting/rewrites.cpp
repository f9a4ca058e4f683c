#include "compiler/exporting/rewrites.h"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "compiler/exporting/sizes.h"
#include "runtime/support/text.h"

namespace heddle::exporting {
namespace {

class Replayer {
 public:
  Replayer(Model& model, Transcriber& transcriber) : model_(model), transcriber_(transcriber) {
    for (Block* block : blocks_in_use(model)) blocks_.emplace(block, block);
  }

  void replay(const Forwarding& forwarding) {
    forwarded_[forwarding.from] = forwarding.to;
    const Wires moved = std::exchange(transcriber_.wires_of(forwarding.from), {});
    Wires& kept = transcriber_.wires_of(forwarding.to);
    kept.insert(kept.end(), moved.begin(), moved.end());
  }

  // A branch that is always taken, or a loop that is unrolled, is no region of the typed graph. So a value may have
  // wires in several blocks, and a match may lie across them.
  void replay(const Firing& firing) {
    model_.rests_on_sizes = true;
    std::multimap<int, const Block*> places;  // The outermost first.
    for (Wire* wire : transcriber_.wires_of(firing.results[0].first)) {
      const Block* block = wire->current()->block;
      if (block && !block->is_repeated) places.emplace(depth_of(block), block);
    }
    for (const auto& [depth, place] : places) {
      if (blocks_.contains(place) && try_in(*blocks_.at(place), firing)) return;
    }
    if (warned_.insert(firing.rule).second) {
      warnings_.push_back(
          {firing.location, fmt::format("the rule {} is left out here: it matches only once a branch is "
                                        "chosen or a loop unrolled, and the model keeps those whole",
                                        quote(firing.rule))});
    }
  }

  // A value that a rule has done away with must not be computed just for its shape.
  void detach_shapes() {
    for (const auto& [of, result, asked, block] : transcriber_.shape_queries()) {
      if (!retired_.contains(of) || result->successor || block->is_repeated) continue;
      const Value* value = asked;
      while (forwarded_.contains(value)) value = forwarded_.at(value);
      if (const Tensor* tensor = constant_of(value)) result->successor = model_.add_constant(*tensor, result->name);
      if (is_of_sizes(value)) result->successor = spell_sizes(model_, *block, value, model_.main().inputs);
    }
  }

  std::vector<Note> warnings() && { return std::move(warnings_); }

 private:
  static int depth_of(const Block* block) { return block->outer ? 1 + depth_of(block->outer) : 0; }

  // The engine adds a view where a result's dims are only spelled differently.
  static const Value* made_value(const Value* value) {
    const Node* producer = value->producer;
    return producer && producer->as<Statement>() && producer->inputs.size() == 1 ? producer->inputs[0] : value;
  }

  bool try_in(Block& block, const Firing& firing) {
    Names names{block};
    for (const Value* operand : firing.operands) {
      const Wires& wires = transcriber_.wires_of(operand);
      const auto seen = std::ranges::find_if(wires, [&](Wire* wire) { return block.sees(*wire->current()); });
      if (seen != wires.end()) names.sources.push_back((*seen)->current());
    }
    names.sources.insert(names.sources.end(), model_.main().inputs.begin(), model_.main().inputs.end());
    const size_t first = block.nodes.size();
    Wires made;
    try {
      transcriber_.add_steps(names, firing.nodes);
      for (const auto& [before, after] : firing.results)
        made.push_back(transcriber_.wire_for(made_value(after), names));
    } catch (const UnseenValueError&) {
      return false;
    }
    const std::string prefix = firing.results[0].first->name + "/";
    for (auto node = std::prev(block.nodes.end(), block.nodes.size() - first); node != block.nodes.end(); ++node) {
      for (Wire* wire : node->outputs) {
        if (wire && !wire->name.empty()) wire->name.insert(0, prefix);
      }
    }
    for (size_t i = 0; i < made.size(); ++i) succeed(firing.results[i].first, made[i]);
    for (const Value* value : firing.interior) {
      for (Wire* wire : transcriber_.wires_of(value)) retired_.insert(wire);
    }
    // An Identity leaves no node behind.
    for (auto node = std::prev(block.nodes.end(), block.nodes.size() - first); node != block.nodes.end(); ++node) {
      if (node->op->name == "Identity") node->outputs[0]->successor = node->inputs[0];
    }
    return true;
  }

  void succeed(const Value* before, Wire* made) {
    bool is_named = false;
    for (Wire* each : transcriber_.wires_of(before)) {
      Wire* old = each->current();
      // In a loop that was unrolled, a wire has the value only in one iteration.
      if (old == made || !old->block || old->block->is_repeated || !old->block->sees(*made) || is_port(*old)) continue;
      if (!std::exchange(is_named, true) && !made->tensor) made->name = old->name;
      old->successor = made;
    }
  }

  static bool is_port(const Wire& wire) { return std::ranges::count(wire.block->inputs, &wire) > 0; }

  Model& model_;
  Transcriber& transcriber_;
  std::map<const Block*, Block*> blocks_;
  std::unordered_map<const Value*, const Value*> forwarded_;
  std::unordered_set<const Wire*> retired_;
  std::set<std::string> warned_;
  std::vector<Note> warnings_;
};

}  // namespace

std::vector<Note> replay_rewrites(Model& model, Transcriber& transcriber, const Graph& typed) {
  Replayer replayer(model, transcriber);
  for (const Graph* graph : graphs_within(typed)) {
    for (const auto& rewrite : graph->transcript->rewrites)
      std::visit([&](const auto& each) { replayer.replay(each); }, rewrite);
  }
  replayer.detach_shapes();
  return std::move(replayer).warnings();
}

}  // namespace heddle::exporting
