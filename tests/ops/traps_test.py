"""Relatives of the models in testdata/traps: the same temptations with other ops, axes and sizes."""

import sys

import numpy as np
import onnx
from harness import compare
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(2)


def reals(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def graph(name, body, constants=None, expected=None, **inputs):
    """The body is in ONNX's text syntax, and its values whose names start with y are the outputs."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g () => () {{ {body} }}')
    for key, value in inputs.items():
        dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(key, dtype, value.shape))
    for key, value in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), key))
    outputs = [value for node in model.graph.node for value in node.output if value.startswith("y")]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return name, model, inputs, expected


def padding():
    readers = """y0 = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>(p) y1 = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p)
                 y2 = Conv<pads=[1,1,1,1], strides=[2,1]>(p, w)"""
    for mode, fill in [("constant", 0), ("constant", 2), ("reflect", 0), ("edge", 0)]:
        constants = {"n": [0, 0, 2, -1, 0, 0, 1, 2], "c": np.float32(fill), "w": reals(20, 8, 3, 3)}
        body = f'p = Pad<mode="{mode}">(x, n, c) {readers}'
        yield graph(f"pad-{mode}-{fill}", body, constants, x=reals(1, 8, 9, 10) - 2)
    statistics = {key: 2 + reals(8) for key in "sbmv"}
    body = "n = BatchNormalization(x, s, b, m, v) y = Conv<pads=[1,1,1,1]>(n, w)"
    yield graph("bias-before-padding", body, {**statistics, "w": reals(6, 8, 3, 3)}, x=reals(1, 8, 5, 5))


def views():
    body = """c = Concat<axis=1>(a, b, a) t = Transpose(c) s = Slice(t, first, last, axes, steps) m = MatMul(s, c)
              y0 = Add(m, m) y1 = Softmax<axis=0>(c) y2 = Reshape(s, flat) y3 = Identity(b) y4 = Identity(y0)"""
    constants = {"first": [-2], "last": [2], "axes": [0], "steps": [-3], "flat": [-1]}
    yield graph("views-of-a-concat", body, constants, a=reals(24, 17), b=reals(24, 30))
    body = 'y0 = ScatterND(x, at, u) y1 = Neg(x) y2 = ScatterND<reduction="add">(y0, at, u) y3 = CumSum(y0, zero)'
    yield graph("scatter-keeps-its-operand", body, {"at": [[3], [0]], "zero": 0}, x=reals(5, 9), u=reals(2, 9))


def scales():
    body = """s = Mul(x, k) g = Gemm<alpha=-0.5, beta=0.25, transA=1>(s, w, c) d = Div(g, r) y0 = Relu(d)
              n = Neg(g) y1 = ReduceMax(n, last)"""
    constants = {"k": np.float32(-3), "w": reals(40, 40), "c": reals(40, 1), "r": reals(40) + 2, "last": [1]}
    yield graph("scales-around-a-product", body, constants, x=reals(40, 40))
    for axis in [0, 1]:
        body = f"s = Mul(x, k) y0 = Softmax<axis={axis}>(s) y1 = LogSoftmax<axis={axis}>(s)"
        yield graph(f"huge-logits-{axis}", body, {"k": np.float32(-0.3)}, x=reals(33, 700) * 1e30)


def variances():
    x = (4096 + RANDOM.integers(-64, 64, (2, 4, 256))).astype(np.float32)

    def standard(values, axes):
        wide = values.astype(np.float64)
        return ((wide - wide.mean(axes, keepdims=True)) / wide.std(axes, keepdims=True)).astype(np.float32)

    body = """y0 = LayerNormalization<axis=1>(x, g) y1 = GroupNormalization<num_groups=2>(x, one, zero)
              y2 = MeanVarianceNormalization<axes=[0,2]>(x)"""
    constants = {"g": np.ones((4, 256), np.float32), "one": np.ones(4, np.float32), "zero": np.zeros(4, np.float32)}
    expected = [standard(x, (1, 2)), standard(x.reshape(2, 2, -1), 2).reshape(x.shape), standard(x, (0, 2))]
    yield graph("variances-about-a-large-mean", body, constants, expected, x=x)


def special_values():
    x = reals(1, 3, 300)
    x[0, 0, 0] = x[0, 1, 299] = np.nan
    body = """y0 = ReduceMax(x, last) y1 = ReduceMin(x, rows) y2 = Relu(x) y3 = Clip(x, low, high)
              y4 = MaxPool<kernel_shape=[3], strides=[3]>(x) y5 = Mul(x, low)"""
    constants = {"last": [2], "rows": [1], "low": np.float32(0), "high": np.float32(0.5)}
    expected = [x.max(2, keepdims=True), x.min(1, keepdims=True), np.maximum(x, 0), x.clip(0, 0.5)]
    yield graph("nan-survives", body, constants, [*expected, x.reshape(1, 3, -1, 3).max(3), x * 0], x=x)

    body = """a = Add(x, plus) b = Add(x, minus) c = Sub(plus, x) d = Neg(x) e = Abs(x)
              all = Concat<axis=0>(a, b, c, d, e) y = Reciprocal(all)"""
    zeros = np.array([0.0, -0.0], np.float32)
    signs = np.array([1, 1, 1, -1, 1, 1, -1, 1, 1, 1], np.float32)
    yield graph("signed-zeros", body, {"plus": zeros[0], "minus": zeros[1]}, [signs * np.inf], x=zeros)

    x = np.array([-3e38, -1e13, -90, 90, 1e13, 3e38], np.float32)
    body = 'y0 = Gelu<approximate="tanh">(x) y1 = Gelu(x) y2 = Elu(x) y3 = Erf(x) y4 = Softsign(x) y5 = HardSwish(x)'
    ramp = np.maximum(x, 0)
    yield graph("activations-saturate", body, None, [ramp, ramp, x.clip(-1), np.sign(x), x / (1 + abs(x)), ramp], x=x)


def integers():
    for dtype in [np.int8, np.int32, np.int64]:
        x = np.arange(-20, 21).astype(dtype)
        divisors = np.array([[-8], [-3], [1], [4], [7]], dtype)
        body = "y0 = Div(x, d) y1 = Mod(x, d) y2 = Mod<fmod=1>(x, d) y3 = Div(x, four) y4 = Mod(x, four)"
        expected = [np.trunc(x / divisors).astype(dtype), x % divisors, np.fmod(x, divisors)]
        expected += [np.trunc(x / 4).astype(dtype), x % 4]
        yield graph(f"signs-{dtype.__name__}", body, {"d": divisors, "four": dtype(4)}, expected, x=x)
    body = "r = Range(from, to, step) y0 = Div(r, d) y1 = Mod(r, d)"
    yield graph("signs-of-indices", body, {"from": -3000, "to": 3000, "step": 1, "d": -7})


def empties():
    body = """y0 = ReduceMin(x, last) y1 = ReduceLogSumExp(x, last) y2 = ReduceL2(x, last) y3 = Softmax(x)
              y4 = Gemm(x, w, c) y5 = Concat<axis=1>(x, y4, x)"""
    c = reals(3, 2)
    column = np.ones((3, 1), np.float32)
    expected = [column * np.inf, column * -np.inf, column * 0, reals(3, 0), c, c]
    yield graph("empty-axes", body, {"last": [1], "w": reals(0, 2), "c": c}, expected, x=reals(3, 0))


def cases():
    for kind in [padding, views, scales, variances, special_values, integers, empties]:
        yield from kind()


if __name__ == "__main__":
    sys.exit(compare(cases()))
