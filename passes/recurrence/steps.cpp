#include "passes/recurrence/steps.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "compiler/builder/recurrence.h"
#include "compiler/terms/sizes.h"
#include "passes/common/axes.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"

namespace heddle {
namespace {

using Stage = Steps::Stage;

// A lane holds this many elements at most for the sake of a sum over them, as over a state-space model's state.
constexpr int64_t kMostGathered = 256;
// A statement that reads each element more often than this is a matrix product, and is faster outside.
constexpr int64_t kMostReuse = 8;
constexpr size_t kMostStages = 32;

Dim work_of(const Stage& stage) { return stage.value->type.size() * element_count(stage.statement.reduced); }

// The axis whose own index a subscript is, or -1.
int axis_named(Term subscript, const Value* reader, Dim extent) {
  const bool is_own = subscript.kind() == TermKind::Index && subscript.id() < reader->rank();
  return is_own && same(subscript.extent(), extent) ? subscript.id() : -1;
}

bool touches_packed_types(const Node& node) {
  return std::ranges::any_of(node.inputs, shares_bytes, &Value::dtype) || shares_bytes(node.outputs[0]->dtype());
}

class StepGatherer {
 public:
  StepGatherer(const Graph& graph, const Node* node) : graph_(graph), node_(node) {
    const Recurrence& recurrence = *node->as<Recurrence>();
    steps_.count = node->outputs[0]->shape()[recurrence.members[0].axis];
    steps_.runs_backwards = recurrence.runs_backwards;
    steps_.sources = {node};
    for (Value* output : node->outputs)
      steps_.stages.push_back({output, member_of(*node, output->position), recurrence.members[output->position].axis});
  }

  Steps run() {
    for (int axis = 0; axis < node_->outputs[0]->rank(); ++axis) try_lane(axis);
    follow_readers();
    for (Stage& stage : steps_.stages) {
      inline_producers(stage);
      stage.kept = what_is_kept(stage);
    }
    merge_maps();
    return steps_;
  }

 private:
  // From that axis of the first member, each read tells the axis of its reader.
  void try_lane(int first) {
    const Dim extent = node_->outputs[0]->shape()[first];
    if (extent == 1 || first == steps_.stages[0].axis) return;
    std::vector<int> axes(steps_.stages.size(), -1);
    axes[0] = first;
    for (size_t round = 0; round <= axes.size(); ++round) {
      for (const Stage& stage : steps_.stages) {
        for (const Term read : reads_of(stage.statement.body)) {
          const Stage* source = steps_.stage_read(read);
          if (!source || axes[source->value->position] < 0) continue;
          const int own = axis_named(read.operand(axes[source->value->position]), stage.value, extent);
          int& known = axes[stage.value->position];
          if (own < 0 || own == stage.axis || std::ranges::count(stage.lane_axes, own) > 0) return;
          if (known >= 0 && known != own) return;
          known = own;
        }
      }
    }
    if (std::ranges::count(axes, -1) > 0) return;
    steps_.lanes.push_back(extent);
    for (Stage& stage : steps_.stages) stage.lane_axes.push_back(axes[stage.value->position]);
  }

  bool is_stage(const Value* value) const { return std::ranges::count(steps_.stages, value, &Stage::value) > 0; }

  // A statement that also needs something which waits for the last step can't join.
  void follow_readers() {
    std::vector<bool> waits(graph_.node_limit());
    for (const Node* node : graph_.nodes()) {
      const auto before = graph_.predecessors(*node);
      waits[node->id] = std::ranges::any_of(before, [&](const Node* each) { return waits[each->id]; });
      if (std::ranges::none_of(node->inputs, [&](const Value* input) { return is_stage(input); })) continue;
      waits[node->id] = waits[node->id] || !try_to_follow(*node);
    }
  }

  bool try_to_follow(const Node& node) {
    const auto* statement = node.as<Statement>();
    if (!statement || statement->is_staged || steps_.stages.size() >= kMostStages || touches_packed_types(node) ||
        node.origin.recomputes != node_->origin.recomputes) {
      return false;
    }
    Stage stage{node.outputs[0], {body_of(node), statement->reduction, statement->reduced}, -1};
    std::vector<int> lanes(steps_.lanes.size(), -2);
    for (const Term read : reads_of(stage.statement.body)) {
      const Stage* source = steps_.stage_read(read);
      if (!source) continue;
      const int axis = axis_named(read.operand(source->axis), stage.value, steps_.count);
      if (axis < 0 || (stage.axis >= 0 && axis != stage.axis) || reads_of(read).size() > 1) return false;
      if (read.has(TermKind::Checked) || !is_worth_following(stage, *source)) return false;
      stage.axis = axis;
      for (size_t lane = 0; lane < lanes.size(); ++lane) {
        const int own = axis_named(read.operand(source->lane_axes[lane]), stage.value, steps_.lanes[lane]);
        lanes[lane] = own != axis && (lanes[lane] == -2 || lanes[lane] == own) ? own : -1;
      }
    }
    for (int& axis : lanes) axis = std::ranges::count(lanes, axis) > 1 ? -1 : axis;
    std::ranges::copy_if(lanes, std::back_inserter(stage.lane_axes), [](int axis) { return axis >= 0; });
    const bool is_whole = is_fixed(pick(stage.value->shape(), stage.inner_axes())) && is_fixed(statement->reduced);
    if (!is_whole || !keep_lanes(lanes, statement->reduction.has_value())) return false;
    steps_.stages.push_back(stage);
    steps_.sources.insert(steps_.sources.end() - 1, &node);
    return true;
  }

  // A map joins only where that spares a store.
  bool is_worth_following(const Stage& stage, const Stage& source) const {
    if (work_of(stage).usual() > kMostReuse * source.value->type.size().usual()) return false;
    if (stage.statement.reduction) return true;
    const auto needs_store = [&](const Node* other) {
      return other != stage.value->producer && !reads_last(*other, source);
    };
    return source.value->output_uses == 0 && std::ranges::none_of(steps_.outside_readers(source), needs_store);
  }

  // `axes` has -1 for the lanes that a statement doesn't keep apart. Only a reduction over single elements may do that.
  bool keep_lanes(const std::vector<int>& axes, bool reduces) {
    Dim gathered = 1;
    for (size_t lane = 0; lane < axes.size(); ++lane) gathered *= axes[lane] < 0 ? steps_.lanes[lane] : 1;
    if (gathered == 1) return true;
    const auto is_single = [](const Stage& each) {
      return element_count(pick(each.value->shape(), each.inner_axes())) == 1;
    };
    if (!reduces || !gathered.is_fixed() || gathered.fixed() > kMostGathered ||
        !std::ranges::all_of(steps_.stages, is_single)) {
      return false;
    }
    for (auto lane = std::ssize(axes); lane-- > 0;) {
      if (axes[lane] >= 0) continue;
      steps_.lanes.erase(steps_.lanes.begin() + lane);
      for (Stage& stage : steps_.stages) stage.lane_axes.erase(stage.lane_axes.begin() + lane);
    }
    return true;
  }

  bool reads_last(const Node& node, const Stage& stage) const {
    const auto is_last = [&](Term read) {
      const std::optional<Dim> position = as_dim(read.operand(stage.axis));
      return position && same(*position, steps_.runs_backwards ? 0 : steps_.count - 1);
    };
    return node.as<Statement>() && std::ranges::all_of(reads_of(body_of(node)), [&](Term read) {
             return !is_read_of(read, stage.value) || is_last(read);
           });
  }

  Steps::Kept what_is_kept(const Stage& stage) const {
    const std::vector<Node*> readers = steps_.outside_readers(stage);
    const auto is_last = [&](const Node* reader) { return reads_last(*reader, stage); };
    if (stage.value->output_uses > 0 || !std::ranges::all_of(readers, is_last)) return Steps::Kept::All;
    return readers.empty() ? Steps::Kept::Nothing : Steps::Kept::Last;
  }

  // Views are written out, and so is a map that would be computed no more often than it is now.
  void inline_producers(Stage& stage) const {
    const auto is_chosen = [&](const Value* value) {
      const auto is_measured_here = [&](Term size) { return graph_.definer_of(size) != nullptr; };
      const Node& map = *value->producer;
      if (is_stage(value) || touches_packed_types(map) || std::ranges::any_of(map.sizes, is_measured_here))
        return false;
      if (copied_read(value)) return true;
      const bool is_cheap = value->is_used_once() || cost_of(map.as<Statement>()->body) < kRoundTripCost;
      return !value->is_const && is_cheap && value->type.size().usual() >= work_of(stage).usual();
    };
    for (Term& body = stage.statement.body; subterms(body).size() <= kLargestInlined;) {
      const Term next = inline_reads(graph_, body, is_chosen);
      if (next == body) break;
      body = next;
    }
  }

  // A map that nothing outside needs, and that is read once, at the same step, becomes a part of its reader.
  void merge_maps() {
    for (auto stage = steps_.stages.begin(); stage != steps_.stages.end();) {
      std::vector<std::pair<Stage*, Term>> uses;
      for (Stage& reader : steps_.stages) {
        for (const Term read : reads_of(reader.statement.body)) {
          if (is_read_of(read, stage->value)) uses.emplace_back(&reader, read);
        }
      }
      const auto [reader, read] = uses.size() == 1 ? uses[0] : std::pair<Stage*, Term>();
      if (!reader || stage->kept != Steps::Kept::Nothing || stage->statement.reduction ||
          is_storage_only(stage->value->dtype()) || read.has(TermKind::Checked) ||
          axis_named(read.operand(stage->axis), reader->value, steps_.count) != reader->axis ||
          !same(work_of(*reader), stage->value->type.size())) {
        ++stage;
        continue;
      }
      const Term inlined = substitute(stage->statement.body, subscripts_of(read));
      reader->statement.body =
          transform_reads(reader->statement.body, [&](Term term) { return term == read ? inlined : term; });
      stage = steps_.stages.erase(stage);
    }
  }

  const Graph& graph_;
  const Node* node_;
  Steps steps_;
};

}  // namespace

std::vector<int> Steps::Stage::inner_axes() const {
  std::vector<int> axes;
  for (int each = 0; each < value->rank(); ++each) {
    if (each != axis && std::ranges::count(lane_axes, each) == 0) axes.push_back(each);
  }
  return axes;
}

const Steps::Stage* Steps::stage_read(Term term) const {
  const auto found = std::ranges::find_if(stages, [&](const Stage& stage) { return is_read_of(term, stage.value); });
  return found == stages.end() ? nullptr : &*found;
}

std::vector<Node*> Steps::outside_readers(const Stage& stage) const {
  std::vector<Node*> readers;
  for (const Use use : stage.value->uses) {
    if (std::ranges::count(sources, use.node) == 0) number(readers, use.node);
  }
  std::ranges::sort(readers, {}, &Node::id);
  return readers;
}

std::vector<ValueType> Steps::result_types() const {
  std::vector<ValueType> types;
  for (const Stage& stage : stages) {
    if (stage.kept == Kept::All) types.push_back(stage.value->type);
    if (stage.kept == Kept::Last) types.push_back({stage.value->dtype(), with(stage.value->shape(), stage.axis, 1)});
  }
  return types;
}

Steps gather_steps(const Graph& graph, const Node* recurrence) { return StepGatherer(graph, recurrence).run(); }

}  // namespace heddle
