#include <doctest/doctest.h>

#include "runtime/support/text.h"
#include "tests/compiler/graph_text.h"

namespace heddle::testing {
namespace {

// An operand is a type, which stands for a tensor of ones, or a literal. The label and types that the builder puts
// before every message are left off.
std::string outcome_of_node(const std::string& op, const std::vector<std::string>& operands,
                            const std::string& attributes = "", int opset = 24) {
  const auto entry = [](const std::string& text) { return std::isalpha(text[0]) ? tensor(text, "1") : text; };
  const std::string text = outcome_of(fmt::format(
      R"({{"opset": {}, "nodes": [{{"op": "{}", "inputs": [{}], "attrs": {{{}}}, "outputs": ["y"]}}], "outputs": ["y"]}})",
      opset, op, join(operands, ", ", entry), attributes));
  const size_t start = text.starts_with(op) ? text.find(": ") + 2 : 0;
  return text.substr(start, text.rfind(" @") - start);
}

struct Row {
  std::string op;
  std::vector<std::string> operands;
  std::string attributes, message;
};

TEST_CASE("built-in ops say what they expected and what they found") {
  const Row rows[] = {
      {"Add", {"f32[2,3]", "f32[4]"}, "", "shapes [2,3] and [4] don't broadcast"},
      {"MatMul", {"f32[2,3]", "f32[4,5]"}, "", "expected the inner dims to agree, found 3 and 4"},
      {"Gemm", {"f32[2,3]", "f32[3,5]", "f32[2]"}, "", "expected 'C' to broadcast to [2,5], found [2]"},
      {"Softmax", {"f32[2,3]"}, R"("axis": 2)", "expected an axis from -2 to 1, found 2"},
      {"ReduceSum", {"f32[2,3]", "[1, -1]"}, "", "axis 1 is repeated in [1,-1]"},
      {"Reshape", {"f32[2,3]", "[4, -1]"}, "", "the 6 elements of [2,3] don't fit the shape [4,-1]"},
      {"Reshape", {"f32[2,3]", "[-1, -1]"}, "", "expected at most one -1 in the shape, found [-1,-1]"},
      {"Squeeze", {"f32[2,1]", "[0]"}, "", "expected axis 0 to have size 1, found 2"},
      {"Transpose", {"f32[2,3]"}, R"("perm": [0])", "expected 2 values in 'perm', found 1"},
      {"Tile", {"f32[4]", "[281474976710656]"}, "", "a size of 281474976710656 times 4 is too large"},
      {"Slice", {"f32[4]", "[0]", "[4]", "[0]", "[0]"}, "", "expected a step other than 0"},
      {"Split", {"f32[4]", "[3]"}, "", "expected 'split' to add up to 4, found [3]"},
      {"Concat",
       {"f32[2,3]", "f32[2,4]"},
       R"("axis": 0)",
       "expected shapes that differ only on axis 0, found [2,3] and [2,4]"},
      {"Pad",
       {"f32[2]", "[1, 1]"},
       R"("mode": "mirror")",
       "expected 'mode' to be one of 'constant', 'reflect', 'edge', 'wrap', found 'mirror'"},
      {"Clip", {"f32[2]", "f32[2]"}, "", "expected one element in 'min', found shape [2]"},
      {"Conv", {"f32[1,3,5]", "f32[2,4,3]"}, "", "expected 4 channels for these weights, found 3"},
      {"Conv", {"f32[1,3,5]", "f32[2,3,3]"}, R"("dilations": [3])", "a window of 7 doesn't fit a padded axis of 5"},
      {"MaxPool",
       {"f32[1,1,5]"},
       R"("kernel_shape": [2], "strides": [0])",
       "expected 'strides' to be at least 1, found 0"},
      {"Resize", {"f32[4]"}, "", "expected exactly one of 'scales' and 'sizes'"},
      {"Einsum", {"f32[2,3]", "f32[4]"}, R"("equation": "ij,j")", "expected the axes of 'j' to agree, found 3 and 4"},
      {"TopK", {"f32[3]", "[4]"}, "", "expected 'K' to be at most 3, found 4"},
      {"Range", {"0", "5", "0"}, "", "expected a 'delta' other than 0"},
      {"BitCast", {"f32[3]"}, R"("to": "i16")", "expected a dtype of the size of f32, found i16"},
      {"SwiGLU", {"f32[2,3]", "f32[3]"}, "", "expected 'B' to have shape [2,3], found [3]"},
      {"Attention",
       {"f32[1,1,2,2]", "f32[1,1,2,2]", "f32[1,1,2,2]"},
       R"("left_window_size": -2)",
       "expected 'left_window_size' to be at least -1, found -2"},
      {"Range",
       {"f16[]", "f16[]", "f16[]"},
       R"("stash_type": "f16")",
       "expected 'stash_type' to be f32 or f64, found f16"},
      {"Pack", {"u8[4]"}, R"("bits": 2, "radix": 4)", "expected either 'bits', or both 'radix' and 'group_size'"},
      {"Pack", {"u8[4]"}, R"("radix": 256, "group_size": 8)", "a group of 8 digits in radix 256 doesn't fit an i64"},
      {"Unpack", {"u8[4]", "8"}, R"("bits": 3)", "expected 'X' to have shape [3], found [4]"},
      {"DequantizePacked",
       {"u8[18]"},
       R"("format": "gguf:q8_0", "shape": [32])",
       "expected 'x' to have shape [34], found [18]"},
      {"Compress", {"f32[3]", "bool[1,3]"}, "", "expected 'condition' to have rank 1, found 2"},
      {"NonMaxSuppression", {"f32[1,5,4]", "f32[1,2,6]"}, "", "expected 'boxes' to have shape [1,6,4], found [1,5,4]"},
  };
  for (const Row& row : rows) CHECK(outcome_of_node(row.op, row.operands, row.attributes) == row.message);
}

TEST_CASE("an index wraps once, and past that fails the run") {
  CHECK(outcome_of_node("Gather", {"[5, 6, 7]", "[-3, 2]"}) == "i64[2] 5 7");
  CHECK(outcome_of_node("Gather", {"[5, 6, 7]", "[-4]"}) ==
        "when running: Gather 'y': an index is out of range: -1 is not in [0, 3)");
  CHECK(outcome_of_node("ScatterElements", {"[5, 6, 7]", "[3]", "[0]"}) ==
        "when running: ScatterElements 'y': an index is out of range: 3 is not in [0, 3)");
}

TEST_CASE("a group or a code that is out of range fails the run") {
  CHECK(outcome_of_node("GroupedMatMul", {"f32[1,2]", "f32[3,2,2]", "[[-1]]"}) ==
        "when running: GroupedMatMul 'y': an index is out of range: -1 is not in [0, 3)");
  CHECK(outcome_of_node("Pack", {"[1, 4]"}, R"("bits": 2)") ==
        "when running: Pack 'y': an index is out of range: 4 is not in [0, 4)");
}

TEST_CASE("an attribute that became an operand is given one way") {
  CHECK(outcome_of_node("ReduceSum", {"[[1, 2], [3, 4]]"}, R"("axes": [0])", 12) == "i64[1,2] 4 6");
  CHECK(outcome_of_node("ReduceSum", {"[[1, 2], [3, 4]]", "[1]"}, R"("axes": [0])", 12) ==
        "'axes' is given twice, as an attribute and as an operand");
}

}  // namespace
}  // namespace heddle::testing
