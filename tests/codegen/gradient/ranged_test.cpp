// One program for the gradients at every size, against the evaluator's gradients of the graph at fixed sizes.
#include "tests/codegen/ranged.h"

#include <array>

#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/codegen/gradient/derivatives.h"

namespace heddle::testing {
namespace {

// The gradients of sum(y * y) with respect to x and w. A node is its outputs, op, inputs and attributes.
std::string gradients_of(const std::string& x, const std::string& w,
                         const std::vector<std::array<const char*, 4>>& nodes) {
  const auto show = [](const auto& node) {
    return fmt::format("{{'outputs': [{}], 'op': '{}', 'inputs': [{}], 'attrs': {{{}}}}}", node[0], node[1], node[2],
                       node[3]);
  };
  return double_quoted(fmt::format(
      "{{'inputs': {{'x': 'f32[{}]', 'w': 'f32[{}]'}}, 'nodes': [{}, {{'op': 'ReduceSumSquare', 'inputs': ['y'], "
      "'outputs': ['loss'], 'attrs': {{'keepdims': 0}}}}, {{'op': 'heddle.Grad', 'inputs': ['loss', ['x', 'w']], "
      "'outputs': [['dx', 'dw']]}}], 'outputs': ['dx', 'dw']}}",
      x, w, join(nodes, ", ", show)));
}

TEST_CASE("gradient: ranged dims") {
  const std::string graphs[] = {
      gradients_of("a,b,8", "8,5", {{"'h'", "MatMul", "'x', 'w'", ""}, {"'y'", "Softmax", "'h'", "'axis': 1"}}),
      gradients_of("a,2,b,b", "3,2,3,3",
                   {{"'h'", "Conv", "'x', 'w'", "'pads': [1, 1, 1, 1], 'strides': [2, 2]"},
                    {"'y'", "AveragePool", "'h'", "'kernel_shape': [2, 2], 'pads': [1, 1, 0, 0]"}}),
      gradients_of("a,4", "b,4",
                   {{"'c'", "Concat", "['x', 'w']", "'axis': 0"},
                    {"'s'", "Slice", "'c', [1], [99], [0], [2]", ""},
                    {"'y'", "CumSum", "'s', 0", ""}}),
      gradients_of("a,b,4", "4",
                   {{"'n'", "LayerNormalization", "'x', 'w'", ""},
                    {"'t'", "Transpose", "'n'", "'perm': [1, 0, 2]"},
                    {"'f'", "Flatten", "'t'", "'axis': 2"},
                    {"'y'", "Pad", "'f', [1, 0, 2, 0]", "'mode': 'edge'"}}),
      gradients_of("a,b", "b",
                   {{"'m'", "Less", "'w', 1", ""},
                    {"'p'", "Mul", "'x', 'w'", ""},
                    {"'y'", "Compress", "'p', 'm'", "'axis': 1"}}),
      gradients_of("b,a,3", "1,9,3",
                   {{"'s'", "Div", "'w', 8", ""}, {"'y'", "GRU", "'x', 's', 's'", "'hidden_size': 3"}}),
  };
  const Ranges ranges = {{"a", {0, 5}}, {"b", {1, 11}}};
  for (size_t i = 0; const std::string& graph : graphs) {
    INFO(graph);
    CHECK(difference_over_range(graph, ranges, {.device = i++ % 3 == 0 ? "emu" : "cpu"}) == "");
  }
}

}  // namespace
}  // namespace heddle::testing
