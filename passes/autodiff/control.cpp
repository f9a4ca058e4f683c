// The gradients of branches and loops. Each computes its region again, so only a loop's carried values are kept.
#include <algorithm>
#include <optional>
#include <set>

#include "compiler/builder/idioms.h"
#include "compiler/ops/control/loops.h"
#include "compiler/terms/sizes.h"
#include "passes/autodiff/backward.h"
#include "passes/autodiff/flatten.h"
#include "passes/autodiff/primitives.h"
#include "passes/autodiff/slices.h"
#include "passes/common/statements.h"
#include "runtime/support/messages.h"

namespace heddle::autodiff {
namespace {

// Adds the pullback, and gives the gradient of each of its region's inputs, or null.
Values add_pullback(Graph& graph, const Pullback& pullback, const Values& arguments) {
  const Values results = add_flat(graph, *pullback.graph, arguments);
  Values gradients(arguments.size());
  for (size_t i = 0; i < results.size(); ++i) gradients[pullback.reached[i]] = results[i];
  return gradients;
}

// The region, with outputs of the branch's own types. Where those have a size that the branch defines, it is the length
// that this region gave, since the gradient takes the same side.
std::shared_ptr<const Graph> with_outer_types(const Node& branch, const std::shared_ptr<Graph>& region) {
  if (branch.defined_sizes.empty()) return region;
  return graph_like(*region, [&](Graph& graph) {
    Values results = add_flat(graph, *region, graph.inputs());
    Builder builder(graph, branch.origin);
    for (const Value* output : branch.outputs)
      results[output->position] = with_dims(builder, results[output->position], output->shape());
    return results;
  });
}

class LoopGradient {
 public:
  explicit LoopGradient(const Backward& backward) : backward_(backward) {}

  Node* build() {
    if (trips_ == 0) {
      for (int i = 0; i < loop_.carried; ++i) {
        if (given_[i]) backward_.give(node_.inputs[i + 1], backward_.outputs[i]);
      }
      return nullptr;
    }
    find_pullback();
    Node* recorder = record();
    const Values results = add_loop(builder_, reverse_loop());
    auto result = results.begin();
    for (const int position : positions_) {
      const Value* input = node_.inputs[position];
      backward_.give(input, {converted(builder_, *result++, input->dtype())});
    }
    for (const int position : pullback_.reached) {
      if (position >= std::ssize(node_.inputs)) spread_slices(slices_[position - node_.inputs.size()], *result++);
    }
    return recorder;
  }

 private:
  // It carries the gradients of the carried values, and then the sums for those that stay the same.
  LoopSpec reverse_loop() {
    LoopSpec reverse{.limit = trips_as_value(), .body = [this](const Iteration& iteration) { return step(iteration); }};
    for (int i = 0; i < loop_.carried; ++i) {
      if (!given_[i]) continue;
      positions_.push_back(i + 1);
      reverse.carried.push_back(gradient_of(backward_, i));
    }
    for (const int position : pullback_.reached) {
      if (position <= loop_.carried || position >= std::ssize(node_.inputs)) continue;
      const Value* input = node_.inputs[position];
      positions_.push_back(position);
      reverse.carried.push_back(filled(builder_, input->shape(), Scalar::from_int(0, widened(input->dtype()))));
    }
    for (int i = loop_.carried; i < std::ssize(given_); ++i) {
      if (given_[i]) stacked_.push_back(gradient_of(backward_, i));
    }
    return reverse;
  }

  // Their gradients are stacked from the last iteration to the first.
  void spread_slices(const LoopSlice& slice, const Value* gradients) const {
    const Terms i = indices(gradients->shape());
    const Share share{slice.read, {.value = read(gradients, with(i, 0, trips_ - 1 - i[0]))}};
    backward_.give(builder_.graph().source_of(slice.read), spread(builder_, share, {gradients->shape()}));
  }

  // One number or bool, as a constant or a term of sizes.
  Term known(Value* value) const {
    const Term element = value->elements.empty() ? Term() : value->elements[0];
    return element ? element : Term(builder_.contents(value).at(0));
  }

  Dim trip_count() const {
    if (!loop_.sizes.empty()) return Dim(loop_.sizes[0]);
    try {
      const Tensor* goes_on = constant_of(loop_.regions[0]->outputs()[0].value);
      if (!goes_on || !goes_on->at(0).as_bool()) fail_input("its body may end it");
      if (std::ssize(node_.outputs) > loop_.carried && !node_.outputs.back()->shape()[0].is_fixed())
        return node_.outputs.back()->shape()[0];
      const Term starts = known(node_.inputs[1]);
      if (starts.as_int() == 0) return 0;
      const Term count = select(starts, maximum(known(node_.inputs[0]), 0), 0);
      const std::optional<Dim> dim = as_dim(count);
      if (!dim) fail_input("its trip count is not arithmetic that a length may have{}", how_to_fix(sizes_in(count)));
      return *dim;
    } catch (const InputError& error) {
      fail_input(node_.origin.location, "{}: a gradient passes only through a loop of known length, and {}",
                 node_.origin.label, error.message);
    }
  }

  Value* trips_as_value() const {
    if (trips_.is_fixed()) return builder_.constant(Tensor::of(Scalar::from_int(trips_.fixed())));
    return builder_.map({DType::I64}, [&](const Terms&) { return Term(trips_); });
  }

  // A gradient that reaches a carried value goes on into the iteration before, where it may reach more of them.
  void find_pullback() {
    std::vector<bool> active = active_in_loop(loop_, backward_.wanted);
    const std::shared_ptr<Graph> body = flat_copy(*loop_.regions[0]);
    slices_ = lift_slices(*body, node_, trips_, active);
    active.resize(body->inputs().size(), true);
    for (std::vector<bool> before; before != given_;) {
      before = given_;
      pullback_ = pull_back(*body, given_, active, reads_undefined(backward_));
      for (const int position : pullback_.reached) {
        if (position <= loop_.carried) given_[position - 1] = true;
      }
    }
  }

  // The same loop, which also stacks the carried values that the gradient reads. Its limit is the count, unless it
  // is the loop that finds the count.
  Node* record() {
    Control loop{Control::Kind::Loop, {flat_copy(*loop_.regions[0])}, loop_.carried, loop_.sizes, loop_.bound};
    std::vector<ValueType> types = types_of(node_.outputs);
    std::vector<int> taped;
    for (int position = 1; position <= loop_.carried; ++position) {
      if (!pullback_.graph->inputs()[position]->is_used()) continue;
      Value* carried = loop.regions[0]->inputs()[position];
      loop.regions[0]->add_output(carried->name, carried);
      types.push_back({carried->dtype(), joined(Dims{trips_}, carried->shape())});
      blamed_on(node_.origin.location,
                node_.origin.label + ": its gradient keeps a carried value from every iteration: ", [&] {
                  check_shape(types.back().shape);
                });
      taped.push_back(position);
    }
    Values inputs = node_.inputs;
    if (loop_.sizes.empty()) {
      inputs[0] = trips_as_value();
      inputs[1] = builder_.constant(Tensor::of(Scalar::from_bool(true)));
    }
    Node* recorder = builder_.graph().add_node(std::move(loop), std::move(inputs), std::move(types), node_.origin);
    for (size_t i = 0; i < taped.size(); ++i) tapes_[taped[i]] = recorder->outputs[node_.outputs.size() + i];
    return recorder;
  }

  IterationResult step(const Iteration& iteration) const {
    Builder& b = iteration.builder;
    b.origin.order = 0;
    const Term number = trips_ - 1 - minimum(clamp(read(iteration.number, {}), 0, trips_.high() - 1), trips_ - 1);
    const auto slice = [&](Value* stack) {
      const Value* whole = iteration.capture(stack);
      return b.map({whole->dtype(), from(whole->shape(), 1)},
                   [&](const Terms& i) { return read(whole, joined({number}, i)); });
    };
    Values arguments = {b.map({DType::I64}, [&](const Terms&) { return number; })};
    for (int position = 1; position < std::ssize(node_.inputs); ++position) {
      const bool is_kept = position > loop_.carried && pullback_.graph->inputs()[position]->is_used();
      Value* input = node_.inputs[position];
      arguments.push_back(tapes_[position] ? slice(tapes_[position])
                          : is_kept        ? iteration.capture(input)
                                           : zeros_like(b, input));
    }
    for (const auto& [type, element] : slices_) {
      const Value* whole = iteration.capture(builder_.graph().source_of(element));
      arguments.push_back(b.map(
          type, [&](const Terms& i) { return read(whole, subscripts_of(substitute(element, joined({number}, i)))); }));
    }
    for (size_t i = 0; i < positions_.size() && positions_[i] <= loop_.carried; ++i)
      arguments.push_back(iteration.carried[i]);
    for (Value* stack : stacked_) arguments.push_back(slice(stack));

    const Values gradients = add_pullback(b.graph(), pullback_, arguments);
    b.origin.order = renumber(b.graph());
    IterationResult result;
    for (size_t n = 0; const Value* before : iteration.carried) {
      const int position = positions_[n++];
      Value* g = gradients[position];
      if (position > loop_.carried)
        g = b.map(before->type, [&](const Terms& i) { return read(before, i) + read(g, i); });
      result.carried.push_back(g ? g : zeros_like(b, before));
    }
    for (const int position : pullback_.reached) {
      if (position >= std::ssize(node_.inputs)) result.stacked.push_back(gradients[position]);
    }
    return result;
  }

  const Backward& backward_;
  Builder& builder_ = backward_.builder;
  const Node& node_ = backward_.node;
  const Control& loop_ = *node_.as<Control>();
  const Dim trips_ = trip_count();
  std::vector<bool> given_ = given_outputs(backward_);
  std::vector<LoopSlice> slices_;
  Pullback pullback_;
  Values tapes_ = Values(node_.inputs.size());  // By input.
  Values stacked_;                              // The gradients of the stacked outputs.
  std::vector<int> positions_;                  // The inputs whose gradients the reverse loop carries.
};

}  // namespace

void through_branch(const Backward& backward) {
  const auto& [builder, node, outputs, wanted, undefined, give, is_cyclic] = backward;
  Values inputs = node.inputs;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (outputs[i].value) inputs.push_back(gradient_of(backward, i));
  }
  std::vector<Pullback> pullbacks;
  std::set<int> reached;
  for (const auto& region : node.regions()) {
    pullbacks.push_back(
        pull_back(*with_outer_types(node, region), given_outputs(backward), wanted, reads_undefined(backward)));
    reached.insert(pullbacks.back().reached.begin(), pullbacks.back().reached.end());
  }
  Control branch{Control::Kind::Branch};
  for (const Pullback& pullback : pullbacks) {
    Graph& region = *branch.regions.emplace_back(std::make_shared<Graph>());
    for (const Value* input : inputs) region.add_input(input->name, input->type);
    const Values gradients = add_pullback(region, pullback, region.inputs());
    Builder inner(region, builder.origin);
    for (const int position : reached)
      region.add_output("", gradients[position] ? gradients[position] : zeros_like(inner, inputs[position]));
  }
  std::vector<ValueType> types;
  for (const int position : reached) types.push_back(inputs[position]->type);
  const Node* result = builder.graph().add_node(std::move(branch), inputs, std::move(types), builder.origin);
  for (size_t i = 0; const int position : reached) give(inputs[position], {result->outputs[i++]});
}

Node* through_loop(const Backward& backward) { return LoopGradient(backward).build(); }

}  // namespace heddle::autodiff
