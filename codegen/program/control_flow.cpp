#include "codegen/program/control_flow.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "codegen/program/sizes.h"
#include "codegen/program/updates.h"
#include "compiler/ir/order.h"
#include "runtime/program/inspect.h"

namespace heddle {
namespace {

// The values that lead from an input of a region to one of its outputs, each of which may be written over the one
// before it, because nothing reads that afterwards.
struct Changes {
  std::optional<int> input;  // Nothing, and no values, if the output doesn't come about that way.
  std::vector<const Value*> values;
};

Changes changes_in_place(const Graph& region, int output, const std::vector<int>& positions);

Changes changes_in_branch(const Graph& region, int output) {
  return changes_in_place(region, output, positions_in(region, region.nodes()));
}

// The position of the input that a value may be written over: one that its kernel updates in place, what an inner loop
// carries into it, or what both sides of a branch pass on or change in place.
std::optional<int> changed_input(const Value* value) {
  const auto* control = value->producer->as<Control>();
  if (!control) return shared_input(value);
  if (control->kind == Control::Kind::Branch) {
    const std::optional<int> input = changes_in_branch(*control->regions[0], value->position).input;
    return input > 0 && input == changes_in_branch(*control->regions[1], value->position).input ? input : std::nullopt;
  }
  const bool is_carried = value->position > 0 && value->position < control->carried;
  return is_carried ? std::optional(value->position + 1) : std::nullopt;
}

// `positions` has the order of the region's nodes.
Changes changes_in_place(const Graph& region, int output, const std::vector<int>& positions) {
  std::vector<const Value*> chain;
  const Value* value = region.outputs()[output].value;
  while (value->producer) {
    const Node* writer = value->producer;
    const std::optional<int> input = changed_input(value);
    if (!input) return {};
    const auto is_over = [&](Use use) {
      return use.node == writer ? use.position == *input : positions[use.node->id] < positions[writer->id];
    };
    chain.push_back(value);
    value = writer->inputs[*input];
    if (value->output_uses > 0 || !std::ranges::all_of(value->uses, is_over)) return {};
  }
  return {value->position, chain};
}

class ControlTranslator {
 public:
  ControlTranslator(const Node& node, ProgramBuilder& builder, const std::function<void(const Node&)>& translate)
      : node_(node), control_(*node.as<Control>()), builder_(builder), translate_(translate) {}

  void add_branch() {
    Branch branch{.condition = builder_.slice_of(node_.inputs[0])};
    const size_t position = add(branch);
    for (int32_t* length : {&branch.then_length, &branch.else_length}) {
      const Graph& region = *control_.regions[length == &branch.then_length ? 0 : 1];
      const size_t start = instructions().size();
      // What the branch computes is written straight into the node's outputs.
      for (const Value* output : node_.outputs) {
        const Value* value = region.outputs()[output->position].value;
        const bool fits = value->type.capacity().bytes() <= output->type.capacity().bytes();
        if (value->producer && !value->is_const && fits) builder_.place(value, builder_.slice_of(output));
      }
      keep_in_place(region);
      add_region(region, 0);
      define_sizes(region);
      for (const Value* output : node_.outputs) copy(result(region, output->position), builder_.slice_of(output));
      *length = instructions().size() - start;
    }
    instructions()[position].action = branch;
  }

  // The carried values live in the node's outputs.
  void add_loop() {
    const Graph& body = *control_.regions[0];
    Loop loop{.limit = builder_.slice_of(node_.inputs[0]), .condition = builder_.slice_of(node_.outputs[0])};
    loop.iteration = builder_.add_temporary(body.inputs()[0]->is_used() ? sizeof(int64_t) : 0);
    builder_.place(body.inputs()[0], loop.iteration);
    const std::vector<int> positions = positions_in(body, body.nodes());
    for (int i = 0; i < control_.carried; ++i) {
      const Value* start = node_.inputs[i + 1];
      const bool is_own_fill =
          start->producer && start->producer->inputs.empty() && !start->is_const && start->is_used_once();
      const Slice home = is_own_fill ? builder_.start_as(node_.outputs[i], start) : builder_.slice_of(node_.outputs[i]);
      if (!is_own_fill) copy(builder_.slice_of(start), home);
      builder_.place(body.inputs()[i + 1], home);
      const Changes changes = changes_in_place(body, i, positions);
      if (changes.input != i + 1) continue;
      for (const Value* value : changes.values) builder_.place(value, home);
    }
    const size_t position = add(loop);
    add_region(body, control_.carried + 1);

    std::vector<Slice> results;
    for (const Value* output : node_.outputs) results.push_back(lasting_result(body, output->position));
    for (const Value* output : node_.outputs) {
      const Copy last{results[output->position], builder_.slice_of(output)};
      if (output->position >= control_.carried) {
        loop.stacks.push_back(last);
      } else if (output->position > 0 || !always_goes_on(body)) {
        copy(last.from, last.to);
      }
    }
    if (!control_.sizes.empty()) loop.count = builder_.formulas().position_of(control_.sizes[0]);
    loop.bound = control_.bound;
    loop.may_end_early = !always_goes_on(body);
    loop.length = instructions().size() - position - 1;
    instructions()[position].action = std::move(loop);
  }

 private:
  static bool always_goes_on(const Graph& body) {
    const Tensor* condition = constant_of(body.outputs()[0].value);
    return condition && condition->at(0).as_bool();
  }

  // Where a loop has put an output of the branch over its input, all the changes between the two are made there.
  void keep_in_place(const Graph& region) {
    const std::vector<int> positions = positions_in(region, region.nodes());
    for (const Value* output : node_.outputs) {
      const Changes changes = changes_in_place(region, output->position, positions);
      const Slice home = builder_.slice_of(output);
      if (!changes.input || !is_same_place(builder_.slice_of(node_.inputs[*changes.input]), home)) continue;
      for (const Value* value : changes.values) builder_.place(value, home);
    }
  }

  // Each of a branch's sizes takes the length that the region gives the first axis where it occurs.
  void define_sizes(const Graph& region) {
    Terms left = control_.sizes;
    FormulaTable& formulas = builder_.formulas();
    for (const Value* output : node_.outputs) {
      const Dims& inner = region.outputs()[output->position].value->shape();
      for (int axis = 0; axis < output->rank(); ++axis) {
        const Term dim = output->shape()[axis];
        if (std::erase(left, dim) > 0) add(SetSize{formulas.position_of(dim), formulas.add(inner[axis])});
      }
    }
  }

  std::vector<Instruction>& instructions() { return builder_.instructions_of(node_); }

  template <class Action>
  size_t add(Action action) {
    builder_.add_instruction(node_, {.action = std::move(action), .nodes = {node_.origin.label}});
    return instructions().size() - 1;
  }

  void copy(const Slice& from, const Slice& to) {
    if (to.bytes > 0 && from.bytes > 0 && !is_same_place(from, to)) add(Copy{from, to});
  }

  void add_region(const Graph& region, size_t first_shared) {
    for (size_t i = first_shared; i < node_.inputs.size(); ++i)
      builder_.place(region.inputs()[i], builder_.slice_of(node_.inputs[i]));
    builder_.inside(node_, [&] { translate_nodes(region, region.nodes(), &node_, builder_, translate_); });
  }

  Slice result(const Graph& region, int position) { return builder_.slice_of(region.outputs()[position].value); }

  // A result that is another carried value is set aside, since that one is about to be overwritten.
  Slice lasting_result(const Graph& body, int position) {
    const Value* value = body.outputs()[position].value;
    const Slice slice = result(body, position);
    const bool is_carried = !value->producer && value->position >= 1 && value->position <= control_.carried;
    if (!is_carried || value->position == position + 1) return slice;
    Slice aside = builder_.add_temporary(slice.bytes);
    aside.live = slice.live;
    copy(slice, aside);
    return aside;
  }

  const Node& node_;
  const Control& control_;
  ProgramBuilder& builder_;
  const std::function<void(const Node&)>& translate_;
};

}  // namespace

void translate_control(const Node& node, ProgramBuilder& builder, const std::function<void(const Node&)>& translate) {
  ControlTranslator translator(node, builder, translate);
  switch (node.as<Control>()->kind) {
    case Control::Kind::Branch: return translator.add_branch();
    case Control::Kind::Loop: return translator.add_loop();
  }
}

}  // namespace heddle
