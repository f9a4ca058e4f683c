#include <doctest/doctest.h>

#include "tests/compiler/graph_text.h"

namespace heddle::testing {
namespace {

std::string sum_of(const std::string& values) {
  return outcome_of(R"({"nodes": [{"op": "ReduceSum", "inputs": [)" + tensor("f64[3]", values) +
                    R"(], "attrs": {"keepdims": 0}, "outputs": ["y"]}], "outputs": ["y"]})");
}

TEST_CASE("the evaluator's f64 sums keep what an addition rounds away") {
  CHECK(sum_of("[1e100, 1, -1e100]") == sum_of("[0, 1, 0]"));
  CHECK(sum_of("[1, 1e100, -1e100]") != sum_of("[0, 0, 0]"));
  CHECK(sum_of(R"([1e100, 1, "inf"])") == sum_of(R"([0, 0, "inf"])"));
}

}  // namespace
}  // namespace heddle::testing
