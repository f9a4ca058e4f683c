#include <random>

#include <doctest/doctest.h>

#include "compiler/builder/builder.h"
#include "compiler/expr/evaluate.h"
#include "compiler/expr/parser.h"

namespace heddle {
namespace {

Location quote_of(const std::string& json) { return {std::make_shared<Source>(Source{"f", json})}; }

// The value, or "column: message". Column 2 is the first inside the quotes.
std::string value_of(const std::string& text) {
  Graph graph;
  Builder builder(graph);
  Environment environment;
  environment.contents = [&](Value* value) { return builder.contents(value); };
  Value* x = graph.add_input("x", {DType::F16, {2, 3, 5}});
  Value* one = builder.constant(Tensor::of_floats({0.5}));
  environment.bind("x", x);
  environment.bind("r", graph.add_input("r", {DType::F32, {Dim::named("n", {1, 8}), 4}}));
  environment.bind("one", one);
  environment.bind("grid", builder.constant(Tensor::of_ints({1, 2, 3, 4}).reshaped({2, 2})));
  environment.bind("xs", to_datum(Values{x, one}));
  environment.bind("bias", {});
  environment.bind("mode", std::string("up"));
  environment.bind("y.grad", Scalar::from_int(7));
  try {
    return to_string(evaluate(parse_expression(text, quote_of('"' + text + '"')), environment));
  } catch (const InputError& error) {
    return to_string(error.location).substr(4) + ": " + error.message;
  }
}

void check_values(std::initializer_list<std::pair<const char*, const char*>> rows) {
  for (const auto& [text, expected] : rows) {
    INFO(std::string(text));
    CHECK(value_of(text) == std::string(expected));
  }
}

std::string statement_of(const std::string& text) {
  try {
    return to_string(parse_statement(text));
  } catch (const InputError& error) {
    return error.message;
  }
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

// The expected values are Python's.
TEST_CASE("expressions have Python's precedence") {
  check_values({{"1 + 2 * 3", "7"},
                {"2 ** 3 ** 2", "512"},
                {"-2 ** 2", "-4"},
                {"2 ** -1", "0.5"},
                {"f32(0.1) <= 0.1 and [0.1] == [f32(0.1)] and 0.1 < 0.1000000001", "true"},
                {"2 ** -1 * 4", "2.0"},
                {"10 - 4 - 3", "3"},
                {"1 << 2 + 1", "8"},
                {"6 & 3 << 1", "6"},
                {"1 | 6 ^ 3 & 2", "5"},
                {"1 | 2 == 3", "true"},
                {"not 1 == 2", "true"},
                {"true or true and false", "true"},
                {"not false and false", "false"},
                {"-7 // 2 * 2", "-8"},
                {"~5 + +1", "-5"},
                {"(1 + 2) * 3", "9"}});
}

TEST_CASE("comparisons chain") {
  check_values({{"1 < 2 < 3", "true"},
                {"3 > 2 > 1", "true"},
                {"(3 > 2) > 1", "false"},
                {"1 < 2 == 2 != 2", "false"},
                {"2 < 1 < 1 // 0", "false"},
                {"1 <= 1.0 >= 1", "true"}});
}

TEST_CASE("/ is real division, and // and % floor") {
  check_values({{"7 / 2", "3.5"},
                {"4 / 2", "2.0"},
                {"-7 // 2", "-4"},
                {"-7 % 2", "1"},
                {"7 % -2", "-1"},
                {"-7.5 // 2", "-4.0"},
                {"-7.5 % 2", "0.5"},
                {"1 // 0.1", "9.0"},
                {"1 / 0", "inf"},
                {"-9 >> 1", "-5"}});
}

TEST_CASE("expressions have numbers, text and lists") {
  check_values({{"0x1F + 0b11 + 1_000", "1034"},
                {"1e3 + .5 + 2.", "1002.5"},
                {"-inf", "-inf"},
                {"true + true", "2"},
                {"'it\\'s' == \"it's\"", "true"},
                {"mode in ['down', 'up']", "true"},
                {"3 not in [1, 2,]", "true"},
                {"[1] + [2, 3]", "[1, 2, 3]"},
                {"[0] * 3", "[0, 0, 0]"},
                {"[1, 2] == [1, 2.0]", "true"},
                {"[4, 5, 6][-1]", "6"},
                {"[[1, 2], [3]][0][1]", "2"},
                {"[4, 5, 6][1:]", "[5, 6]"},
                {"[4, 5, 6][:-1]", "[4, 5]"},
                {"[4, 5, 6][::-1]", "[6, 5, 4]"},
                {"[4, 5, 6][-9:9:2]", "[4, 6]"},
                {"[4, 5, 6][2:1]", "[]"},
                {"y.grad", "7"}});
}

TEST_CASE("types and constants are known when compiling") {
  check_values({{"shape(x)", "[2, 3, 5]"},
                {"dim(x, -1)", "5"},
                {"rank(x)", "3"},
                {"size(x)", "30"},
                {"dtype(x)", "f16"},
                {"dtype(x) == 'float16' and dtype(x) in [f16, bf16]", "true"},
                {"present(x)", "true"},
                {"present(bias)", "false"},
                {"[is_const(x), is_const(one), is_const(xs), is_const(bias)]", "[false, true, false, false]"},
                {"scalar(one)", "0.5"},
                {"values(grid)", "[1, 2, 3, 4]"},
                {"len(xs)", "2"},
                {"rank(xs[1])", "1"},
                {"broadcast([4, 1], [2, 1, 3])", "[2, 4, 3]"},
                {"[ceildiv(7, 2), ceildiv(-7, 2)]", "[4, -3]"},
                {"shape(x)[:-1] + [8, 16]", "[2, 3, 8, 16]"},
                {"sum(n < len(xs): size(xs[n]))", "31"},
                {"argmax(i < 3: [1, 4, 4][i])", "1"},
                {"prod(i < 2, j < 2: i + j + 1)", "12"},
                {"mean(i < 4: i)", "1.5"}});
}

TEST_CASE("a ranged dim is a number, and a condition on it is decided where it holds over the whole range") {
  check_values({{"shape(r)", "[n, 4]"},
                {"size(r) // 4 + 1", "n+1"},
                {"dim(r, 0) - dim(r, 0)", "0"},
                {"dim(r, 0) <= 8 and size(r) % 2 == 0 and size(r) & 3 == 0", "true"},
                {"dim(r, 0) in [0, 9]", "false"},
                {"shape(r) == [size(r) >> 2, 4]", "true"},
                {"select(dim(r, 0) > 0, 'some', 'none')", "'some'"},
                {"broadcast(shape(r), [1, 1, 4])", "[1, n, 4]"},
                {"[1, 2][dim(r, 0)]", "9: this number must be fixed, and is n; fix it with --dim n=N"},
                {"dim(r, 0) % 0", "12: n % 0 divides by zero"}});
}

TEST_CASE("arithmetic functions and casts") {
  check_values({{"[abs(-3), abs(-2.5), min(2, 3), max(2, 3.5)]", "[3, 2.5, 2, 3.5]"},
                {"[exp(0), log(1), log1p(0), sqrt(9), rsqrt(4)]", "[1.0, 0.0, 0.0, 3.0, 0.5]"},
                {"[tanh(inf), erf(-inf), sigmoid(0), sin(0), cos(0)]", "[1.0, -1.0, 0.5, 0.0, 1.0]"},
                {"[floor(-1.5), ceil(-1.5), round(2.5), round(3.5)]", "[-2.0, -1.0, 2.0, 4.0]"},
                {"[isnan(inf - inf), isnan(1)]", "[true, false]"},
                {"select(present(bias), rank(bias), -1)", "-1"},
                {"[u8(257), i8(200), i32(-2.7), bool(3), f16(2049)]", "[1, -56, -2, true, 2048.0]"},
                {"u8(200) + u8(200)", "400"}});
}

TEST_CASE("what can't be evaluated is an error at its column") {
  check_values({{"1 + biass", "6: unknown name 'biass'; did you mean 'bias'?"},
                {"True", "2: unknown name 'True'; did you mean 'true'?"},
                {"rank(bias)", "7: expected a tensor, but 'bias' is absent"},
                {"dim(x, 3)", "9: f16[2,3,5] has no axis 3"},
                {"[1, 2][-3]", "9: [1, 2] has no item -3"},
                {"scalar(grid)", "9: expected a tensor of one element, found i64[2,2]"},
                {"x[0]", "2: a tensor's elements aren't known when compiling; values() gives a constant's"},
                {"one == 0.5",
                 "6: '==' can't compare the tensor f32[1] with the number 0.5; scalar() and values() give a constant's "
                 "contents"},
                {"mode + 1", "7: '+' can't take the text 'up' and the number 1"},
                {"1 % 0", "4: 1 % 0 divides by zero"},
                {"u64(-1) + 1", "10: 18446744073709551615 + 1 overflows a u64"},
                {"2 ** 63", "4: 2 ** 63 overflows an i64"},
                {"3 ** 1000", "4: 3 ** 1000 overflows an i64"},
                {"u64(5) - 7", "9: 5 - 7 overflows a u64"},
                {"ceildiv(1, 0)", "2: 1 // 0 divides by zero"},
                {"1 << 64", "4: 1 << 64 overflows an i64"},
                {"1.5 & 1", "6: '&' takes integers, found a float"},
                {"broadcast([2], [3])", "2: the shapes [2] and [3] don't broadcast"},
                {"sum(k: 1)", "6: an index needs a bound here, as in k < 4"},
                {"[0] * 10 ** 12", "6: evaluating this takes more than 4000000 steps"}});
}

TEST_CASE("a syntax error says what was expected") {
  check_values({{"", "2: expected a value, found the end of the expression"},
                {"1 2", "4: expected an operator or the end of the expression, found '2'"},
                {"(1", "4: expected ')', found the end of the expression"},
                {"[1 2]", "5: expected ',' or ']', found '2'"},
                {"a = 1", "4: unexpected '='; did you mean '=='?"},
                {"a && b", "4: unexpected '&&'; did you mean 'and'?"},
                {"1 + not a", "6: expected a value, found 'not'"},
                {"a @ b", "4: unexpected character '@'"},
                {"1.2.3", "2: '1.2.3' is not a number"},
                {"9223372036854775808", "2: 9223372036854775808 is out of range for an i64"},
                {"'abc", "2: this text has no closing quote"},
                {"sqr(2)", "2: unknown function 'sqr'; did you mean 'sqrt'?"},
                {"dim(x)", "2: dim takes 2 arguments, found 1"},
                {"sum(x)", "2: sum needs the indices that it reduces: sum(k: ...)"},
                {"sum(k, k: 1)", "9: 'k' appears twice among these indices"},
                {"x[..., ...]", "9: '...' may appear only once in a subscript"}});
}

TEST_CASE("columns count a JSON string's escapes") {
  const Expression tree =
      parse_expression("$'\u00e9\"\U0001F600' == b", quote_of(R"("$'\u00e9\"\ud83d\ude00' == b")"), 1);
  CHECK(to_string(tree.operands[0].location) == "f:1:3");
  CHECK(to_string(tree.operands[1].location) == "f:1:29");
}

TEST_CASE("statements have subscripts, bounds and reductions") {
  for (const std::string text :
       {"half = dim(x, -1) // 2", "s[] = sum(k < 3, c: x[k, c])", "y[..., i < n - 2] = x[..., i + 1]",
        "y[i] = max(k < 3, c: max(a[i, k], b[c]))", "y[i] = xs[0][i] * s[] - (a - b) ** -c"}) {
    CHECK(statement_of(text) == text);
  }
  CHECK(statement_of("y[i + 1] = 0") == "expected ',' or ']', found '+'");
  CHECK(statement_of("y[i, i] = 0") == "'i' appears twice among these indices");
  CHECK(statement_of("y[i] += 1") == "expected '=', found '+'");
  CHECK(statement_of("1 = y") == "expected the name that the statement defines, found '1'");
}

TEST_CASE("an expression's depth and size are limited") {
  const std::string too_deep = "the expression is nested more than 200 deep";
  CHECK(statement_of("y = " + repeated("(", 100'000)) == too_deep);
  CHECK(statement_of("y = " + repeated("-", 100'000) + "1") == too_deep);
  CHECK(statement_of("y = 1" + repeated(" + 1", 1000)) == too_deep);
  // A chain repeats its middle, so this doubles with each level.
  CHECK(statement_of("y = " + repeated("(0 < ", 40) + "1" + repeated(" < 2)", 40)) ==
        "the expression has more than 100000 parts");
}

TEST_CASE("random text is refused, or prints as text that parses to the same") {
  const std::vector<std::string> pieces = {"1",
                                           "2.5",
                                           "x",
                                           "xs",
                                           "one",
                                           "bias",
                                           "'a'",
                                           "(",
                                           ")",
                                           "[",
                                           "]",
                                           ",",
                                           ":",
                                           "...",
                                           "-",
                                           "+",
                                           "*",
                                           "**",
                                           "//",
                                           "<<",
                                           "<",
                                           "==",
                                           "not ",
                                           " in ",
                                           " and ",
                                           "~",
                                           "sum(k < 2:",
                                           "shape(",
                                           "max(",
                                           "i8(",
                                           "9223372036854775807"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  int parsed = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text;
    for (size_t count = 1 + random() % 6; count > 0; --count) text += pieces[random() % pieces.size()] + " ";
    const std::string printed = statement_of("y = " + text);
    if (!printed.starts_with("y = ")) continue;
    ++parsed;
    INFO(text);
    CHECK(statement_of(printed) == printed);
    const auto without_column = [](const std::string& outcome) { return outcome.substr(outcome.find(':') + 1); };
    CHECK(without_column(value_of(printed.substr(4))) == without_column(value_of(text)));
  }
  CHECK(parsed > 1000);
}

}  // namespace
}  // namespace heddle
