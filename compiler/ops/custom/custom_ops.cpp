#include "compiler/ops/custom/custom_ops.h"

#include <algorithm>
#include <map>

#include "compiler/document/instantiate.h"
#include "compiler/ops/custom/check.h"
#include "compiler/ops/custom/define.h"
#include "compiler/ops/custom/external.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Spec = std::shared_ptr<const OpSpec>;

std::vector<const NodeSpec*> body_nodes(const OpSpec& spec) {
  return spec.body ? nodes_in(*spec.body) : std::vector<const NodeSpec*>();
}

bool is_same(const OpSpec& a, const OpSpec& b) {
  const auto opset = [](const OpSpec& spec) {
    const std::vector<const NodeSpec*> nodes = body_nodes(spec);
    return nodes.empty() ? 0 : nodes.front()->opset;
  };
  return a.text == b.text && a.plugin == b.plugin && opset(a) == opset(b);
}

// An op's `grad` is the body of another op. See Op::gradient.
Spec gradient_of(const OpSpec& spec) {
  OpSpec gradient{.name = spec.name + ".grad",
                  .inputs = spec.inputs,
                  .attributes = spec.attributes,
                  .body = Body{{*spec.grad}},
                  .location = spec.grad_location};
  for (const std::string_view suffix : {"", ".grad"}) {
    for (const Parameter& output : spec.outputs) {
      gradient.inputs.push_back(
          {output.name + std::string(suffix), output.arity == Arity::List ? Arity::List : Arity::Optional});
    }
  }
  for (const Parameter& input : spec.inputs) {
    const std::string name = input.name + ".grad";
    const auto defines = [&](const NodeSpec& node) {
      return std::ranges::count(outputs_of(node), name, without_suffix) > 0;
    };
    if (std::ranges::none_of(*spec.grad, defines)) continue;
    gradient.outputs.push_back({name, input.arity == Arity::List ? Arity::List : Arity::Optional});
    gradient.output_specs.push_back({.location = spec.grad_location});
  }
  check_body(gradient);
  return std::make_shared<const OpSpec>(std::move(gradient));
}

// What a Definer starts from. A gradient may use any op, even its own, so it gets a fresh set of them when it is
// wanted, and no op comes to own itself.
struct Sources {
  Registry registry;
  std::vector<Spec> specs;
};

class Definer {
 public:
  Definer(Registry& registry, std::span<const Spec> specs) : registry_(registry) {
    if (std::ranges::any_of(specs, [](const Spec& spec) { return spec->grad.has_value(); })) {
      sources_ = std::make_shared<const Sources>(Sources{registry, {specs.begin(), specs.end()}});
    }
    for (const Spec& spec : specs) {
      if (const auto other = registry.find_added(spec->name)) {
        fail_input(spec->location, "{} is already defined, {}", quote(spec->name),
                   other->location ? "by " + to_string(other->location) : "as a built-in op");
      }
      const Spec& first = specs_.emplace(spec->name, spec).first->second;
      if (is_same(*first, *spec)) continue;
      InputError error(fmt::format("{} is defined again, differently", quote(spec->name)), spec->location);
      error.notes.push_back({first->location, "it is first defined here"});
      throw InputError(std::move(error));
    }
  }

  // Adds an op after those that its body uses. `location` is where it is wanted.
  void define(const std::string& name, const Location& location) {
    const auto found = specs_.find(name);
    if (found == specs_.end() || registry_.find_added(name)) return;
    if (const auto first = std::ranges::find(open_, name); first != open_.end()) {
      fail_input(location, "a body can't be recursive: {} -> {}", join(std::span(first, open_.end()), " -> ", quote),
                 quote(name));
    }
    if (std::ssize(open_) >= kMaxOpNesting) fail_input(location, "ops nest more than {} deep", kMaxOpNesting);
    open_.push_back(name);
    check_definition(*found->second);
    registry_.add(make_op(found->second));
    open_.pop_back();
  }

 private:
  Op make_op(const Spec& spec) {
    Op op{.name = spec->name,
          .doc = spec->doc,
          .inputs = spec->inputs,
          .outputs = spec->outputs,
          .attributes = spec->attributes,
          .traits = {.side_effect = spec->side_effect},
          .location = spec->location};
    Registry callees;
    for (const NodeSpec* node : body_nodes(*spec)) {
      define(node->op, node->location);
      const std::shared_ptr<const Op> callee = registry_.get(node->op, node->location);
      // It marks its operands only for the nodes of its own run.
      if (callee->gradient_role == GradientRole::Takes &&
          (spec->body->size() > 1 || spec->body->front().as<BodyChoice>()))
        fail_input(node->location, "a body that has {} can have only nodes", callee->name);
      op.traits.side_effect |= callee->traits.side_effect;
      if (!callees.find(node->op)) callees.add(callee);
    }
    op.define = [spec, callees = std::move(callees)](Expansion& node) { define_portable(node, *spec, callees); };
    if (spec->kernel || spec->plugin) {
      const auto portable = spec->is_portable() ? std::make_shared<const Op>(op) : nullptr;
      op.define = [spec, portable](Expansion& node) { define_external(node, *spec, portable); };
    }
    if (spec->grad) {
      op.gradient = [sources = sources_, gradient = gradient_of(*spec)] {
        Registry registry = sources->registry;
        return std::make_shared<const Op>(Definer(registry, sources->specs).make_op(gradient));
      };
    }
    return op;
  }

  Registry& registry_;
  std::shared_ptr<const Sources> sources_;
  std::map<std::string, Spec> specs_;
  std::vector<std::string> open_;
};

}  // namespace

void add_custom_ops(Registry& registry, std::span<const Spec> specs) {
  Definer definer(registry, specs);
  for (const Spec& spec : specs) definer.define(spec->name, spec->location);
  for (const Spec& spec : specs) {
    if (!spec->grad) continue;
    for (const NodeSpec* node : nested_nodes(*spec->grad)) registry.get(node->op, node->location);
  }
}

}  // namespace heddle
