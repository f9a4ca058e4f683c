#include "compiler/eval/sizes.h"

#include <algorithm>

#include "runtime/support/text.h"

namespace heddle {

LiveSizes bind_sizes(const Graph& graph, const std::vector<Tensor>& inputs) {
  LiveSizes sizes;
  for (const Value* input : graph.inputs()) {
    const Shape& given = inputs[input->position].shape();
    for (size_t axis = 0; axis < given.size() && axis < input->shape().size(); ++axis) {
      const Dim dim = input->shape()[axis];
      if (!dim.is_fixed() && is_size(dim)) sizes.try_emplace(dim, std::clamp(given[axis], dim.low(), dim.high()));
    }
  }
  for (const Value* input : graph.inputs()) {
    const TensorType& given = inputs[input->position].type();
    if (!input->type.is_fixed() && live_shape(input->shape(), sizes) != given.shape)
      fail_input("input {}: expected {}, found {}", quote(input->name), to_string(input->type), to_string(given));
  }
  return sizes;
}

void define_size(const Measure& measure, int64_t value, const Node& node, LiveSizes& sizes) {
  const int64_t high = measure.size.range().high;
  if (value > high && !measure.bound.empty()) {
    throw BoundError(fmt::format("{}: a length of {} passes its bound of {}; raise it with --bound {}=N",
                                 node.origin.label, value, high, measure.bound),
                     measure.bound, value);
  }
  if (value < 0 || value > high) throw CheckError(fmt::format("a length of {} is not from 0 to {}", value, high));
  sizes[measure.size] = value;
}

void check_requirements(const Graph& graph, const LiveSizes& sizes, bool blames_inputs) {
  for (const auto& [condition, message, location] : graph.requirements()) {
    const Terms used = sizes_in(condition);
    if (!std::ranges::all_of(used, [&](Term size) { return sizes.contains(size); })) continue;
    if (live_value(condition, sizes) != 0) continue;
    const auto show = [&](Term size) { return fmt::format("{} is {}", size_name(size), sizes.at(size)); };
    const std::string text = used.empty() ? message : fmt::format("{}, where {}", message, join(used, " and ", show));
    if (blames_inputs) throw InputError(text, location);
    throw RunError(text, location);
  }
}

}  // namespace heddle
