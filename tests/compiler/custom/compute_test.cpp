#include <algorithm>

#include <doctest/doctest.h>

#include "compiler/frontend/json/reader.h"
#include "runtime/support/text.h"
#include "tests/compiler/graph_text.h"

namespace heddle::testing {
namespace {

using Texts = std::vector<std::string>;

// An op whose output is y and whose inputs are those below, applied to them.
std::string graph_for(const Texts& statements) {
  const std::pair<std::string, std::string> operands[] = {
      {"x", tensor("f32[4]", "[1, 2, 4, 8]")},
      {"m", tensor("f32[2,3]", "[[1, 5, 3], [6, 4, 6]]")},
      {"column", tensor("f32[2,1]", "[10, 20]")},
      {"s", tensor("f32[]", "0.5")},
      {"ids", tensor("i32[3]", "[3, 0, 4]")},
      {"bytes", tensor("u8[2]", "[200, 100]")},
      {"u", tensor("u64[2]", "[18446744073709551615, 6]")},
      {"d", tensor("f64[1]", "1")},
      {"odd", tensor("f32[4]", R"([1, "nan", "inf", "nan"])")},
      {"none", tensor("f32[0]", "[]")},
      {"big", tensor("u8[3000,3000]", "0")},
      {"xs*", "[" + tensor("f32[2]", "[1, 9]") + "," + tensor("i64[2]", "[3, 4]") + "]"},
      {"empty*", "[]"},
      {"gone?", "null"},
  };
  const auto quoted = [](const std::string& text) { return '"' + text + '"'; };
  return fmt::format(R"({{"ops": {{"t.Op": {{"inputs": [{}], "outputs": ["y"], "compute": [{}],
      "attrs": {{"w": {{"type": "f32[]", "default": [2, -1]}}, "mode": {{"type": "string", "default": "up"}},
                 "tenth": {{"type": "f64", "default": 0.1}}}}}}}},
      "nodes": [{{"op": "t.Op", "inputs": [{}], "outputs": ["y"]}}], "outputs": ["y"]}})",
                     join(operands, ",", [&](const auto& operand) { return quoted(operand.first); }),
                     join(statements, ",", quoted),
                     join(operands, ",", [](const auto& operand) { return operand.second; }));
}

// The note about the node is left off.
template <class... Statements>
std::string compute(const Statements&... statements) {
  const std::string text = outcome_of(graph_for({statements...}));
  return text.substr(0, text.find(" | in t.Op 'y' ("));
}

std::vector<Statement> statements_of(const std::string& statement) {
  const Module module = build_module(parse_document(graph_for({statement})));
  std::vector<Statement> statements;
  for (const Node* node : module.graph.outputs()[0].value->producer->as<Call>()->definition->nodes()) {
    if (node->as<Statement>()) statements.push_back(*node->as<Statement>());
  }
  return statements;
}

bool is_checked(const std::string& statement) {
  return std::ranges::any_of(statements_of(statement),
                             [](const Statement& s) { return s.body.has(TermKind::Checked); });
}

TEST_CASE("compute: statements define temporaries, rank 0 tensors and known values") {
  CHECK(compute("half = dim(x, -1) // 2", "t[] = x[half]", "y[i < half] = x[i] * t[] + s[]") == "f32[2] 4.5 8.5");
  CHECK(compute("first = xs[0]", "y[i] = first[i]") == "f32[2] 1.0 9.0");
  CHECK(compute("y[] = s") == "expected a number, found the tensor f32[]; read it as s[...] @s");
  CHECK(compute("y = 1") == "the output 'y' is a tensor; one of rank 0 is written y[] @y");
  CHECK(compute("t[] = 1") == "no statement defines the output 'y' @y");
  CHECK(compute("y[] = 1", "y[] = 2") == "'y' is already defined @y");
  CHECK(compute("y[] = later[]", "later[] = 1") == "i64[] 1");
  CHECK(compute("y[i] = colunm[i, 0]") == "unknown name 'colunm'; did you mean 'column'? @colunm");
  CHECK(compute("y[i] = m[i]") == "m is f32[2,3], so it takes 2 subscripts; found 1 @m");
}

TEST_CASE("compute: a statement may read itself, or a later one, at an earlier step") {
  CHECK(compute("y[t] = x[t] + select(t > 0, y[t - 1], 10)") == "f32[4] 11.0 13.0 17.0 25.0");
  CHECK(compute("y[t] = x[t] + select(t < 3, y[t + 1] / 2, 0)") == "f32[4] 4.0 6.0 8.0 8.0");
  CHECK(compute("y[t < 7] = select(t < 2, 1, y[t - 1] + y[t - 2])") == "i64[7] 1 1 2 3 5 8 13");
  CHECK(compute("g[t < 4] = select(t > 0, y[t - 1], 1)", "y[t] = g[t] * x[t]") == "f32[4] 1.0 2.0 8.0 64.0");
  CHECK(compute("y[t, j] = m[t, j] + select(t > 0, sum(k: y[t - 1, k]), 0)") == "f32[2,3] 1.0 5.0 3.0 15.0 13.0 15.0");
}

TEST_CASE("compute: a cycle that does not advance is shown") {
  const std::string stays = " may stay at one step; one of its reads must be sure to be at an earlier one @";
  CHECK(compute("y[t] = x[t] + y[t]") == "the cycle y -> y" + stays + "y");
  CHECK(compute("y[t] = x[t] + y[max(t - 1, 0)]") == "the cycle y -> y" + stays + "y");
  CHECK(compute("a[t] = x[t] + y[t]", "y[t] = x[t] * a[t]") == "the cycle a -> y -> a" + stays + "a");
  const std::string wanders =
      "the cycle y -> y advances along no single axis; along one, each of its reads must be sure to be at the same "
      "step "
      "or an earlier one, and some at an earlier one, or else likewise at later ones @y";
  CHECK(compute("y[j, t] = m[j, t] + select(t > 0, y[j, t - 1], 0) + select(t < 2, y[j, t + 1], 0)") == wanders);
  CHECK(compute("y[i, j] = m[i, j] + select(i > 0, y[i - 1, j], 0) + select(j > 0, y[i, j - 1], 0)") == wanders);
  CHECK(compute("y[t] = x[t] + y[t - 1]") == "the subscript t - 1 reaches -1, but axis 0 of y has size 4 @-");
  CHECK(compute("y[t, j] = m[t, j] + select(t > 0, y[t - 1], 0)") ==
        "y has the shape [2,3], so it takes 2 subscripts; found 1 @y");
  CHECK(compute("y[t] = x[t] / dim(y, 0) + select(t > 0, y[t - 1], 0)") ==
        "inside its own recurrence, 'y' can only be subscripted; take its dims from an input @y");
}

TEST_CASE("compute: an index takes its range from the axes that it subscripts alone, or from a bound") {
  CHECK(compute("y[j, i] = m[i, j]") == "f32[3,2] 1.0 6.0 5.0 4.0 3.0 6.0");
  CHECK(compute("y[j] = m[0, j] + x[j + 1]") == "f32[3] 3.0 9.0 11.0");
  CHECK(compute("y[j < 2] = m[0, j] + x[j]") == "f32[2] 2.0 7.0");
  CHECK(compute("y[j] = m[0, j] + x[j]") ==
        "the index 'j' runs over 4 here, but over 3 before @j | it takes its range here @j");
  CHECK(compute("y[i] = x[i + 0]") == "nothing gives 'i' a range; use it alone as a subscript, or write i < N @i");
  CHECK(compute("y[i < dim(x, 0) - 5] = 0") == "the bound of 'i' is -1, which is negative @i");
  CHECK(compute("y[i] = x[i] + sum(k < i: 1)") == "the index 'i' isn't known when compiling, which it must be here @i");
  CHECK(compute("y[i < 0, j] = x[j] + x[i + 9]") == "f32[0,4]");
}

TEST_CASE("compute: ... stands for the remaining axes and broadcasts") {
  CHECK(compute("y[...] = m[...] + column[...] + s[...]") == "f32[2,3] 11.5 15.5 13.5 26.5 24.5 26.5");
  CHECK(compute("y[...] = column[...] * ids[...]") == "f32[2,3] 30.0 0.0 40.0 60.0 0.0 80.0");
  CHECK(compute("y[j, ...] = m[..., j]") == "f32[3,2] 1.0 6.0 5.0 4.0 3.0 6.0");
  CHECK(compute("y[i] = x[..., i]") == "f32[4] 1.0 2.0 4.0 8.0");
  CHECK(compute("y[] = sum(...: m[...])") == "f32[] 25.0");
  CHECK(compute("y[...] = m[...] + x[...]") ==
        "'...' is [4] here, which doesn't broadcast with [2,3] @... | it takes its range here @...");
  CHECK(compute("y[j] = m[..., j]") == "'...' stands for [2] here, so it must also be on the left or be reduced @...");
}

TEST_CASE("compute: reductions") {
  CHECK(compute("y[i] = sum(k: m[i, k])") == "f32[2] 9.0 16.0");
  CHECK(compute("y[] = sum(k < 2, c: m[c, k])") == "f32[] 16.0");
  CHECK(compute("y[] = mean(k: x[k])") == "f32[] 3.75");
  CHECK(compute("y[] = mean(k: bytes[k])") == "f32[] 150.0");
  CHECK(compute("y[] = prod(k: x[k])") == "f32[] 64.0");
  CHECK(compute("y[i] = max(k: m[i, k]) - min(k: m[i, k])") == "f32[2] 4.0 2.0");
  CHECK(compute("y[] = max(i: sum(k: m[i, k] - min(i: m[i, k])))") == "f32[] 8.0");
  CHECK(compute("y[] = sum(k: x[k] > 1)") == "i64[] 3");
  CHECK(compute("y[] = max(k: x[k] > 7)") == "bool[] true");
  CHECK(compute("y[i] = argmax(k: m[i, k])") == "i64[2] 1 0");
  CHECK(compute("y[] = argmin(k: abs(x[k] - 3))") == "i64[] 1");
  CHECK(compute("y[] = argmax(k: odd[k]) * 10 + argmin(k: odd[k])") == "i64[] 11");
  CHECK(compute("y[] = argmax(...: m[...])") == "i64[] 3");
  CHECK(compute("y[] = argmax(i, k: m[i, k])") == "argmax takes one index, found 2 @argmax");
}

TEST_CASE("compute: reductions over nothing") {
  CHECK(compute("y[] = sum(k: none[k]) + prod(k: none[k])") == "f32[] 1.0");
  CHECK(compute("y[] = max(k: none[k])") == "f32[] -inf");
  CHECK(compute("y[] = mean(k: none[k])") == "f32[] nan");
  CHECK(compute("y[i] = x[i] + sum(n < len(empty): empty[n][i])") == "f32[4] 1.0 2.0 4.0 8.0");
  CHECK(compute("y[] = argmax(k: none[k])") == "argmax of nothing has no value @argmax");
}

TEST_CASE("compute: a sum of products is one plain statement") {
  const std::vector<Statement> statements = statements_of("y[i, j] = sum(k: m[i, k] * m[j, k])");
  REQUIRE(statements.size() == 1);
  CHECK(statements[0].reduction == ReduceOp::Sum);
  CHECK(to_string(statements[0].body) == "x0[i0, i2] * x0[i1, i2]");
}

TEST_CASE("compute: a subscript never wraps, and is refused when compiling if that can be known") {
  CHECK(compute("y[] = x[-1]") == "the subscript -1 reaches -1, but axis 0 of x has size 4 @-1");
  CHECK(compute("y[i] = x[i] + x[i + 1]") == "the subscript i + 1 reaches 4, but axis 0 of x has size 4 @+");
  CHECK(compute("y[i < 5] = x[i]") == "the subscript i reaches 4, but axis 0 of x has size 4 @i");
  CHECK(compute("y[i < 5] = select(i > 1, x[i], 0)") == "the subscript i reaches 4, but axis 0 of x has size 4 @i");
  CHECK(compute("y[i < 3000, j < 3000] = big[0, i + j]") ==
        "the subscript i + j reaches 5998, but axis 1 of big has size 3000 @+");
  CHECK(compute("y[i < 2] = x[i / 2]") ==
        "a subscript must be an integer; // divides to one, and i64() casts to one @/");
  CHECK(compute("y[i < 2] = x[ids[i]]") == "f32[2] 8.0 1.0");
  CHECK(compute("y[i] = x[ids[i]]") == "when running: t.Op 'y': an index is out of range: 4 is not in [0, 4)");
}

TEST_CASE("compute: a side that select doesn't choose is exempt") {
  CHECK(compute("y[i] = x[i] + select(i > 0, x[i - 1], 0)") == "f32[4] 1.0 3.0 6.0 12.0");
  CHECK(compute("y[i] = select(ids[i] < 4, x[ids[i]], -1)") == "f32[3] 8.0 1.0 -1.0");
  CHECK(compute("y[i] = ids[i] < 4 and x[ids[i]] > 1") == "bool[3] true false false");
  CHECK(compute("y[i] = ids[i] > 3 or x[ids[i]] > 1") == "bool[3] true false true");
  CHECK(compute("y[i < 3] = select(i < 2, sum(k: m[i, k]), -1)") == "f32[3] 9.0 16.0 -1.0");
  CHECK(compute("y[i] = select(ids[i] < 2, argmax(k: m[ids[i], k]), -1)") == "i64[3] -1 1 -1");
  CHECK(compute("y[i < 2] = select(i > 5, x[100], 1)") == "f32[2] 1.0 1.0");
  CHECK(compute("y[] = select(present(gone), gone[], 7) + select(mode == 'up', 1, x[100])") == "i64[] 8");
}

TEST_CASE("compute: only subscripts that can't be proved in range are checked") {
  CHECK(is_checked("y[i] = x[ids[i]]"));
  CHECK(is_checked("y[i] = select(ids[i] < 4, x[ids[i]], 0)"));
  CHECK(is_checked("y[i] = select(x[i] > 0, x[i + 1], 0)"));
  CHECK(is_checked("y[i] = select(ids[i] >= 0 or ids[i] < 4, x[ids[i]], 0)"));
  CHECK_FALSE(is_checked("y[i] = x[ids[i] % 4] + x[min(max(ids[i], 0), 3)]"));
  CHECK_FALSE(is_checked("y[i] = select(0 <= ids[i] < 4, x[ids[i]], 0)"));
  CHECK_FALSE(is_checked("y[i] = select(ids[i] < 0 or ids[i] > 3, 0, x[ids[i]])"));
  CHECK_FALSE(is_checked("y[i < 4] = x[i ^ 1] + select(i % 2 == 0, x[i + 1], x[i - 1])"));
  CHECK_FALSE(is_checked("y[i < 3000, j < 3000] = select(0 <= i + j - 7 < 3000, big[0, i + j - 7], 0)"));
  CHECK_FALSE(is_checked("y[i < 9000, j < 9000] = select(i < 6000 and j > i, big[0, i // 2], 0)"));
}

TEST_CASE("compute: lists") {
  CHECK(compute("y[i] = xs[0][i] + xs[-1][i]") == "f32[2] 4.0 13.0");
  CHECK(compute("y[i] = sum(n < len(xs): w[n] * xs[n][i])") == "f32[2] -1.0 14.0");
  CHECK(compute("y[] = mean(n < len(xs), k: xs[n][k])") == "f32[] 4.25");
  CHECK(compute("y[i] = argmax(n < len(xs): xs[n][i])") == "i64[2] 1 0");
  CHECK(compute("y[] = prod(a < rank(m): dim(m, a))") == "i64[] 6");
  CHECK(compute("y[i] = w[i] * (i in [1, 5])") == "f32[2] 0.0 -1.0");
  CHECK(compute("y[n < 2] = xs[n][0]") == "the index 'n' isn't known when compiling, which it must be here @n");
  CHECK(compute("y[] = sum(n: xs[n][0])") == "'n' must be known when compiling, so it needs a bound: n < N @n");
  CHECK(compute("y[] = sum(n < 10 ** 12: xs[n % 2][0])") == "this unrolls to more than 200000 terms @0");
}

TEST_CASE("compute: what is made from an absent operand is an error only where it is used") {
  CHECK(compute("t[i] = gone[i] * 2", "y[] = select(present(t), t[0], 1)") == "i64[] 1");
  CHECK(compute("t[i] = gone[i] * 2", "y[] = t[0]") ==
        "'gone' is absent; write select(present(gone), ...) around its use @gone");
}

TEST_CASE("compute: integers are i64, floats f32, and they mix") {
  CHECK(compute("y[] = bytes[0] + bytes[1]") == "i64[] 300");
  CHECK(compute("y[i] = -ids[i] // 2 * 10 + -ids[i] % 2") == "i64[3] -19 0 -20");
  CHECK(compute("y[i] = ids[i] / 2") == "f32[3] 1.5 0.0 2.0");
  CHECK(compute("y[i < 3] = 2 ** -i") == "f32[3] 1.0 0.5 0.25");
  CHECK(compute("y[i] = ids[i] ** 2 + 2 ** ids[i] + ceildiv(ids[i], 2)") == "i64[3] 19 1 34");
  CHECK(compute("y[i] = (bytes[i] >> 4) & 15 | (~ids[1] << 8)") == "i64[2] -244 -250");
  CHECK(compute("y[i] = -x[i] % 3 + x[i] // 3") == "f32[4] 2.0 1.0 3.0 3.0");
  CHECK(compute("y[] = sigmoid(s[] - 0.5) + round(s[]) + isnan(odd[1]) + sqrt(ids[2])") == "f32[] 3.5");
  CHECK(compute("y[] = not s[] or ids[1] == 0") == "bool[] true");
  CHECK(compute("y[] = s[] & 1") == "'&' takes integers, found a float @&");
}

TEST_CASE("compute: an expression has one value, whether its operands are known when compiling or read") {
  // NumPy's floor_divide gives these.
  CHECK(compute("y[i] = x[i] // 0.1") == "f32[4] 9.0 19.0 39.0 79.0");
  for (const char* op : {"+", "-", "*", "/", "//", "%", "**", "<", ">=", "=="}) {
    for (const std::string right : {"tenth", "-3", "true", "inf"}) {
      CAPTURE(op);
      CAPTURE(right);
      CHECK(compute(fmt::format("y[] = f64(d[0] {} {})", op, right)) ==
            compute(fmt::format("y[] = f64(1.0 {} {})", op, right)));
      if (op[1] == '*') continue;
      CHECK(compute(fmt::format("y[] = f64(ids[0] {} f64({}))", op, right)) ==
            compute(fmt::format("y[] = f64(3 {} f64({}))", op, right)));
    }
  }
}

TEST_CASE("compute: a u64 is never negative") {
  CHECK(compute("y[i] = u[i] // 2") == "u64[2] 9223372036854775807 3");
  CHECK(compute("y[i] = u[i] % 10") == "u64[2] 5 6");
  CHECK(compute("y[i] = u[i] + 1") == "u64[2] 0 7");
  CHECK(compute("y[i] = u[i] >> 62") == "u64[2] 3 0");
  CHECK(compute("y[i] = -128 >> u[i]") == "i64[2] -1 -2");
  CHECK(compute("y[i] = ceildiv(u[i], 4)") == "u64[2] 4611686018427387904 2");
  CHECK(compute("y[i] = u[i] / 2.0 ** 64 > 0.5") == "bool[2] true false");
  CHECK(compute("y[i] = u[i] > 7") == "bool[2] true false");
  CHECK(compute("y[i] = u[i] > -ids[0]") == "bool[2] true true");
  CHECK(compute("y[i] = u[i] in [-1, 6]") == "bool[2] false true");
  CHECK(compute("y[i] = max(u[i], -ids[0])") == "u64[2] 18446744073709551615 6");
  CHECK(compute("y[i] = min(u[i], 10 - 11 * i)") == "i64[2] 10 -1");
  CHECK(compute("y[] = max(i: u[i])") == "u64[] 18446744073709551615");
  CHECK(compute("y[] = argmin(i: u[i])") == "i64[] 1");
  CHECK(compute("y[i] = x[u[i] % 4]") == "f32[2] 8.0 4.0");
  CHECK(compute("y[] = values(u)[0] // 2") == "u64[] 9223372036854775807");
  CHECK(compute("y[i < 2] = values(u)[i] > 7") == "bool[2] true false");
}

TEST_CASE("compute: floats are f64 only beside an f64") {
  CHECK(compute("y[] = f64(x[0] * 0.1)") == "f64[] 0.10000000149011612");
  CHECK(compute("y[] = f64(d[0] * 0.1)") == "f64[] 0.1");
  CHECK(compute("y[] = f64(x[0] * tenth)") == "f64[] 0.1");
  CHECK(compute("y[] = f64(d[0] * select(s[] > 0, 0.1, 0.2))") == "f64[] 0.1");
  CHECK(compute("y[] = d[0] + 1e-12 > 1 and x[0] + 1e-12 == 1") == "bool[] true");
}

TEST_CASE("compute: a cast rounds or wraps, and the outermost one gives the dtype") {
  CHECK(compute("y[i] = i8(bytes[i])") == "i8[2] -56 100");
  CHECK(compute("y[i] = u8(bytes[i] * 2) + 1000") == "i64[2] 1144 1200");
  CHECK(compute("y[] = f16(x[0] + 2048) + 0") == "f32[] 2048.0");
  CHECK(compute("y[] = bf16(1)") == "bf16[] 1.0");
  CHECK(compute("y[] = i32(-x[0] - 0.7)") == "i32[] -1");
  CHECK(compute("y[] = d[0]") == "f32[] 1.0");
}

TEST_CASE("compute: an error points into the expression, with a note for the node") {
  const std::string graph = R"({"ops": {"t.Op": {"inputs": ["x"], "outputs": ["y"],
  "compute": ["y[i] = x[i] +\u0020x[7]"]}},
"nodes": [{"op": "t.Op", "inputs": [[1, 2]], "outputs": ["z"]}], "outputs": ["z"]})";
  try {
    build_module(parse_document(graph));
    FAIL("the graph was accepted");
  } catch (const InputError& error) {
    CHECK(to_string(error.location) == "graph.json:2:37");
    REQUIRE(error.notes.size() == 1);
    CHECK(to_string(error.notes[0].location) + " " + error.notes[0].message == "graph.json:3:11 in t.Op 'z' (i64[2])");
  }
}

}  // namespace
}  // namespace heddle::testing
