// Every op of the registry has a sample that is checked against finite differences, or a reason to have none.
#include <cstdlib>
#include <set>

#include <doctest/doctest.h>

#include "runtime/support/split.h"
#include "runtime/support/text.h"
#include "tests/codegen/gradient/derivatives.h"

namespace heddle::testing {
namespace {

struct Sample {
  std::string_view ops;
  // With spaces between. One like x[2,3] is an input, as Function has them, and any other is written into the node.
  std::string_view operands;
  std::string_view attributes;
  std::string_view outputs = "y";
  int opset = kLatestOpset;
};

// clang-format off
constexpr Sample kSamples[] = {
    {"Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu "
     "Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Swish Tan Tanh Shrink heddle.Gelu heddle.GeluTanh heddle.Watch", "x[2,3]"},
    {"Acosh Log Log1p Reciprocal Sqrt", "p[2,3]"},
    {"Add Sub Mul Div Max Min Mean Sum Mod", "x[2,1,3] p[2,1]"},
    {"Max Min PRelu GeGLU SwiGLU heddle.SwiGlu", "x[2,3] z[2,3]"},
    {"Mod", "p[5] x[5]", "'fmod': 1"},
    {"Pow", "p[2,3] x[3]"},
    {"Pow", "x[4] 3"},
    {"Gelu", "x[4]", "'approximate': 'tanh'"},
    {"Celu Elu LeakyRelu ThresholdedRelu Swish", "x[6]", "'alpha': 0.3"},
    {"Clip", "x[9] z[] p[]"},
    {"Clip", "p[9] null pp[]"},
    {"Cast", "x[3]", "'to': 'f64'"},
    {"CastLike", "x[3] z[2]"},
    {"Where", "[[true],[false]] x[2,3] z[3]"},
    {"Dropout", "x[8] 0.25 true"},
    {"heddle.AlongAxis", "x[2,3,2] z[3]", "'op': 'Mul', 'axis': 1"},
    {"OneHot", "[0,2,1] 3 x[2]"},

    {"DepthToSpace", "x[1,8,2,1]", "'blocksize': 2"},
    {"DepthToSpace", "x[1,8,1,2]", "'blocksize': 2, 'mode': 'CRD'"},
    {"SpaceToDepth", "x[1,2,4,2]", "'blocksize': 2"},
    {"Expand", "x[2,1] [2,2,3]"},
    {"Flatten Squeeze Transpose", "x[2,1,3]"},
    {"Reshape", "x[2,3,4] [4,1,6]"},
    {"Reshape", "x[6,4] [2,4,3]"},
    {"Tile", "x[2,3] [2,3]"},
    {"Unsqueeze", "x[2,3] [1]"},
    {"CenterCropPad", "x[4,2] [2,5]"},
    {"Concat", "x[2,1] z[2,3] w[2,0] u[2,2]", "'axis': 1"},
    {"Pad", "x[3,3] [1,-1,0,2] z[]"},
    {"Pad", "x[2,3] [1,2,0,4]", "'mode': 'reflect'"},
    {"Pad", "x[2,3] [1,2,0,1]", "'mode': 'edge'"},
    {"Pad", "x[2,3] [1,2,0,4]", "'mode': 'wrap'"},
    {"Slice", "x[7,6] [1,5] [7,0] [0,1] [3,-2]"},
    {"Split", "x[2,5] [2,3]", "'axis': 1", "y y2"},
    {"Trilu", "x[3,3]"},

    {"Gather", "x[2,4,2] [[3,0],[-1,3]]", "'axis': 1"},
    {"Gather", "x[3,2] 1"},
    {"GatherElements", "x[3,3] [[2,2,0],[1,2,1]]", "'axis': 1"},
    {"GatherElements", "x[3,2] [[2,2],[2,0]]"},
    {"GatherND", "x[2,3,2] [[1,2],[0,0],[1,2]]"},
    {"MaxUnpool", "x[1,1,2] [[[1,2]]]", "'kernel_shape': [2], 'strides': [2]"},
    {"ReverseSequence", "x[3,2] [3,2]"},
    {"Scatter ScatterElements", "x[3,2] [[2,0],[2,1]] z[2,2]"},
    {"ScatterElements", "x[2,3] [[2,2]] z[1,2]", "'axis': 1, 'reduction': 'add'"},
    {"ScatterND", "x[3,2] [[2],[0],[2]] z[3,2]"},
    {"ScatterND", "x[3,2] [[2],[0],[2]] z[3,2]", "'reduction': 'mul'"},
    {"ScatterND", "x[3,2] [[2],[0],[2]] z[3,2]", "'reduction': 'max'"},
    {"ScatterND", "x[3,2] [[2],[0],[2]] z[3,2]", "'reduction': 'min'"},
    {"ScatterND", "x[3,2] [[2],[0],[2]] z[3,2]", "'reduction': 'mean'"},
    {"TensorScatter", "x[2,4,2] z[2,2,2] [1,2]"},

    {"ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare", "x[2,3,2] [0,2]"},
    {"ReduceLogSum", "p[2,3]", "'keepdims': 0"},
    {"CumSum CumProd", "x[2,5] 1"},
    {"CumSum CumProd", "x[3,2] 0", "'exclusive': 1, 'reverse': 1"},
    {"LogCumSumExp", "x[7,2]"},
    {"TopK", "x[2,5] [3]"},
    {"Det", "x[2,3,3]"},
    {"Gemm", "x[3,2] w[4,3] z[4]", "'alpha': 0.5, 'beta': 2.0, 'transA': 1, 'transB': 1"},
    {"Gemm", "x[2,3,2] w[3,4] z[4]", "'transA': 1"},
    {"GroupedMatMul", "x[2,3] w[3,3,2] [[2,0],[2,2]] z[3,2]"},
    {"MatMul", "x[2,1,2,3] w[2,3,2]"},
    {"MatMul", "x[3] w[3,2]"},
    {"Einsum", "x[2,3] w[3,2] z[2]", "'equation': 'ij,jk,k->ik'"},
    {"Einsum", "x[3,3]", "'equation': 'ii->i'"},

    {"BatchNormalization", "x[2,2,3] w[2] z[2] u[2] p[2]"},
    {"BatchNormalization", "x[2,2,3] w[2] z[2] u[2] p[2]", "'training_mode': 1", "y y2 y3"},
    {"GroupNormalization", "x[2,4,2] w[4] z[4]", "'num_groups': 2"},
    {"InstanceNormalization", "x[2,2,4] w[2] z[2]"},
    {"LayerNormalization heddle.LayerNorm", "x[2,4] w[4] z[4]"},
    {"RMSNormalization heddle.RmsNorm", "x[2,4] w[4]"},
    {"Softmax LogSoftmax Hardmax LpNormalization", "x[2,3,2]", "'axis': 1"},
    {"heddle.FromAxis", "x[2,2,2]", "'op': 'Softmax'"},
    {"LRN", "x[1,4,2]", "'size': 3, 'alpha': 0.5"},
    {"MeanVarianceNormalization", "x[2,2,2,2]"},

    {"Col2Im", "x[1,4,6] [3,4] [2,2]"},
    {"Col2Im", "x[1,3,3] [7] [3]", "'strides': [2]"},
    {"Conv", "x[2,2,4,3] w[2,2,3,2] z[2]", "'pads': [1,0,1,1]"},
    {"Conv", "x[1,4,9] w[4,2,3]", "'group': 2, 'strides': [2], 'pads': [1,1]"},
    {"Conv", "x[1,2,8,7] w[2,1,2,3]", "'group': 2, 'strides': [3,2], 'dilations': [2,2]"},
    {"Conv", "x[1,2,4,4] w[2,2,2,2]", "'strides': [2,2]"},
    {"ConvTranspose", "x[1,2,3,2] w[2,2,4,3] z[2]", "'strides': [2,2], 'pads': [1,0,1,1]"},
    {"ConvTranspose", "x[1,4,3] w[4,2,2]", "'group': 2, 'dilations': [2]"},
    {"DeformConv", "x[1,1,3,3] w[2,1,2,2] u[1,8,2,2] z[2] p[1,4,2,2]"},
    {"AveragePool LpPool MaxPool", "x[1,2,5,4]", "'kernel_shape': [3,2], 'strides': [2,2], 'pads': [1,0,1,0]"},
    {"AveragePool MaxPool", "x[1,1,7]", "'kernel_shape': [2], 'strides': [2], 'dilations': [3], 'ceil_mode': 1"},
    {"AveragePool MaxPool", "x[1,2,3]", "'kernel_shape': [5], 'pads': [3,3]"},
    {"GlobalAveragePool GlobalLpPool GlobalMaxPool", "x[2,2,3]"},
    {"Resize", "x[1,2,3] null null [1,3,5]"},
    {"Resize", "x[1,2,3] null null [1,3,5]", "'mode': 'linear'"},
    {"Resize", "x[7] null null [3]", "'mode': 'cubic', 'antialias': 1"},
    {"Upsample", "x[2,2] [1.0,2.0]", "", "y", 9},
    {"AffineGrid", "x[1,2,3] [1,1,2,3]"},
    {"GridSample", "x[1,2,3,3] z[1,2,2,2]"},
    {"GridSample", "x[1,1,3,3] z[1,1,2,2]", "'mode': 'cubic', 'padding_mode': 'reflection'"},
    {"MaxRoiPool", "x[1,2,4,4] [[0,0,1,3,3]]", "'pooled_shape': [2,2]"},
    {"RoiAlign", "x[1,2,4,4] p[1,4] [0]", "'output_height': 2, 'sampling_ratio': 2"},

    {"Attention", "x[1,4,2,2] z[1,2,3,2] w[1,2,3,2] u[2,3]", "'is_causal': 1"},
    {"Attention", "x[1,2,4] z[1,1,4] w[1,1,4] null u[1,2,2,2] v[1,2,2,2]", "'q_num_heads': 2, 'kv_num_heads': 2, 'softcap': 2.0", "y y2 y3"},
    // The first query sees no key.
    {"Attention", "x[1,1,4,2] z[1,1,4,2] w[1,1,4,2] null null null [3]", "'is_causal': 1, 'left_window_size': 1"},
    {"RotaryEmbedding", "x[1,2,2,4] z[3,2] w[3,2] [[2,0]]"},
    {"RotaryEmbedding", "x[1,1,2,4] z[1,2,2] w[1,2,2]", "'interleaved': 1"},
    {"heddle.Rope", "x[2,4] z[4] w[4]"},
    {"RNN", "x[3,1,2] w[2,2,2] u[2,2,2] z[2,4]", "'hidden_size': 2, 'direction': 'bidirectional'", "y y2"},
    {"GRU", "x[3,2,1] w[1,6,1] u[1,6,2] z[1,12] {'type':'i32[2]','values':[3,2]} v[1,2,2]", "'hidden_size': 2", "y y2"},
    {"LSTM", "x[3,1,1] w[1,8,1] u[1,8,2]", "'hidden_size': 2", "y y2 y3"},
    {"CausalConvWithState", "x[1,2,3] w[2,1,3] z[2] u[1,2,4]", "'dilation': 2, 'activation': 'silu'", "y y2"},
    {"LinearAttention", "x[1,3,4] z[1,3,2] w[1,3,2] u[1,1,2,2] v[1,3,2] p[1,3,1]", "'q_num_heads': 2, 'kv_num_heads': 1", "y y2 y3"},
    {"DequantizeLinear", "{'type':'i8[2,2]','values':[1,-2,3,4]} x[2]"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "x[3,4] [1,3,1] p[4]"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "x[2,3,2] [[1,-100],[0,2]]", "'ignore_index': -100"},
    {"DFT", "x[1,4,2]"},
    {"DFT", "x[1,12,1]", "'onesided': 1"},
    {"STFT", "x[1,8,1] 2 w[4]"},
    {"heddle.Sgd", "w[3] x[3] p[] z[3]", "'momentum': 0.9, 'weight_decay': 0.1, 'nesterov': true", "y y2"},
    {"heddle.Adam", "w[3] x[3] z[3] p[3] 30 u[]", "'weight_decay': 0.1, 'beta2': 0.9", "y y2 y3"},
    {"heddle.Shard", "x[2,3]", "'layout': ['split(0)']"},
};

constexpr std::pair<std::string_view, std::string_view> kReasons[] = {
    {"it gives no floats",
     "And ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor ConvInteger Equal Greater GreaterOrEqual IsInf IsNaN Less "
     "LessOrEqual MatMulInteger Not Or Pack Unpack QLinearConv QLinearMatMul QuantizeLinear Shape Size Xor heddle.Assert heddle.Print"},
    {"its floats come from no float operand",
     "BitCast BlackmanWindow Constant ConstantOfShape DequantizePacked EyeLike HammingWindow HannWindow RandomNormal RandomNormalLike RandomUniform "
     "RandomUniformLike Multinomial Bernoulli"},
    {"its operands must be known when compiling", "MelWeightMatrix Range"},
    {"it takes only f32", "DynamicQuantizeLinear"},
    {"it is refused", "Compress NonMaxSuppression NonZero Unique"},
    {"it takes graphs: see control_test.cpp", "If Loop Scan"},
    {"it leaves no node of its own",
     "ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
     "SequenceInsert SequenceLength SequenceMap SplitToSequence"},
    {"it steers gradients: see steering_test.cpp", "heddle.Grad heddle.StopGradient"},
};
// clang-format on

Function function_of(const Sample& sample, std::string_view op) {
  std::vector<std::string> inputs, operands;
  for (const std::string_view operand : split(sample.operands, ' ')) {
    const bool is_input = operand[0] >= 'p' && operand[0] <= 'z' && operand.ends_with(']');
    if (is_input) inputs.emplace_back(operand);
    operands.push_back(is_input ? quote(operand.substr(0, operand.find('['))) : std::string(operand));
  }
  return {join(inputs, " "),
          fmt::format("{{'op': '{}', 'inputs': [{}], 'attrs': {{{}}}, 'outputs': [{}]}}", op, join(operands, ", "),
                      sample.attributes, join(split(sample.outputs, ' '), ", ", quote)),
          std::string(sample.outputs), "", sample.opset};
}

TEST_CASE("every op has a sample for its gradient, or a reason") {
  std::set<std::string, std::less<>> left;
  for (const auto& [name, op] : Registry::builtins().all()) {
    // ONNX Runtime's own ops are for inference. They are custom ops, whose gradients are derived as any other's are.
    if (!op->location || !op->location.source->path.starts_with("heddle:onnxruntime")) left.insert(name);
  }
  for (const Sample& sample : kSamples) {
    for (const std::string_view op : split(sample.ops, ' ')) left.erase(std::string(op));
  }
  for (const auto& [reason, ops] : kReasons) {
    for (const std::string_view op : split(ops, ' '))
      CHECK_MESSAGE(left.erase(std::string(op)) == 1, std::string(op), " needs no reason");
  }
  CHECK(join(std::vector(left.begin(), left.end()), " ") == "");
}

TEST_CASE("every op's gradient agrees with finite differences") {
  for (const Sample& sample : kSamples) {
    for (const std::string_view op : split(sample.ops, ' ')) {
      const Function function = function_of(sample, op);
      CHECK_NOTHROW_MESSAGE(check_derivatives(function), function.nodes);
    }
  }
}

// Compiling them all takes a minute. HEDDLE_GRADIENT_STRIDE=1 does so.
TEST_CASE("the devices compute the ops' gradients") {
  const char* given = std::getenv("HEDDLE_GRADIENT_STRIDE");
  const int stride = given != nullptr ? std::max(std::stoi(given), 1) : 12;
  for (int n = 0; const Sample& sample : kSamples) {
    for (const std::string_view op : split(sample.ops, ' ')) {
      if (++n % stride != 0) continue;
      for (const char* device : {"cpu", "emu"})
        CHECK_NOTHROW_MESSAGE(check_gradients_on(device, function_of(sample, op)), function_of(sample, op).nodes);
    }
  }
}

}  // namespace
}  // namespace heddle::testing
