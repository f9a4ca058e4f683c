// Recurrences: their kernels against the evaluator, and their gradients against finite differences.
#include <random>

#include "tests/codegen/fused/fused_ops.h"
#include "tests/codegen/seeds.h"

namespace heddle::testing {
namespace {

Computed decay(const std::string& dims, const std::string& dtype = "f32") {
  return {{fmt::format("a: {}[{}]", dtype, dims), fmt::format("x: {}[{}]", dtype, dims)},
          {"y[b, t, d] = a[b, t, d] / 4 * select(t > 0, y[b, t - 1, d], 1) + x[b, t, d]"}};
}

Computed selective_scan(const std::string& batch_and_steps, int width, int state) {
  return {{fmt::format("u: f32[{},{}]", batch_and_steps, width), fmt::format("rate: f32[{},{}]", width, state),
           fmt::format("enter: f32[{},{}]", batch_and_steps, state),
           fmt::format("leave: f32[{},{}]", batch_and_steps, state)},
          {"keep[b, t, d, n] = exp(-abs(u[b, t, d] * rate[d, n]) - 0.1)",
           "h[b, t, d, n] = keep[b, t, d, n] * select(t > 0, h[b, t - 1, d, n], 0) + u[b, t, d] * enter[b, t, n]",
           "y[b, t, d] = sum(n: h[b, t, d, n] * leave[b, t, n])"}};
}

Computed plain_rnn(const std::string& steps_and_batch, int hidden, const std::string& dtype = "f32") {
  return {{fmt::format("x: {}[{},{}]", dtype, steps_and_batch, hidden), fmt::format("w: {0}[{1},{1}]", dtype, hidden)},
          {"y[t, b, j] = tanh(x[t, b, j] + select(t > 0, sum(k: y[t - 1, b, k] * w[k, j]), 0) / dim(w, 0))"}};
}

const Tolerance kLongSums{1e-4, 1e-4};

// Each takes x[steps, 3] and w[3, 3].
const std::vector<Names> kShapesOfCycle = {
    {"y[t, j] = x[t, j] + select(t + 1 < dim(x, 0), sin(y[t + 1, j]) * w[0, j], 0)"},
    {"y[t, j] = x[t, j] + sum(k: select(t > k, w[k, j] * y[t - 1 - k, j], 0)) / 16"},
    {"y[t, j] = x[t, j] + sum(s < dim(x, 0): select(s < t, y[s, j] * w[1, j], 0)) / 64"},
    {"g[t < dim(x, 0), j] = select(t > 0, sum(k: y[t - 1, k] * w[k, j]), 0)", "y[t, j] = tanh(g[t, j] + x[t, j])"},
    {"h[t < dim(x, 0) + 1, j] = select(t == 0, w[0, j], y[t - 1, j] / 2)",
     "y[t < dim(x, 0), j] = sin(h[t, j]) + x[t, j]"},
    {"h[j, t] = x[t, j] + select(t > 0 and j > 0, h[j - 1, t - 1] * w[j, 0] / 8, 0)", "y[t, j] = h[j, t]"},
    {"y[t, j] = x[t, j] + select(t > 0, max(k: y[t - 1, k] / 2 + w[k, j] + 0.01 * k), 0)"},
    {"y[t, j] = x[t, j] + select(t > 0, y[t - 1, (j * j + 1) % 3] * w[0, j] / 8, 0)"},
    {"y[t, j] = x[t, j] + select(t > 0, y[t - 1, i64(w[0, j] > 0)] / 2, 0)"},
    {"h[t, j] = x[t, j] + select(t > 1, h[t - 2, j] * w[2, j] / 8, 0)",
     "y[j] = select(dim(x, 0) > 0, h[dim(x, 0) - 1, j], 0)"},
    {"y[t, j] = x[t, j] + select(t > 0, prod(k: cos(y[t - 1, k] * w[k, j])), 0)"},
};

TEST_CASE("every shape of cycle agrees with the evaluator, and so does its gradient") {
  for (const Names& statements : kShapesOfCycle) {
    CAPTURE(statements[0]);
    const std::string op = "'ops': {'t.Op': {'inputs': ['x', 'w'], 'outputs': ['y'], 'compute': [" +
                           join(statements, ", ", quote) + "]}},";
    check_derivatives({"x[5,3] w[3,3]", "{'op': 't.Op', 'inputs': ['x', 'w'], 'outputs': ['y']}", "y", op});
    const std::string graph = Computed{{"x: f32[9,3]", "w: f32[3,3]"}, statements}.gradients({"x", "w"});
    for (const char* device : {"cpu", "emu"}) check_against_ref(graph, {.device = device, .tolerance = kLongSums});
    check_ranged(Computed{{"x: f32[steps,3]", "w: f32[3,3]"}, statements}.graph(), {{"steps", {0, 11}}});
  }
}

TEST_CASE("an elementwise scan takes at most three launches at any length") {
  for (const auto& [dims, launches] :
       std::map<std::string, size_t>{{"2,7,5", 1}, {"1,100,70", 1}, {"1,1000,3", 3}, {"2,5001,1", 3}}) {
    const std::string graph = decay(dims).graph();
    CHECK(check_against_ref(graph, {.device = "emu"}).program.step.size() == launches);
    CHECK(check_against_ref(graph).program.step.size() == 1);
  }
  CHECK(count_kernels<RecurrenceKernel>(lower(decay("64,100000,4096").graph(), {.device = "emu"})) == 1);
  CHECK(count_kernels<RecurrenceKernel>(lower(decay("1,10000000,1").graph(), {.device = "emu"})) == 3);
  check_ranged(decay("batch,steps,width").graph(), {{"batch", {1, 3}}, {"steps", {0, 300}}, {"width", {1, 40}}});
  check_everywhere(decay("2,200,19", "f16").graph());
}

TEST_CASE("a state of 0 survives slopes that overflow together") {
  const Computed growth{{"x: f32[400]"},
                        {"y[t] = (1000 + x[t]) * select(t > 0, y[t - 1], 0) + select(t > 395, x[t], 0)"}};
  CHECK(check_against_ref(growth.graph(), {.device = "emu"}).program.step.size() == 3);
}

TEST_CASE("an infinity or a NaN passes through chunks as it does through steps") {
  for (const std::string step :
       {"0.01 * y[t - 1] + select(t == 3, -inf, x[t])", "-0.01 * y[t - 1] + select(t == 3, inf, x[t])",
        "select(t == 47, 1e-31, select(t % 40 == 5, 0, 30) * y[t - 1] + 1e-31 * x[t])",
        "select(t == 170, 0, y[t - 1] / 2) + select(t == 3, inf - inf, x[t])",
        "select(t % 100 == 99, 0, 1000) * y[t - 1] + select(t % 100 > 95, x[t], 0) * (t % 100 < 99)"}) {
    CAPTURE(step);
    const std::string graph = Computed{{"x: f32[400]"}, {"y[t] = select(t > 0, " + step + ", 0)"}}.graph();
    CHECK(check_against_ref(graph, {.device = "emu"}).program.step.size() == 3);
    CHECK(check_against_ref(graph, {.device = "emu", .fuse = false}).program.step.size() == 1);
  }
}

TEST_CASE("a selective scan never stores its state") {
  const std::string graph = selective_scan("2,37", 45, 16).graph();
  for (const char* device : {"cpu", "emu"}) {
    const Program program = check_against_ref(graph, {.device = device}).program;
    CHECK(launches(program) == "recurrence_0");
    CHECK(program.arena_bytes == 0);
  }
  check_gpu_configs(graph, {"steps-1", "steps-4", "steps-16", "steps-block"});
  check_gpu_configs(selective_scan("1,21", 7, 128).graph(), {"steps-4", "steps-32"}, {.tolerance = kLongSums});
  for (const char* config : {"steps-across", "steps-along"}) {
    for (const Target& target : cpu_targets()) check_against_ref(graph, {.target = target, .schedule = config});
    CHECK(difference_over_range(selective_scan("batch,steps", 21, 5).graph(), {{"batch", {1, 3}}, {"steps", {0, 9}}},
                                {.schedule = config}) == "");
  }
  check_everywhere(selective_scan("1,150", 6, 16).gradients({"u", "rate", "enter", "leave"}),
                   {.tolerance = Tolerance{1e-3, 1e-3}});
  check_ranged(selective_scan("batch,steps", 6, 4).graph(), {{"batch", {1, 2}}, {"steps", {1, 200}}});
}

TEST_CASE("the last state of a chunked scan is the last chunk's") {
  const Computed last{{"a: f32[steps,4]"},
                      {"h[t, d] = a[t, d] / 8 * select(t > 0, h[t - 1, d], 1) + 1", "y[d] = h[dim(a, 0) - 1, d]"}};
  check_ranged(last.graph(), {{"steps", {1, 500}}});
}

TEST_CASE("a recurrence with a product is one kernel while its weights are few") {
  for (const int hidden : {5, 70}) {
    const Computed rnn = plain_rnn("6,19", hidden);
    check_everywhere(rnn.graph());
    for (const char* device : {"cpu", "emu"}) CHECK(count_loops(lower(rnn.graph(), {.device = device})) == 0);
  }
  // They are laid out in panels before the first step, whichever way they lay.
  const Computed turned{{"x: f32[6,19,128]", "const w: f32[128,128]"},
                        {"y[t, b, j] = tanh(x[t, b, j] + select(t > 0, sum(k: y[t - 1, b, k] * w[j, k]), 0) / 128)"}};
  CHECK(check_against_ref(turned.graph()).program.prepared_bytes == 128 * 128 * 4);
  // The weights are read from global memory once for each lane, and not at each step.
  const MemoryCounts counts = *check_against_ref(plain_rnn("20,2", 64).graph(), {.device = "emu"}).counts;
  CHECK(counts.global_bytes_read < 4 * 64 * 64 * 4);
  CHECK(counts.bank_conflicts == 0);
  check_everywhere(plain_rnn("4,3", 40, "bf16").graph());
  check_everywhere(plain_rnn("4,3", 24).gradients({"x", "w"}), {.tolerance = kLongSums});
  check_ranged(plain_rnn("steps,batch", 24).graph(), {{"steps", {1, 5}}, {"batch", {1, 37}}});
}

TEST_CASE("a recurrence with many weights is a loop of tiled products") {
  const Computed rnn = plain_rnn("3,5", 600);
  for (const char* device : {"cpu", "emu"}) {
    const Graph graph = lower(rnn.graph(), {.device = device});
    CHECK(count_loops(graph) == 1);
    CHECK(count_kernels<ContractionKernel>(graph) == 1);
    check_against_ref(rnn.graph(), {.device = device});
  }
  check_against_ref(rnn.gradients({"x", "w"}), {.tolerance = kLongSums});
}

TEST_CASE("a subscript from data is checked inside a recurrence") {
  const Computed chain{{"next: i32[4]", "x: f32[6]"}, {"y[t < size(x)] = next[select(t > 0, y[t - 1], 0)]"}};
  for (const char* device : {"cpu", "emu"}) {
    check_against_ref(
        chain.graph(),
        {.device = device, .inputs = {integers("next", {DType::I32, {4}}, [](int64_t i) { return (i + 1) % 4; })}});
    const Trial leaves{.device = device,
                       .inputs = {integers("next", {DType::I32, {4}}, [](int64_t i) { return i + 1; })}};
    CHECK_THROWS_WITH_AS(run(chain.graph(), leaves), doctest::Contains("out of range"), RunError);
  }
}

// Integers, so that every order of a sum gives the same result.
Computed random_recurrence(int64_t seed, bool is_ranged) {
  std::mt19937_64 random(seed);
  const auto below = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  const int64_t members = 1 + below(3), width = std::array{1, 2, 3, 8, 16, 33}[below(6)];
  const bool backwards = below(2) == 0;
  std::vector<Names> layouts;
  for (int64_t i = 0; i < members; ++i) std::ranges::shuffle(layouts.emplace_back(Names{"b", "t", "j"}), random);
  const auto element = [&](int64_t member, const std::string& step, const std::string& column) {
    return fmt::format("s{}[{}]", member, join(layouts[member], ", ", [&](const std::string& axis) {
                         return axis == "t" ? step : axis == "j" ? column : axis;
                       }));
  };
  const auto recall = [&](int64_t reader, int64_t member) {
    const int64_t lag = member < reader ? below(2) : 1 + below(4) / 3;
    const std::string step = lag == 0 ? "t" : fmt::format("t {} {}", backwards ? '+' : '-', lag);
    const Names forms = {element(member, step, "j"), element(member, step, "j"),
                         element(member, step, "(j + 1) % dim(w, 0)"),
                         fmt::format("sum(k: {} * w[k, j])", element(member, step, "k")),
                         fmt::format("max(k: {})", element(member, step, "k"))};
    return fmt::format("select(0 <= {} < dim(x, 1), {}, w[0, j])", step, forms[below(5)]);
  };
  Computed op{{fmt::format("x: i32[{},{},{}]", is_ranged ? "batch" : std::to_string(1 + below(20)),
                           is_ranged ? "steps" : std::to_string(1 + below(12)), width),
               fmt::format("w: i32[{0},{0}]", width)}};
  for (int64_t i = 0; i < members; ++i) {
    const std::string first = recall(i, (i + members - 1) % members), second = recall(i, below(members));
    op.statements.push_back(
        fmt::format("{} = (x[b, t, j] + t + 3 * {} + {}) % 101", element(i, "t", "j"), first, second));
  }
  const int64_t shown = below(members);
  const Names endings = {"y[b, t, j] = " + element(shown, "t", "j"),
                         fmt::format("y[b, t] = sum(j: {})", element(shown, "t", "j")),
                         fmt::format("y[t, j] = max(b: {})", element(shown, "t", "j")),
                         "y[j, b] = " + element(shown, backwards ? "0" : "dim(x, 1) - 1", "j")};
  op.statements.push_back(endings[below(4)]);
  return op;
}

TEST_CASE("random recurrences agree with the evaluator") {
  for (const int64_t seed : seeds(24)) {
    CAPTURE(seed);
    const std::string graph = random_recurrence(seed, seed % 3 == 0).graph();
    CAPTURE(graph);
    const Trial trial{.device = seed % 2 == 0 ? "cpu" : "emu"};
    if (seed % 3 == 0) {
      CHECK(difference_over_range(graph, {{"batch", {1, 19}}, {"steps", {1, 9}}}, trial, seed) == "");
    } else {
      check_against_ref(graph, trial);
    }
  }
}

}  // namespace
}  // namespace heddle::testing
