// Attention whose keys and values lie behind a table of pages.
#include "tests/codegen/fused/fused_ops.h"

namespace heddle::testing {
namespace {

constexpr int64_t kPage = 16;

// Three sequences, whose eight heads share two of keys. The last query of each sees `length` keys.
Computed paged(int queries, int64_t pages, const std::string& dtype, int depth = 32) {
  const std::string cache = fmt::format("{}[{},{},2,{}]", dtype, 3 * pages, kPage, depth),
                    place = "table[b, j // 16], j % 16, h // 4, d";
  const std::string seen = "j < length[b] + i + 1 - dim(q, 1)";
  return {{fmt::format("q: {}[3,{},8,{}]", dtype, queries, depth), "keys: " + cache, "values: " + cache,
           fmt::format("table: i32[3,{}]", pages), "length: i32[3]"},
          {fmt::format("s[b, h, i, j < dim(table, 1) * 16] = select({}, sum(d: q[b, i, h, d] * keys[{}]) / 8, -inf)",
                       seen, place),
           "e[b, h, i, j] = exp(s[b, h, i, j] - max(l: s[b, h, i, l]))",
           fmt::format("y[b, i, h, d] = sum(j: e[b, h, i, j] * select({}, values[{}], 0)) / sum(j: e[b, h, i, j])",
                       seen, place)}};
}

// Past a sequence's last page, or `missing` pages before that, the table holds -1.
Trial with_table(int64_t pages, Trial trial = {}, int64_t missing = 0) {
  const auto length = [=](int64_t sequence) { return pages * kPage - sequence * (pages * 5 + 1); };
  const auto page = [&](int64_t i) {
    return (i % pages + missing) * kPage < length(i / pages) ? 3 * pages - 1 - i : -1;
  };
  trial.inputs = {integers("table", {DType::I32, {3, pages}}, page), integers("length", {DType::I32, {3}}, length)};
  return trial;
}

TEST_CASE("paged attention is at most two launches") {
  for (const auto& [queries, pages] : std::map<int, int64_t>{{1, 40}, {3, 5}, {20, 6}}) {
    const std::string graph = paged(queries, pages, "f32").graph();
    check_everywhere(graph, with_table(pages));
    CHECK(launches(run(graph, with_table(pages)).program) == "attention_0");
    const TrialResult result = run(graph, with_table(pages, {.device = "emu"}));
    CHECK(result.program.step.size() == (pages == 40 ? 2 : 1));
    CHECK(result.counts->bank_conflicts == 0);
    // No copy of the whole cache is made in order to round it.
    const Trial rounding{.device = "emu", .precision = Precision::F16, .tolerance = Tolerance{1e-2, 1e-2}};
    CHECK(check_against_ref(graph, with_table(pages, rounding)).program.step.size() == result.program.step.size());
  }
}

TEST_CASE("paged attention uses tensor cores, and reads each key once") {
  const std::string graph = paged(1, 40, "f16", 128).graph();
  const Trial trial = with_table(40, {.precision = Precision::F16});
  for (const std::string& device : kEmulators) {
    Trial own = trial;
    own.device = device;
    const MemoryCounts counts = *check_against_ref(graph, own).counts;
    CHECK(counts.tensor_core_flops > 0);
    CHECK(counts.global_bytes_read < 3 * 40 * kPage * 2 * 128 * 2 * 2);
  }
}

TEST_CASE("a page that is not there fails the step") {
  for (const char* device : {"cpu", "emu"}) {
    CHECK_THROWS_WITH_AS(run(paged(1, 6, "f32").graph(), with_table(6, {.device = device}, 1)),
                         doctest::Contains("test.Op 'y': an index is out of range"), RunError);
  }
}

TEST_CASE("keys that a Gather takes from their pages are not stored") {
  const std::string graph = double_quoted(
      R"({'inputs': {'q': 'f32[2,1,8,32]', 'keys': 'f32[9,4,32]', 'values': 'f32[9,4,32]', 'table': 'i64[2,pages]'},
    'nodes': [{'op': 'Gather', 'inputs': ['keys', 'table'], 'outputs': ['k0']}, {'op': 'Reshape', 'inputs': ['k0', [2, 1, -1, 32]], 'outputs': ['k']},
              {'op': 'Gather', 'inputs': ['values', 'table'], 'outputs': ['v0']}, {'op': 'Reshape', 'inputs': ['v0', [2, 1, -1, 32]], 'outputs': ['v']},
              {'op': 'Attention', 'inputs': ['q', 'k', 'v'], 'outputs': ['y']}], 'outputs': ['y']})");
  const Ranges ranges = {{"pages", {1, 20}}};
  check_ranged(graph, ranges);
  CHECK(count_kernels<PointwiseKernel>(compile(graph, {}, request_with(ranges)).lowered()) == 0);
}

TEST_CASE("a division after the sum over no keys is 0 / 0") {
  const Computed late{{"q: f32[4,8]", "k: f32[n,8]", "v: f32[n,8]"},
                      {"s[i, j] = sum(d: q[i, d] * k[j, d]) / 8", "e[i, j] = exp(s[i, j] - max(l: s[i, l]))",
                       "y[i, c] = sum(j: e[i, j] * v[j, c]) / sum(j: e[i, j])"}};
  check_ranged(late.graph(), {{"n", {0, 70}}});
}

}  // namespace
}  // namespace heddle::testing
