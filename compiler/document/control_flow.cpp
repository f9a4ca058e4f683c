#include "compiler/document/control_flow.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "compiler/builder/errors.h"
#include "compiler/builder/idioms.h"
#include "compiler/builder/signature.h"
#include "compiler/document/layout.h"
#include "compiler/ops/builtin/operands.h"
#include "compiler/ops/control/branches.h"
#include "compiler/ops/control/loops.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using builtin::resolve_axis;
using Capture = std::function<Value*(Value*)>;

class ControlFlow {
 public:
  ControlFlow(Builder& builder, const NodeSpec& spec, Request request,
              const std::vector<std::pair<std::string, Datum>>& outer, const AddGraph& add_graph,
              const Nesting* nesting)
      : builder_(builder),
        spec_(spec),
        outer_(outer),
        add_graph_(add_graph),
        nesting_(nesting),
        layout_(layout_of(request.operands)) {
    BoundRequest bound = bind_signature(std::move(request));
    inputs_ = input_values(builder, bound);
    call_ = std::move(bound.call);
  }

  Data add() {
    const bool is_if = spec_.op == "If";
    for (const auto& [name, value, location] : spec_.attributes) {
      const bool is_known = is_if ? name == "then_branch" || name == "else_branch" : name == "body";
      if (is_known || !std::holds_alternative<std::shared_ptr<const GraphSpec>>(value)) continue;
      fail_input(location, "unknown graph attribute {}; it takes {}", quote(name),
                 is_if ? "then_branch and else_branch" : "body");
    }
    if (is_if) return add_if();
    if (spec_.op == "Loop") return add_onnx_loop();
    if (spec_.op == "SequenceMap") return add_sequence_map();
    return as_data(spec_.opset < 9 ? add_batched_scan() : add_scan(builder_, std::identity(), inputs_));
  }

 private:
  const AttributeSpec& graph_attribute(std::string_view name) const {
    const auto attribute = std::ranges::find(spec_.attributes, name, &AttributeSpec::name);
    if (attribute == spec_.attributes.end()) fail_input("the graph attribute {} is required", quote(name));
    return *attribute;
  }

  const GraphSpec& graph(std::string_view name) const {
    return *std::get<std::shared_ptr<const GraphSpec>>(graph_attribute(name).value);
  }

  const GraphSpec& graph(std::string_view name, size_t inputs, size_t least_outputs) const {
    const Location& location = graph_attribute(name).location;
    const GraphSpec& graph = this->graph(name);
    if (graph.inputs.size() != inputs) {
      fail_input(location, "{} must have {}, found {}", name, plural(inputs, "input"), graph.inputs.size());
    }
    if (graph.outputs.size() < least_outputs) {
      fail_input(location, "{} must have at least {}, found {}", name, plural(least_outputs, "output"),
                 graph.outputs.size());
    }
    return graph;
  }

  // The name for the node's sizes: that of its first named output from this position on, or else of any.
  std::string subject(size_t first) const {
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      const auto* name = std::get_if<std::string>(&spec_.outputs[(first + i) % spec_.outputs.size()]);
      if (name && !name->empty()) return *name;
    }
    return spec_.op;
  }

  // With a `limit`, the first argument is the number of an iteration.
  Data add_graph(Builder& builder, const Capture& capture, const GraphSpec& graph, const Data& arguments,
                 Value* limit = nullptr) const {
    Nesting nesting{.outer = nesting_, .iteration = limit ? std::get<Value*>(arguments[0]) : nullptr, .limit = [&] {
                      return as_dim(builder_.elements(limit)[0]);
                    }};
    const auto noted = [&](Value* outer) {
      Value* inner = capture(outer);
      nesting.captured[inner] = outer;
      return inner;
    };
    Definitions defined;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& [name, location] = graph.inputs[i];
      if (!defined.emplace(name, arguments[i]).second) fail_input(location, "{} is defined twice", quote(name));
      if (&builder != &builder_) name_values(arguments[i], name, [](const Value* value) { return !value->producer; });
    }
    for (const auto& [name, datum] : outer_) defined.emplace(name, map_values(datum, noted));
    return add_graph_(builder, graph, std::move(defined), nesting);
  }

  Data add_if() {
    const std::array branches = {&graph("then_branch", 0, 0), &graph("else_branch", 0, 0)};
    if (branches[0]->outputs.size() != branches[1]->outputs.size()) {
      fail_input("then_branch has {}, and else_branch has {}", plural(branches[0]->outputs.size(), "output"),
                 branches[1]->outputs.size());
    }
    std::array<Data, 2> results;
    size_t last = 0;  // The branch that was built last, which is the one that takes the node's place if either does.
    // Both capture whatever either reads, so they have the same inputs.
    const auto branch = [&](bool holds, Builder& builder, const Capture& capture) {
      const size_t side = holds ? 0 : 1;
      results[side] = add_graph(builder, capture, *branches[side], {});
      last = side;
      return flattened(results[side]);
    };
    const auto difference = [&] {
      const auto [a, b] = std::ranges::mismatch(results[0], results[1], is_laid_out_alike);
      return a == results[0].end() ? "" : layout_text(*a) + " and " + layout_text(*b);
    };
    const Values outputs = add_branches(builder_, {inputs_[0], branch, subject(0), difference});
    return laid_out(outputs, results[last]);
  }

  // A list operand is one carried sequence if the body has one input for it. Otherwise it is several carried tensors,
  // and so is a list that is written out in the node.
  Data carried_layout(const Values& carried) const {
    const auto is_written_list = [](const OperandSpec& operand) {
      return std::holds_alternative<std::vector<OperandSpec>>(operand.value);
    };
    const bool is_one_each = layout_.size() > 2 && layout_.size() == graph("body").inputs.size() &&
                             std::ranges::none_of(spec_.inputs, is_written_list);
    return is_one_each ? from(layout_, 2) : as_data(carried);
  }

  Data add_onnx_loop() {
    LoopSpec loop;
    auto next = inputs_.begin();
    if (call_.input_counts[0] > 0) loop.limit = *next++;
    if (call_.input_counts[1] > 0) loop.condition = *next++;
    loop.carried.assign(next, inputs_.end());
    Data layout = carried_layout(loop.carried);  // It follows the iterations of an unrolled loop.
    const size_t count = layout.size();
    loop.subject = subject(count);
    const GraphSpec& body = graph("body", count + 2, count + 1);
    loop.body = [&](const Iteration& iteration) {
      Data arguments = laid_out(iteration.carried, layout);
      // An iteration runs only if its condition holds.
      Value* going = iteration.builder.constant(Tensor::of(Scalar::from_bool(true)));
      arguments.insert(arguments.begin(), {iteration.number, going});
      const Data outputs = add_graph(iteration.builder, iteration.capture, body, arguments, loop.limit);
      Value* condition = only_tensors({outputs[0]}, "the body's first output")[0];
      check_single(condition, DType::Bool, "the body's first output");
      const Data carried = part(outputs, 1, 1 + count);
      IterationResult result{loop.condition ? condition : nullptr, flattened(carried),
                             only_tensors(from(outputs, 1 + count), "a scan output")};
      if (const auto [before, after] = std::ranges::mismatch(layout, carried, is_laid_out_alike);
          before != layout.end()) {
        result.change = fmt::format("{} starts as {} and becomes {}, so the loop must be unrolled",
                                    quote(body.inputs[2 + (before - layout.begin())].name), layout_text(*before),
                                    layout_text(*after));
      }
      if (&iteration.builder == &builder_) layout = carried;
      return result;
    };
    const Values outputs = add_loop(builder_, loop);
    return laid_out(outputs, layout);
  }

  Data add_sequence_map() const {
    const Data operands = laid_out(inputs_, layout_);
    if (operands.empty() || !operands[0].as<Data>()) {
      throw IllTypedError("the input 'input_sequence' must be a sequence, found " +
                          layout_text(operands.empty() ? Datum() : operands[0]));
    }
    const size_t length = operands[0].as<Data>()->size();
    for (const Datum& operand : operands) {
      if (!operand.as<Data>() || operand.as<Data>()->size() == length) continue;
      throw IllTypedError(fmt::format("its sequences differ in length: {} and {}", length, operand.as<Data>()->size()));
    }
    const GraphSpec& body = graph("body", operands.size(), 1);
    Data results(body.outputs.size(), Data());
    for (size_t n = 0; n < length; ++n) {
      Data arguments;
      for (const Datum& operand : operands)
        arguments.push_back(operand.as<Data>() ? (*operand.as<Data>())[n] : operand);
      const ForkedSource source(builder_, builder_.constant(Tensor::of(Scalar::from_int(n))));
      const Values items = only_tensors(add_graph(builder_, std::identity(), body, arguments), "an output of the body");
      for (size_t i = 0; i < items.size(); ++i) std::get<Data>(results[i]).emplace_back(items[i]);
    }
    return results;
  }

  size_t scan_count() const {
    const int64_t count = std::get<int64_t>(call_.attributes[0]);
    if (count < 1 || count > std::ssize(inputs_))
      fail_input("num_scan_inputs must be from 1 to {}, found {}", inputs_.size(), count);
    return count;
  }

  // Zeros if it is not set.
  std::vector<int64_t> list(std::string_view name, size_t count) const {
    const auto parameter = std::ranges::find(call_.op->attributes, name, &AttributeParameter::name);
    const auto* given = std::get_if<std::vector<int64_t>>(&call_.attributes[parameter - call_.op->attributes.begin()]);
    if (given && given->size() != count)
      fail_input("{} must have {}, found {}", name, plural(count, "item"), given->size());
    return given ? *given : std::vector<int64_t>(count);
  }

  static Value* common_extent(Builder& builder, std::span<Value* const> values, std::span<const int64_t> axes) {
    const auto extent = [&](size_t i) { return values[i]->shape()[resolve_axis(axes[i], values[i]->rank())]; };
    Dim common = extent(0);
    for (size_t i = 1; i < values.size(); ++i) {
      const auto message = [&] {
        return fmt::format("the scanned axes differ in length: {} and {}", common, extent(i));
      };
      if (eq(common, extent(i)).as_int() == 0) throw IllTypedError(message());
      common = builder.agree(common, extent(i), [&] { return builder.origin.label + ": " + message(); });
    }
    return spelled_out(builder, {DType::I64}, {common});
  }

  // `inputs` are the builder's own values, and `capture` gives it those of the node's graph.
  Values add_scan(Builder& builder, const Capture& capture, const Values& inputs) const {
    const size_t count = scan_count(), states = inputs.size() - count;
    const GraphSpec& body = graph("body", inputs.size(), states);
    const std::vector<int64_t> axes = list("scan_input_axes", count), backwards = list("scan_input_directions", count);
    const std::span<Value* const> scanned = std::span(inputs).subspan(states);
    LoopSpec loop{.limit = common_extent(builder, scanned, axes), .carried = {inputs.begin(), inputs.begin() + states}};
    loop.body = [&](const Iteration& iteration) {
      Values arguments = iteration.carried;
      for (size_t i = 0; i < count; ++i) {
        Value* at = backwards[i] != 0
                        ? call_builtin(iteration.builder, "Sub", {Tensor::of(Scalar::from_int(-1)), iteration.number})
                        : iteration.number;
        Value* whole = iteration.capture(scanned[i]);
        arguments.push_back(slice_of(iteration.builder, whole, at, resolve_axis(axes[i], whole->rank())));
      }
      const auto both = [&](Value* outer) { return iteration.capture(capture(outer)); };
      const Values outputs =
          only_tensors(add_graph(iteration.builder, both, body, as_data(arguments)), "an output of the body");
      return IterationResult{
          nullptr, {outputs.begin(), outputs.begin() + states}, {outputs.begin() + states, outputs.end()}};
    };
    Values outputs = add_loop(builder, loop);
    const size_t stacked = outputs.size() - states;
    const std::vector<int64_t> places = list("scan_output_axes", stacked),
                               reversed = list("scan_output_directions", stacked);
    for (size_t i = 0; i < stacked; ++i)
      outputs[states + i] = arranged(builder, outputs[states + i], places[i], reversed[i] != 0);
    return outputs;
  }

  // An empty axis has no slice, but the body of a loop that never runs is still typed.
  static Value* slice_of(Builder& builder, Value* whole, Value* at, int axis) {
    if (whole->shape()[axis] != 0) return call_builtin(builder, "Gather", {whole, at}, {{"axis", int64_t{axis}}});
    ValueType type = whole->type;
    type.shape.erase(type.shape.begin() + axis);
    return builder.map(type, [](const Terms&) { return 0; });
  }

  // Moves the axis that the loop stacked along to its place.
  static Value* arranged(Builder& builder, Value* value, int64_t axis, bool reversed) {
    if (reversed) {
      const Term last = value->shape()[0] - 1;
      value = builder.map(value->type, [&](const Terms& i) { return read(value, with(i, 0, last - i[0])); });
    }
    const int place = resolve_axis(axis, value->rank());
    if (place == 0) return value;
    std::vector<int64_t> order(value->rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + place + 1);
    return call_builtin(builder, "Transpose", {value}, {{"perm", order}});
  }

  // In opset 8 every input and output has a batch axis first.
  Values add_batched_scan() const {
    scan_count();
    LoopSpec loop{.limit = common_extent(builder_, inputs_, std::vector<int64_t>(inputs_.size()))};
    loop.body = [&](const Iteration& iteration) {
      Values slices;
      for (Value* input : inputs_)
        slices.push_back(slice_of(iteration.builder, iteration.capture(input), iteration.number, 0));
      return IterationResult{.stacked = add_scan(iteration.builder, iteration.capture, slices)};
    };
    return add_loop(builder_, loop);
  }

  Builder& builder_;
  const NodeSpec& spec_;
  const std::vector<std::pair<std::string, Datum>>& outer_;
  const AddGraph& add_graph_;
  const Nesting* nesting_;
  Data layout_;  // Of the operands.
  Call call_;
  Values inputs_;
};

}  // namespace

Data add_control_flow(Builder& builder, const NodeSpec& spec, Request request,
                      const std::vector<std::pair<std::string, Datum>>& outer, const AddGraph& add_graph,
                      const Nesting* nesting) {
  const Origin origin = builder.origin;
  return blamed_on(origin.location, origin.label + ": ",
                   [&] { return ControlFlow(builder, spec, std::move(request), outer, add_graph, nesting).add(); });
}

}  // namespace heddle
