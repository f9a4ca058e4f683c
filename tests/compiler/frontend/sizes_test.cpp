// Graph files with ranged dims, on the evaluator. The expected values are worked out by hand.
#include <algorithm>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "compiler/document/size_range.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/json/writer.h"
#include "runtime/support/text.h"
#include "tests/compiler/graph_text.h"

namespace heddle::testing {
namespace {

using Texts = std::vector<std::string>;

// Single quotes stand for double ones.
std::string file(const std::string& head, const Texts& nodes, const std::string& outputs = "'y'") {
  std::string text = fmt::format("{{{}, 'nodes': [{}], 'outputs': [{}]}}", head, join(nodes, ", "), outputs);
  std::ranges::replace(text, '\'', '"');
  return text;
}

std::string json_node(const std::string& op, const std::string& inputs, const std::string& outputs,
                      const std::string& attributes = "") {
  return fmt::format("{{'op': '{}', 'inputs': [{}], 'outputs': [{}], 'attrs': {{{}}}}}", op, inputs, outputs,
                     attributes);
}

std::string graph(const std::string& name, const std::string& inputs, const Texts& nodes, const std::string& outputs) {
  return fmt::format("'{}': {{'inputs': [{}], 'nodes': [{}], 'outputs': [{}]}}", name, inputs, join(nodes, ", "),
                     outputs);
}

std::string branches(const std::string& then_node, const std::string& else_node) {
  return graph("then_branch", "", {then_node}, "'r'") + ", " + graph("else_branch", "", {else_node}, "'r'");
}

const std::string kVector = "'inputs': {'x': 'i64[n]'}, 'dims': {'n': '0..8'}";

// The results, or the error without its place.
std::string on(const std::string& text, const std::vector<int64_t>& x, Bindings bindings = {}) {
  bindings.inputs.push_back({"x", Tensor::of_ints(x)});
  const std::string result = outcome_of(text, bindings);
  return result.substr(0, result.find(" @"));
}

// "INPUTS -> OUTPUTS", or the error.
std::string types(const std::string& text, const Bindings& bindings = {}) {
  return outcome([&] {
    const Module module = build_module(parse_document(text), bindings);
    return join(module.graph.inputs(), " ", [](const Value* input) { return to_string(input->type); }) + " -> " +
           join(module.graph.outputs(), " ", [](const Output& output) { return to_string(output.value->type); });
  });
}

std::string custom(const std::string& definition) {
  return file(kVector + ", 'ops': {'t.Op': {'inputs': ['x'], 'outputs': ['y'], " + definition + "}}",
              {json_node("t.Op", "'x'", "'y'")});
}

TEST_CASE("sizes: a range is N, LOW..HIGH or LOW..HIGH@USUAL") {
  const auto read = [](const char* text) { return outcome([&] { return size_range_text(parse_size_range(text)); }); };
  for (const char* text : {"8", "0..1", "1..512@64"}) CHECK(read(text) == text);
  CHECK(read("4..2") == "the range 4..2 is empty; its low end comes first");
  CHECK(read("1..4@5") == "the usual value 5 is outside the range 1..4");
  CHECK(read("1..") == "expected N, LOW..HIGH or LOW..HIGH@USUAL, with whole numbers from 0, found '1..'");
  CHECK(read("1..99999999999999999999") == "99999999999999999999 is past the limit of 2^48");
}

TEST_CASE("sizes: a graph's 'dims' gives ranges, and --dim wins") {
  const std::string text = file(kVector, {json_node("Neg", "'x'", "'y'")});
  CHECK(types(text, {.inputs = {{"x", Tensor::of_ints({1, 2})}}}) == "i64[n] -> i64[n]");
  CHECK(types(text, {.dims = {{"n", {3, 3}}}}) == "i64[3] -> i64[3]");
  CHECK(on(text, {1, 2, 3}, {.dims = {{"n", {1, 2}}}}) ==
        "input 'x': expected i64[n], found i64[3]; 'n' is 3, which is outside its range 1..2");
  CHECK(types(file("'inputs': {'x': 'i64[n]'}, 'dims': {'tokens': 2}", {}, "")) ==
        "the graph has no dim named 'tokens' @tokens");
  const Document written = parse_document(write_document(parse_document(text), "w.safetensors", {}).text);
  REQUIRE(written.dims.size() == 1);
  CHECK(written.dims[0].range == SizeRange{0, 8});
}

TEST_CASE("sizes: a name that must equal a sum of others stands for that sum") {
  const auto decoder = [](const Texts& nodes) {
    Texts all = {json_node("Concat", "'old', 'new'", "'all'", "'axis': 0")};
    all.insert(all.end(), nodes.begin(), nodes.end());
    return file(
        "'inputs': {'mask': 'i64[total]', 'old': 'i64[past]', 'new': 'i64[tokens]'}, "
        "'dims': {'past': '0..8', 'tokens': '1..4'}",
        all);
  };
  const std::string summed = "i64[past+tokens] i64[past] i64[tokens] -> i64[past+tokens]";
  const std::string added = decoder({json_node("Add", "'mask', 'all'", "'y'")});
  CHECK(types(added) == summed);
  CHECK(types(added, {.dims = {{"total", {1, 12}}}}) == summed);
  CHECK(outcome_of(added, {.dims = {{"total", {1, 6}}}})
            .starts_with("the dim 'total' is past+tokens, which must be in its range 1..6"));

  // A longer mask would do here, so one that has a range keeps it.
  const std::string cut =
      decoder({json_node("Shape", "'all'", "'end'"), json_node("Slice", "'mask', [0], 'end'", "'part'"),
               json_node("Add", "'part', 'all'", "'y'")});
  CHECK(types(cut) == summed);
  CHECK(types(cut, {.dims = {{"total", {1, 20}}}}).starts_with("i64[total] "));

  CHECK(types(decoder({json_node("Gather", "'mask', 'all'", "'y'")})).starts_with("i64[total] "));
  CHECK(types(decoder({json_node("Neg", "'mask'", "'y'")})) ==
        "the dim 'total' of input 'mask' has no value; give it one with --dim total=N, or a range with --dim "
        "total=LOW..HIGH @mask");
}

TEST_CASE("sizes: a bound is asked for by the value's name") {
  const std::string text = file(
      kVector, {json_node("ReduceSum", "'x'", "'sum'", "'keepdims': 0"), json_node("Range", "0, 'sum', 1", "'steps'")},
      "'steps'");
  CHECK(on(text, {1, 2}, {.bounds = {{"steps", 4}}}) == "i64[3] 0 1 2");
  CHECK(on(text, {1, 1}, {.default_bound = 4}) == "i64[2] 0 1");
  CHECK(on(text, {1}, {.bounds = {{"step", 4}}, .default_bound = 4}) ==
        "--bound: no value named 'step' needs a bound; did you mean 'steps'?");
}

TEST_CASE("sizes: compute takes ranged dims in bounds, subscripts and arithmetic") {
  const auto compute = [](const std::string& statement) { return custom("'compute': ['" + statement + "']"); };
  CHECK(on(compute("y[i < dim(x, 0)] = x[dim(x, 0) - 1 - i] * dim(x, 0)"), {1, 2, 3}) == "i64[3] 9 6 3");
  CHECK(on(compute("y[] = mean(k: x[k])"), {1, 2}) == "f32[] 1.5");
  CHECK(on(compute("y[i] = x[i] + select(i > 0, x[i - 1], 0)"), {1, 2, 4}) == "i64[3] 1 3 6");

  const std::string steps = compute("y[i < dim(x, 0) - 1] = x[i + 1] - x[i]");
  CHECK(on(steps, {1, 4, 9}) == "i64[2] 3 5");
  CHECK(on(steps, {}) == "t.Op 'y': the bound of 'i' is n-1, which is negative, where n is 0");
  CHECK(on(compute("y[] = x[2]"), {5, 6}) ==
        "t.Op 'y': the subscript 2 reaches 2, but axis 0 of x has size n, where n is 2");
  CHECK(on(compute("y[] = select(dim(x, 0) > 2, x[2], -1)"), {5, 6}) == "i64[] -1");
  CHECK(on(compute("y[] = argmax(k: x[k])"), {}) == "t.Op 'y': argmax of nothing has no value, where n is 0");
}

TEST_CASE("sizes: a `requires` that the range doesn't decide is checked when the inputs are bound") {
  const std::string text = custom("'requires': ['dim(x, 0) % 2 == 0'], 'compute': ['y[i] = x[i]']");
  CHECK(on(text, {1, 2}) == "i64[2] 1 2");
  CHECK(on(text, {1}) == "t.Op 'y': t.Op requires dim(x, 0) % 2 == 0, where n is 1");
}

TEST_CASE("sizes: a ranged operand in a body takes the dtype that a fixed one would") {
  const std::string text = custom("'body': [" + json_node("Cast", "'x'", "'f'", "'to': 'f32'") + ", " +
                                  json_node("Div", "'f', '$dim(x, 0)'", "'g'") + ", " +
                                  json_node("Reshape", "'g', '$[1] + shape(x)'", "'y'") + "]");
  CHECK(on(text, {1, 2}) == "f32[1,2] 0.5 1.0");
}

TEST_CASE("sizes: an If on sizes") {
  const auto choice = [](int least, const std::string& then_node) {
    return file(kVector,
                {json_node("Size", "'x'", "'size'"), json_node("Greater", fmt::format("'size', {}", least), "'long'"),
                 json_node("If", "'long'", "'y'", branches(then_node, json_node("Neg", "'x'", "'r'")))});
  };
  const std::string twice = json_node("Concat", "'x', 'x'", "'r'", "'axis': 0");
  CHECK(types(choice(8, twice)) == "i64[n] -> i64[n]");
  CHECK(types(choice(1, twice)) == "i64[n] -> i64[length(y)]");
  CHECK(on(choice(1, twice), {1, 2}) == "i64[4] 1 2 1 2");
  CHECK(on(choice(1, twice), {1}) == "i64[1] -1");

  const std::string ill_typed = choice(1, json_node("Add", "[1, 2], [1, 2, 3]", "'r'"));
  CHECK(on(ill_typed, {1}) == "i64[1] -1");
  CHECK(on(ill_typed, {1, 2}).starts_with("when running: Add 'r' (i64[2], i64[3]): "));
  CHECK(on(choice(1, json_node("Neg", "'nowhere'", "'r'")), {1}) == "nothing defines 'nowhere'");
}

TEST_CASE("sizes: a loop's stacks are as long as it ran") {
  const auto loop = [](const std::string& operands, const Texts& nodes, const std::string& outputs) {
    return file(kVector, {json_node("Size", "'x'", "'size'"),
                          json_node("Loop", operands, "'y'", graph("body", "'i', 'c'", nodes, outputs))});
  };
  const Texts sliding = {json_node("Unsqueeze", "'i', [0]", "'start'"), json_node("Add", "'start', 1", "'end'"),
                         json_node("Slice", "'x', 'start', 'end'", "'item'")};
  CHECK(types(loop("'size', null", sliding, "'c', 'item'")) == "i64[n] -> i64[n,1]");
  CHECK(on(loop("'size', null", sliding, "'c', 'item'"), {7, 8}) == "i64[2,1] 7 8");

  const Texts searching = {json_node("Gather", "'x', 'i'", "'item'"), json_node("Greater", "'item', 0", "'more'")};
  CHECK(on(loop("'size', true", searching, "'more', 'item'"), {3, 0, 5}) == "i64[2] 3 0");
  CHECK(on(loop("null, true", searching, "'more', 'item'"), {3, 0, 5}, {.bounds = {{"y", 2}}}) == "i64[2] 3 0");
  CHECK(on(loop("null, true", searching, "'more', 'item'"), {3, 1, 0}, {.bounds = {{"y", 2}}}) ==
        "when running: Loop 'y': a length of 3 passes its bound of 2; raise it with --bound y=N");
}

TEST_CASE("sizes: a loop that can't be unrolled measures the lengths in its body") {
  const Texts nodes = {json_node("Range", "0, 'i', 1", "'r'"), json_node("ReduceSum", "'r'", "'sum'", "'keepdims': 0")};
  const auto loop = [&](const std::string& stacked) {
    return file(kVector,
                {json_node("Size", "'x'", "'size'"),
                 json_node("Loop", "'size', null", "'y'", graph("body", "'i', 'c'", nodes, "'c', " + stacked))});
  };
  CHECK(on(loop("'sum'"), {0, 0, 0, 0}, {.default_bound = 8}) == "i64[4] 0 0 1 3");
  CHECK(on(loop("'r'"), {0}, {.default_bound = 8}) ==
        "Loop 'y': a scan output must have one shape in every iteration, but 'r' is i64[length(r)]");
}

TEST_CASE("sizes: Scan takes a ranged length") {
  const std::string body =
      graph("body", "'sum', 'item'", {json_node("Add", "'sum', 'item'", "'next'")}, "'next', 'next'");
  const std::string text =
      file(kVector,
           {json_node("Scan", "0, 'x'", "null, 'y'", "'num_scan_inputs': 1, 'scan_output_directions': [1], " + body)});
  CHECK(types(text) == "i64[n] -> i64[n]");
  CHECK(on(text, {1, 2, 4}) == "i64[3] 7 3 1");
  CHECK(on(text, {}) == "i64[0]");
}

}  // namespace
}  // namespace heddle::testing
