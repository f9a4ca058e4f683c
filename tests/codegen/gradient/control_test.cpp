// Gradients through If, Loop and Scan, and inside them.
#include <doctest/doctest.h>

#include "tests/codegen/custom/running.h"
#include "tests/codegen/gradient/derivatives.h"
#include "tests/codegen/harness.h"

namespace heddle::testing {
namespace {

std::string branch_on(const std::string& comparison) {
  return R"({'op': 'ReduceSum', 'inputs': ['p'], 'outputs': ['s']}, {'op': ')" + comparison +
         R"(', 'inputs': ['s', 0], 'outputs': ['c']},
    {'op': 'If', 'inputs': ['c'], 'outputs': ['y', 'y2'], 'attrs': {
      'then_branch': {'nodes': [{'op': 'Mul', 'inputs': ['x', 'p'], 'outputs': ['a']}], 'outputs': ['a', 'x']},
      'else_branch': {'nodes': [{'op': 'Exp', 'inputs': ['z'], 'outputs': ['b']}], 'outputs': ['b', 'b']}}})";
}

// The carried values swap, so the gradient of one reaches the other only in an earlier iteration.
std::string swapping_loop(int trips) {
  return R"({'op': 'Loop', 'inputs': [)" + std::to_string(trips) +
         R"(, null, 'x', 'z'], 'outputs': ['y', 'unused', 'y2'], 'attrs': {'body': {
    'inputs': ['i', 'go', 'a', 'b'], 'outputs': ['go', 'b', 'next', 'scaled'], 'nodes': [
      {'op': 'MatMul', 'inputs': ['a', 'w'], 'outputs': ['h']}, {'op': 'Tanh', 'inputs': ['h'], 'outputs': ['next']},
      {'op': 'CastLike', 'inputs': ['i', 'a'], 'outputs': ['f']}, {'op': 'Mul', 'inputs': ['b', 'f'], 'outputs': ['scaled']}]}}})";
}

const std::string kScan = R"({'op': 'Scan', 'inputs': ['z', 'x'], 'outputs': ['y', 'y2'], 'attrs': {
  'num_scan_inputs': 1, 'scan_input_axes': [1], 'scan_input_directions': [1], 'body': {
    'inputs': ['state', 'item'], 'outputs': ['next', 'state'], 'nodes': [
      {'op': 'Mul', 'inputs': ['state', 'item'], 'outputs': ['h']}, {'op': 'Add', 'inputs': ['h', 'w'], 'outputs': ['next']}]}}})";

const std::string kNested = R"({'op': 'Loop', 'inputs': [3, null, 'x'], 'outputs': ['y'], 'attrs': {'body': {
  'inputs': ['i', 'go', 'a'], 'outputs': ['go', 'next'], 'nodes': [
    {'op': 'Equal', 'inputs': ['i', 1], 'outputs': ['c']},
    {'op': 'If', 'inputs': ['c'], 'outputs': ['next'], 'attrs': {
      'then_branch': {'outputs': ['r'], 'nodes': [{'op': 'Loop', 'inputs': [2, null, 'a'], 'outputs': ['r'], 'attrs': {'body': {
        'inputs': ['j', 'on', 'b'], 'outputs': ['on', 'm'], 'nodes': [{'op': 'Mul', 'inputs': ['b', 'p'], 'outputs': ['m']}]}}}]},
      'else_branch': {'outputs': ['s'], 'nodes': [{'op': 'Sin', 'inputs': ['a'], 'outputs': ['s']}]}}}]}}})";

// Three steps of descent, through which the outer gradient passes.
const std::string kInnerGradient = R"({'op': 'Loop', 'inputs': [3, null, 'x'], 'outputs': ['y'], 'attrs': {'body': {
  'inputs': ['i', 'go', 'a'], 'outputs': ['go', 'next'], 'nodes': [
    {'op': 'Mul', 'inputs': ['a', 'w'], 'outputs': ['h']}, {'op': 'Cos', 'inputs': ['h'], 'outputs': ['l']},
    {'op': 'heddle.Grad', 'inputs': ['l', ['a']], 'outputs': ['g']}, {'op': 'Sub', 'inputs': ['a', 'g'], 'outputs': ['next']}]}}})";

const std::string kRandomLoop = R"({'op': 'Loop', 'inputs': [3, null, 'x'], 'outputs': ['y'], 'attrs': {'body': {
  'inputs': ['i', 'go', 'a'], 'outputs': ['go', 'next'], 'nodes': [
    {'op': 'Dropout', 'inputs': ['a', 0.5, true], 'outputs': ['d']}, {'op': 'Add', 'inputs': ['a', 'd'], 'outputs': ['next']}]}}})";

TEST_CASE("gradient: through control flow") {
  for (const Function& function :
       {Function{"x[3] z[3] p[3]", branch_on("Greater"), "y y2"}, Function{"x[3] z[3] p[3]", branch_on("Less"), "y y2"},
        Function{"x[2] z[2] w[2,2]", swapping_loop(3), "y y2"}, Function{"x[2,3] z[2] w[2]", kScan, "y y2"},
        Function{"x[2] p[2]", kNested}}) {
    check_derivatives(function);
    for (const char* device : {"cpu", "emu"}) check_gradients_on(device, function);
  }
  check_derivatives({"x[2] z[2] w[2,2]", swapping_loop(4)});
  check_derivatives({"x[2] z[2] w[2,2]", swapping_loop(0), "y y2"});
  check_derivatives({"x[2] w[2]", kInnerGradient});
  check_derivatives({"x[8]", kRandomLoop});
}

TEST_CASE("gradient: a scan's work grows with its length, and not with the square") {
  const auto bytes_written = [](int length) {
    const Function scan{fmt::format("x[2,{}] z[2] w[2]", length), kScan, "y y2"};
    return run(with_loss(scan, 1, true), {.device = "emu"}).counts.value().global_bytes_written;
  };
  CHECK(bytes_written(64) < 2.1 * bytes_written(32));
}

std::string results_of_loop(const std::string& inputs, const std::string& nodes, const std::string& device = "ref") {
  return run_graph(double_quoted("{'inputs': {'x': 'f32[2]', 'n': 'i64[]'}, 'constants': {'w': {'type': 'f32[]', "
                                 "'values': 2}}, 'nodes': ["
                                 "{'op': 'Loop', 'inputs': [" +
                                 inputs +
                                 ", 'x'], 'outputs': ['y'], 'attrs': {'body': {"
                                 "'inputs': ['i', 'go', 'a'], 'outputs': ['on', 'next'], 'nodes': [" +
                                 nodes +
                                 ", {'op': 'Mul', 'inputs': ['a', 'w'], 'outputs': ['next']}]}}},"
                                 "{'op': 'heddle.Grad', 'inputs': ['y', ['x', 'w']], 'outputs': ['dx', 'dw']}], "
                                 "'outputs': ['dx', 'dw']}"),
                   device)
      .results;
}

TEST_CASE("gradient: a loop must have a known length") {
  const std::string goes_on = "{'op': 'Identity', 'inputs': ['go'], 'outputs': ['on']}";
  for (const char* device : {"ref", "cpu"}) {
    CHECK(results_of_loop("3, true", goes_on, device) == "f32[2] 8.0 8.0; f32[] 36.0");
    CHECK(results_of_loop("3, false", goes_on, device) == "f32[2] 1.0 1.0; f32[] 0.0");
  }
  CHECK(results_of_loop("3, true", "{'op': 'Less', 'inputs': ['i', 'n'], 'outputs': ['on']}") ==
        "Loop 'y': a gradient passes only through a loop of known length, and its body may end it");
  CHECK(results_of_loop("'n', true", goes_on) ==
        "Loop 'y': a gradient passes only through a loop of known length, and it needs the contents of the input 'n' "
        "when compiling; fix them with --const n=FILE");
}

}  // namespace
}  // namespace heddle::testing
