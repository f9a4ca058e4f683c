#include "compiler/ops/control/branches.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/builder/errors.h"
#include "compiler/builder/idioms.h"
#include "compiler/ops/control/loops.h"
#include "compiler/ops/control/region.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"

namespace heddle {
namespace {

struct Arm {
  std::unique_ptr<Region> region;
  Values outputs;
  std::optional<Error> fault;  // Why it is ill-typed, if it is.
};

// Whether an arm's dim can stand for the equal one of the other arm. It may be narrowed by what only its own branch
// requires, and then the two are equal only there: n - 1, known to be at least 0, is not max(n - 1, 0) if n is 0.
bool covers(const Arm& arm, Dim dim, Dim other) {
  const auto is_shared = [&](Term claim) { return std::ranges::count(subterms(other), claim) > 0; };
  return dim.low() <= other.low() && dim.high() >= other.high() &&
         std::ranges::all_of(arm.region->own_claims(dim), is_shared);
}

class Branches {
 public:
  Branches(Builder& builder, const BranchSpec& spec) : builder_(builder), spec_(spec) {}

  Values add() {
    if (spec_.condition->is_const) return inlined(builder_.contents(spec_.condition).at(0).as_bool());
    if (const std::optional<Dim> holds = by_sizes(); holds && holds->is_fixed()) return inlined(*holds != 0);
    type_arms();
    if (arms_[0].fault || arms_[1].fault) {
      if (const auto known = builder_.try_contents(spec_.condition)) return inlined(known->at(0).as_bool());
      const size_t bad = arms_[0].fault ? 0 : 1;
      make_failing(arms_[bad], arms_[1 - bad]);
    } else if (const std::optional<bool> holds = decision()) {
      return inlined(*holds);
    }
    return add_node();
  }

 private:
  Values inlined(bool holds) const { return spec_.branch(holds, builder_, std::identity()); }

  // The condition as 0 or 1, if it follows from sizes.
  std::optional<Dim> by_sizes() const {
    const Terms& elements = spec_.condition->elements;
    return elements.empty() || !elements[0] ? std::nullopt : as_dim(elements[0]);
  }

  void open(Arm& arm) const {
    arm.region = std::make_unique<Region>(builder_);
    arm.region->add_argument("condition", spec_.condition->type);
  }

  void type_arms() {
    for (const bool holds : {true, false}) {
      Arm& arm = arms_[holds ? 0 : 1];
      open(arm);
      try {
        arm.outputs =
            spec_.branch(holds, arm.region->builder(), [&](Value* outer) { return arm.region->capture(outer); });
      } catch (IllTypedError& error) {
        arm.fault = error;
        if (holds || !arms_[0].fault) continue;
        static_cast<Error&>(error) = *arms_[0].fault;  // No step could pass, and the first fault is the one to tell.
        throw;
      }
    }
  }

  void make_failing(Arm& arm, const Arm& other) const {
    open(arm);
    for (Value* outer : other.region->captured()) arm.region->capture(outer);
    Builder& builder = arm.region->builder();
    builder.graph().require({~always(), arm.fault->message, arm.fault->location});
    for (const Value* output : other.outputs) {
      arm.outputs.push_back(builder.map(other.region->without_locals(output->type), [](const Terms&) { return 0; }));
    }
  }

  // Where the branches' types differ, the condition is wanted now. Only a difference in lengths can do without it.
  std::optional<bool> decision() const {
    const auto needed = [&](const std::string& difference) {
      return with_prefix(fmt::format("its branches give {}, so ", difference),
                         [&] { return builder_.contents(spec_.condition).at(0).as_bool(); });
    };
    if (const std::string difference = spec_.difference ? spec_.difference() : ""; !difference.empty())
      return needed(difference);
    bool lengths_differ = false;
    for (size_t i = 0; i < arms_[0].outputs.size(); ++i) {
      const ValueType &a = arms_[0].outputs[i]->type, &b = arms_[1].outputs[i]->type;
      lengths_differ |= !same(a.shape, b.shape);
      if (a.dtype != b.dtype || a.rank() != b.rank()) return needed(to_string(a) + " and " + to_string(b));
    }
    const std::optional<int64_t> holds = lengths_differ ? builder_.elements(spec_.condition)[0].as_int() : std::nullopt;
    return holds ? std::optional(*holds != 0) : std::nullopt;
  }

  // The dim of an output whose branches give these two. Axes with the same two share a size.
  Dim merged(Dim a, Dim b) {
    if (same(a, b) && !arms_[0].region->is_local(a) && !arms_[1].region->is_local(b)) {
      if (covers(arms_[0], a, b)) return a;
      if (covers(arms_[1], b, a)) return b;
    }
    const size_t position = std::ranges::find(pairs_, std::pair(a, b)) - pairs_.begin();
    if (position == pairs_.size()) {
      pairs_.emplace_back(a, b);
      sizes_.push_back(builder_.new_size(std::max(a.high(), b.high())));
    }
    return Dim(sizes_[position]);
  }

  // A region must spell its outputs' dims as the node does, but for the node's own sizes.
  Value* respelled(const Arm& arm, Value* output, const ValueType& outer) const {
    ValueType type = output->type;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (std::ranges::count(sizes_, Term(outer.shape[axis])) == 0) type.shape[axis] = outer.shape[axis];
    }
    return type == output->type ? output : arm.region->builder().map(type, elements_of(output));
  }

  // An output's elements as dims, or none. Exporters compute lengths in branches that sizes choose between.
  static Dims lengths_in(const Arm& arm, Value* output) {
    if (!is_integer(output->dtype()) || !output->type.is_fixed() || output->type.size().fixed() > kMaxRank) return {};
    if (!output->is_const && (output->elements.empty() || std::ranges::count(output->elements, Term()) > 0)) return {};
    Dims lengths;
    for (const Term element : arm.region->builder().elements(output)) {
      const std::optional<Dim> length = as_dim(element);
      if (!length || arm.region->is_local(*length)) return {};
      lengths.push_back(*length);
    }
    return lengths;
  }

  void pass_on_elements(Value* output, Dim holds) const {
    const Dims a = lengths_in(arms_[0], arms_[0].outputs[output->position]),
               b = lengths_in(arms_[1], arms_[1].outputs[output->position]);
    for (size_t i = 0; a.size() == b.size() && i < a.size(); ++i)
      output->elements.push_back(cast(select(ne(holds, 0), a[i], b[i]), output->dtype()));
  }

  Values add_node() {
    builder_.set_subject(spec_.subject);
    std::vector<ValueType> types = types_of(arms_[0].outputs);
    for (size_t i = 0; i < types.size(); ++i) {
      for (int axis = 0; Dim& dim : types[i].shape) dim = merged(dim, arms_[1].outputs[i]->shape()[axis++]);
      check_shape(types[i].shape);
      for (Arm& arm : arms_) arm.outputs[i] = respelled(arm, arm.outputs[i], types[i]);
    }
    // The regions must have the same inputs, and only one may have drawn random numbers.
    if (arms_[0].region->captured() != arms_[1].region->captured()) {
      for (const Arm& arm : arms_) arm.region->builder().random_source();
    }
    Control control{.kind = Control::Kind::Branch, .sizes = sizes_};
    for (const Arm& arm : arms_) control.regions.push_back(arm.region->finish(arm.outputs));
    Values inputs = arms_[0].region->captured();
    inputs.insert(inputs.begin(), spec_.condition);
    const Node* node =
        builder_.graph().add_node(std::move(control), std::move(inputs), std::move(types), builder_.origin);
    // What is computed from elements no longer needs the node, and a branch that fails must still run.
    if (const std::optional<Dim> holds = by_sizes(); holds && !arms_[0].fault && !arms_[1].fault) {
      for (Value* output : node->outputs) pass_on_elements(output, *holds);
    }
    return node->outputs;
  }

  Builder& builder_;
  const BranchSpec& spec_;
  std::array<Arm, 2> arms_;  // For true, and for false.
  // The sizes that the node defines, and the two dims that each stands for.
  Terms sizes_;
  std::vector<std::pair<Dim, Dim>> pairs_;
};

}  // namespace

Values add_branches(Builder& builder, const BranchSpec& spec) {
  check_single(spec.condition, DType::Bool, "the condition");
  return Branches(builder, spec).add();
}

}  // namespace heddle
