// Products whose weights are codes with a scale for each block, on every level of CPU that this one can run.
#include <algorithm>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "runtime/cpu/features.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/ranged.h"

namespace heddle::testing {
namespace {

struct CodedCase {
  std::string m = "1";
  int64_t n = 40, k = 96;
  int bits = 4;
  int64_t block = 32;
  std::string zero = "8";  // An expression in z, which is from -1 to 1 and differs from block to block.
  bool has_byte_rows = false;
  std::string rounding = "f32";
};

// The codes come from random floats, since random integers are only 0 and 1.
std::string coded_graph(const CodedCase& c) {
  const int64_t blocks = (c.k + c.block - 1) / c.block;
  const std::string a = c.has_byte_rows ? "q[i, k] * t[i, k // block]" : "x[i, k]";
  const std::string code = fmt::format("(u8(r[j, k] * 128 + 128) & {})", (1 << c.bits) - 1);
  return compute_graph(
      {fmt::format("x: f32[{},{}]", c.m, c.k), fmt::format("t: f32[{},{}]", c.m, blocks),
       fmt::format("const r: f32[{},{}]", c.n, c.k), fmt::format("const s: f32[{},{}]", c.n, blocks),
       fmt::format("const z: f32[{},{}]", c.n, blocks), fmt::format("e: f32[{},{}]", c.m, c.n)},
      {fmt::format("block = {}", c.block), "q[i, k] = i8(x[i, k] * 129)",
       fmt::format("w[j, k] = {}(({} - {}) * s[j, k // block])", c.rounding, code, c.zero),
       fmt::format("y[i, j] = sum(k: {} * w[j, k]) / {} + e[i, j]", a, (c.has_byte_rows ? 128 : 1) << c.bits)});
}

std::vector<Target> runnable_levels() {
  std::vector<Target> targets;
  for (const CpuLevel& level : cpu_levels()) {
    if (!level.has_bf16_dots && std::ranges::all_of(level.features, cpu_has))
      targets.push_back(parse_target(level.name));
  }
  return targets;
}

void check_coded(const CodedCase& c, const Target& target) {
  const std::string graph = coded_graph(c);
  const Trial trial{.target = target, .threads = 2};
  INFO(target.cpu.name);
  const bool takes_bytes = c.has_byte_rows && c.rounding == "f32" &&
                           (target.cpu.has_byte_dots || (target.vector_bytes >= 32 && c.bits <= 4));
  const std::string loops = compile(graph, trial).text(CodeStage::Loops);
  CHECK_MESSAGE(loops.find(takes_bytes ? "bits by bytes" : "bits by floats") != std::string::npos, graph);
  check_against_ref(graph, trial);
}

const std::string kWholeZeros = "u8(z[j, k // block] * 8 + 8)", kFloatZeros = "z[j, k // block] * 8";

}  // namespace

TEST_CASE("codes: floats times codes, on ragged shapes") {
  const std::vector<CodedCase> cases = {
      {.m = "1"},
      {.m = "3", .n = 7, .k = 50, .bits = 2, .block = 16, .zero = kWholeZeros},
      {.m = "2", .n = 33, .k = 37, .bits = 8, .block = 37, .zero = kFloatZeros},
      {.m = "13", .n = 35, .k = 1100, .block = 64, .zero = kWholeZeros},
      {.m = "150", .n = 17, .k = 48, .bits = 3, .block = 24},
      {.m = "4", .n = 16, .k = 64, .rounding = "f16"},
      {.m = "7", .n = 20, .k = 64, .bits = 8, .zero = "128", .rounding = "bf16"},
  };
  for (const Target& target : runnable_levels()) {
    if (target.cpu.has_byte_dots) continue;
    for (const CodedCase& c : cases) check_coded(c, target);
  }
}

TEST_CASE("codes: bytes times codes, on ragged shapes") {
  const std::vector<CodedCase> cases = {
      {.m = "1", .n = 70},
      {.m = "3", .n = 7, .k = 50, .bits = 2, .block = 16, .zero = kWholeZeros},
      {.m = "2", .n = 33, .k = 200, .bits = 8, .block = 128, .zero = kFloatZeros},
      {.m = "6", .n = 9, .k = 2100},
      {.m = "77", .n = 17, .k = 150, .block = 150},
  };
  for (const Target& target : runnable_levels()) {
    for (CodedCase c : cases) {
      c.has_byte_rows = true;
      check_coded(c, target);
    }
  }
}

TEST_CASE("codes: weights are found whichever ops unpack them, and stay small") {
  const auto graph = [](const std::string& inputs, const std::string& unpacking) {
    return fmt::format(R"({{"inputs": {{{}}}, "outputs": ["y"],
      "nodes": [{}, {{"op": "MatMul", "inputs": ["x", "w"], "outputs": ["y"]}}]}})",
                       inputs, unpacking);
  };
  const std::string graphs[] = {
      graph(R"("x": "f32[2,5,128]", "const r": "f32[2,128,32]", "const s": "f32[2,4,32]")", R"(
        {"op": "Mul", "inputs": ["const r", 7.9], "outputs": ["wide"]},
        {"op": "Cast", "inputs": ["wide"], "attrs": {"to": "i8"}, "outputs": ["q"]},
        {"op": "DequantizeLinear", "inputs": ["q", "const s"], "attrs": {"axis": 1, "block_size": 32}, "outputs": ["w"]})"),
      // A byte of 0 to 55 makes a finite f16 of any two.
      graph(R"("x": "f32[3,128]", "const r": "f32[4608]")", R"(
        {"op": "Abs", "inputs": ["const r"], "outputs": ["positive"]},
        {"op": "Mul", "inputs": ["positive", 55.0], "outputs": ["wide"]},
        {"op": "Cast", "inputs": ["wide"], "attrs": {"to": "u8"}, "outputs": ["q"]},
        {"op": "DequantizePacked", "inputs": ["q"], "attrs": {"format": "gguf:q4_0", "shape": [64, 128]}, "outputs": ["t"]},
        {"op": "Transpose", "inputs": ["t"], "outputs": ["w"]})"),
  };
  for (const std::string& each : graphs) CHECK(check_against_ref(each).program.prepared_bytes < 2 * 64 * 128);
}

TEST_CASE("codes: the largest products don't saturate") {
  const std::string graph = compute_graph({"q: i8[2,256]", "const r: f32[16,256]"},
                                          {"y[i, j] = sum(k: f32(q[i, k]) * f32(u8(r[j, k] + 257) & 15))"});
  Tensor q({DType::I8, {2, 256}});
  for (int64_t i = 0; i < q.size(); ++i) q.set(i, Scalar::from_int(i < 256 ? -128 : 127));
  for (const Target& target : runnable_levels()) {
    const Tensor y = run(graph, {.target = target, .inputs = {{"q", q}}}).outputs[0];
    CHECK(y.at(0).as_float() == -128 * 15 * 256);
    CHECK(y.at(31).as_float() == 127 * 15 * 256);
  }
}

TEST_CASE("codes: the variants of a ranged product share one packing") {
  for (const bool has_byte_rows : {false, true}) {
    const std::string graph = coded_graph({.m = "rows", .n = 64, .k = 64, .has_byte_rows = has_byte_rows});
    const Ranges ranges = {{"rows", {1, 170}}};
    CHECK(difference_at(graph, ranges, {{{"rows", 1}}, {{"rows", 3}}, {{"rows", 23}}, {{"rows", 169}}}, {}) == "");
    CHECK(compile(graph, {}, request_with(ranges)).program().prepared_bytes < 64 * 64);
  }
}

}  // namespace heddle::testing
