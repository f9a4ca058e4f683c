"""Random 8-bit graphs, in the forms that ONNX Runtime's quantiser writes.

Each is compared with a twin that does its products in floats, which ONNX Runtime runs: its own integer products
saturate on some CPUs. Static scales are powers of two and sums are short, so floats are exact, and the two must agree
in every byte.
"""

import fnmatch
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import arguments, run_cases, run_onnx_runtime
from onnx import TensorProto, helper, numpy_helper, save
from safetensors.numpy import save_file

BYTES = [np.uint8, np.int8]


class Model:
    """The same seed gives the same graph in each form: "floats", "pairs" or "operators"."""

    def __init__(self, seed, form):
        self.random, self.form = np.random.default_rng(seed), form
        self.nodes, self.constants, self.inputs, self.outputs = [], [], {}, []
        self.dtype = self.pick(BYTES)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, dtype, shape):
        self.inputs[f"x{len(self.inputs)}"] = (dtype, shape)
        return list(self.inputs)[-1]

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{n}" for n in range(outputs)]
        operands = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, operands, names, **attributes))
        return names if outputs > 1 else names[0]

    def zero(self, dtype, shape=()):
        middle = 128 if dtype == np.uint8 else 0
        return np.asarray(middle + self.random.integers(-30, 30, shape), dtype)

    def weights(self, shape, axis):
        """Bytes, scales and zero points: for all or for each filter, of 7 or 8 bits, and symmetric or not."""
        dtype, reach, count = self.pick(BYTES), self.pick([60, 128]), self.pick([(), (shape[axis],)])
        middle = 128 if dtype == np.uint8 else 0
        zero = self.pick([self.zero(dtype, count), np.full(count, middle, dtype)])
        scale = np.asarray(2.0 ** self.random.integers(-8, -6, count), np.float32)
        return (middle + self.random.integers(-reach, reach, shape)).astype(dtype), scale, zero

    def quantised(self, real, scale, zero=None):
        parameters = np.float32(scale), self.zero(self.dtype) if zero is None else zero
        return self.node("QuantizeLinear", real, *parameters), *parameters

    def real(self, tensor, axis=0):
        return self.node("DequantizeLinear", *tensor, axis=axis)

    def proto(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in self.inputs.items()
        ]
        self.nodes += [helper.make_node("Identity", [value], [f"y{n}"]) for n, value in enumerate(self.outputs)]
        outputs = [helper.make_empty_tensor_value_info(f"y{n}") for n in range(len(self.outputs))]
        graph = helper.make_graph(self.nodes, "quantised", inputs, outputs, self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def convolve(m, x, channels, filters, stride=1):
    group = m.pick([1, 1, 2 - channels % 2, channels if channels == filters else 1])
    size = m.pick([1, 3, 3])
    w = m.weights((filters, channels // group, size, size), 0)
    bias = m.random.integers(-3000, 3000, filters).astype(np.int32)
    window = {"group": group, "pads": [size // 2] * 4, "strides": [stride] * 2}
    scale, zero, clip = x[1] * m.pick([1, 2]), m.zero(m.dtype), m.pick([None, None, (0, 1000), (-1, 6)])
    if m.form == "operators" and not clip and (m.dtype == np.uint8 or w[0].dtype == np.int8):
        return m.node("QLinearConv", *x, *w, np.float32(scale), zero, bias, **window), np.float32(scale), zero
    y = m.node("Conv", m.real(x), m.real(w), m.real((bias, x[1] * w[1])), **window)
    return m.quantised(m.node("Clip", y, *np.float32(clip)) if clip else y, scale, zero)


def images(m):
    channels = m.pick([3, 8, 20])
    shape = [1, channels, 7, "n"]
    x = m.pick([False, True])
    x = (
        (m.input(m.dtype, shape), np.float32(1 / 64), m.zero(m.dtype))
        if x
        else m.quantised(m.input("f4", shape), 1 / 64)
    )
    filters = m.pick([6, 16, 24])
    x = convolve(m, x, channels, filters, m.pick([1, 2]))
    branch = convolve(m, convolve(m, x, filters, filters), filters, filters)
    x = m.quantised(m.node("Relu", m.node("Add", m.real(branch), m.real(x))), branch[1])
    moves = {
        "MaxPool": lambda real: m.node("MaxPool", real, kernel_shape=[3, 3], pads=[1] * 4),
        "Pad": lambda real: m.node("Pad", real, np.array([0, 0, 1, 0, 0, 0, 0, 2])),
        "Transpose": lambda real: m.node("Transpose", real, perm=[0, 1, 3, 2]),
        "Concat": lambda real: m.node("Concat", real, m.real(m.pick([x, branch])), axis=2),
    }
    moved = moves[m.pick(list(moves))](m.real(x))
    x = m.pick([m.quantised(moved, *x[1:]), m.quantised(moved, x[1] * 2)])
    m.outputs = [x[0], convolve(m, x, filters, m.pick([8, filters]))[0]]


def matrices(m):
    depth, width = m.pick([7, 32, 50]), m.pick([1, 16, 20])
    x = m.quantised(m.input("f4", [2, "n", depth]), 1 / 64)
    w, zero = m.weights((depth, width), 1), m.zero(m.dtype)
    if m.form == "operators":
        y = m.node("QLinearMatMul", *x, *w, np.float32(1 / 16), zero), np.float32(1 / 16), zero
    else:
        y = m.quantised(m.node("MatMul", m.real(x), m.real(w, 1)), 1 / 16, zero)
    # One tensor is both operands, so a CPU wants it with both signs.
    scores = m.node("MatMul", m.real(y), m.node("Transpose", m.real(y), perm=[0, 2, 1]))
    left = m.weights((9, depth), 0)
    m.outputs = [y[0], scores, m.node("MatMul", m.real(left), m.node("Transpose", m.real(x), perm=[0, 2, 1]))]


def integer_product(m, op, a, a_zero, b, b_zero, b_zero_shape, **attributes):
    if m.form != "floats":
        return m.node("Cast", m.node(f"{op}Integer", a, b, a_zero, b_zero, **attributes), to=TensorProto.FLOAT)
    a, a_zero = (m.node("Cast", each, to=TensorProto.FLOAT) for each in (a, a_zero))
    return m.node(
        op, m.node("Sub", a, a_zero), b.astype("f4") - b_zero.astype("f4").reshape(b_zero_shape), **attributes
    )


def dynamic(m):
    depth = m.pick([64, 70])
    x = m.input("f4", [1, "n", depth])
    x = m.node("Add", x, m.node("ReduceMax", x, np.array([2])))
    q, scale, zero = m.node("DynamicQuantizeLinear", x, outputs=3)
    for _ in range(3):
        w = m.weights((depth, 16), 1)
        y = m.node("Mul", integer_product(m, "MatMul", q, zero, w[0], w[2], -1), m.node("Mul", scale, w[1]))
        m.outputs.append(m.node("Softmax", m.node("Add", y, m.random.normal(size=16).astype("f4")), axis=1))
    q, _, zero = m.node("DynamicQuantizeLinear", m.node("Transpose", x, perm=[0, 2, 1]), outputs=3)
    group, dilation = m.pick([1, 1, depth]), m.pick([1, 2])
    w = m.weights((depth, depth // group, 3), 0)
    window = {"group": group, "pads": [dilation] * 2, "dilations": [dilation]}
    m.outputs.append(integer_product(m, "Conv", q, zero, w[0], w[2], (-1, 1, 1), **window))


def corners(m):
    """Operands and zero points from data, gathered rows, a dequantisation spelled out, and a transposed convolution."""
    other = m.pick(BYTES)
    a, b = m.input(m.dtype, ["n", 12]), m.input(other, [12, 5])
    rows = m.node("Gather", a, m.node("ArgMax", m.node("Cast", a, to=TensorProto.FLOAT), axis=0, keepdims=0))
    a_zero, b_zero = m.input(m.dtype, m.pick([[], [12, 1]])), m.input(other, m.pick([[], [5]]))
    left, right = (
        m.node("Sub", *(m.node("Cast", each, to=TensorProto.FLOAT) for each in pair))
        for pair in [(rows, a_zero), (b, b_zero)]
    )
    m.outputs = [m.node("MatMul", m.node("Mul", np.float32(0.25), left), m.node("Div", right, np.float32(8)))]
    if m.form == "floats":
        m.outputs.append(m.node("MatMul", left, right))
    else:
        m.outputs.append(m.node("Cast", m.node("MatMulInteger", rows, b, a_zero, b_zero), to=TensorProto.FLOAT))
    x = m.quantised(m.input("f4", [1, 8, "n"]), 1 / 64)
    w = m.weights((8, 12, m.pick([3, 4])), 1)
    m.outputs.append(m.quantised(m.node("ConvTranspose", m.real(x), m.real(w, 1), strides=[2], pads=[1, 0]), 1 / 16)[0])


def write(folder, build, seed, form):
    """Odd seeds make one program for several lengths."""
    model, twin = Model(seed, form), Model(seed, "floats")
    build(model)
    build(twin)
    oracle, lengths = twin.proto(), [1, 6, 13] if seed % 2 else [9]
    for part in ["inputs", "expected"]:
        (folder / part).mkdir(parents=True)
    save(model.proto(), folder / "model.onnx")
    for length in lengths:
        feed = {}
        for name, (dtype, dims) in model.inputs.items():
            shape = [length if dim == "n" else dim for dim in dims]
            values = model.random.uniform(-2, 2, shape) if dtype == "f4" else model.random.integers(0, 256, shape)
            feed[name] = values.astype(dtype)
        np.savez(folder / "inputs" / f"n{length}.npz", **feed)
        outputs = run_onnx_runtime(oracle, feed)
        save_file({f"y{n}": value for n, value in enumerate(outputs)}, folder / "expected" / f"n{length}.safetensors")
    dim = f"n={lengths[0]}..{lengths[-1]}"
    (folder / "case.json").write_text(f'{{"flags": ["--each", "inputs", "--dim", "{dim}"]}}')


def main():
    """HEDDLE_SEEDS, such as 100..200, asks for other graphs than the usual few."""
    options = arguments()
    first, last = map(int, os.environ.get("HEDDLE_SEEDS", "0..3").split(".."))
    with tempfile.TemporaryDirectory() as root:
        for build in [images, matrices, dynamic, corners]:
            for seed in range(first, last + 1):
                name = f"{build.__name__}-{seed}"
                if fnmatch.fnmatch(name, options.only):
                    write(Path(root) / name, build, seed, "operators" if seed // 2 % 2 else "pairs")
        return run_cases(options, [root])


if __name__ == "__main__":
    sys.exit(main())
