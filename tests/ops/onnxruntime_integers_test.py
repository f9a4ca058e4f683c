"""Compares ONNX Runtime's own ops on 8-bit integers with ONNX Runtime. Every code must be equal."""

import sys
from itertools import product

import numpy as np
from contrib import RANDOM, Constant, Named, case, check, reals, whole
from harness import run_onnx_runtime

U8, I8 = np.uint8, np.int8


def codes(dtype, *shape):
    return whole(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def weights(dtype, *shape):
    """Signed ones have 7 bits, since without VNNI ONNX Runtime's sums of two products saturate."""
    return Constant(whole(-64, 64, *shape, dtype=I8) if dtype == I8 else codes(U8, *shape))


def scale(*shape, near=0.02, dtype=np.float32):
    return Constant(np.asarray(RANDOM.uniform(0.7, 1.4, shape) * near, dtype))


def zero(dtype, *shape):
    return Constant(np.asarray(RANDOM.integers(-20, 20, shape) + (128 if dtype == U8 else 0), dtype))


def quantised(dtype, *shape):
    return codes(dtype, *shape), scale(), zero(dtype)


def without_zeros(op, x, *operands):
    """ONNX Runtime's shape inference refuses some of the zero points that its schemas let be absent, so it gets zeros."""
    full = case(op, x, *(Constant(x.dtype.type(0)) if each is None else each for each in operands))
    return case(op, x, *operands, expected=run_onnx_runtime(full.model, full.feed))


def conversions():
    yield case("QuantizeLinear", reals(3, 5), scale(near=0.005))
    yield case("QuantizeLinear", reals(3, 5), scale(3, near=1e-4), zero(np.int16, 3), axis=0)
    yield case("DequantizeLinear", codes(np.uint16, 2, 4), scale(4), Constant(codes(np.uint16, 4)), axis=1)
    yield case("DequantizeLinear", codes(I8, 7), scale())


def products():
    yield case("MatMulIntegerToFloat", codes(U8, 2, 5, 33), weights(I8, 33, 9), scale(), scale())
    b = weights(U8, 20, 6)
    yield case("MatMulIntegerToFloat", codes(U8, 5, 20), b, scale(), scale(6), zero(U8), zero(U8, 6), reals(6))
    b = weights(I8, 2, 8, 3)
    yield case("MatMulIntegerToFloat", codes(I8, 2, 4, 8), b, scale(4, 1), scale(2, 1, 3), zero(I8), zero(I8, 2, 1, 3))
    a = Named(reals(2, 7, 40), "2,n,40")
    yield case("DynamicQuantizeMatMul", a, weights(I8, 40, 17), scale(17), None, reals(17), dims={"n": "1..9"})
    yield case("DynamicQuantizeMatMul", reals(12), weights(U8, 12, 5), scale(), zero(U8))
    yield case("DynamicQuantizeMatMul", np.zeros((2, 4), np.float32), weights(I8, 4, 3), scale(), None, reals(3))
    yield case("DynamicQuantizeMatMul", reals(2, 4), weights(I8, 4, 3), scale(), None, reals(2), refusal="shape(bias)")


def embeddings():
    ids, mask = whole(0, 30, 2, 5), np.array([[1] * 5, [1, 1, 1, 0, 0]], np.int32)

    def embedding(dtype, ids, segments, mask, **more):
        rows = [[30], [9], None if segments is None else [2], [], []]
        tensors = [None if each is None else Constant(codes(dtype, *each, 24)) for each in rows]
        scales = [tensor and scale() for tensor in tensors]
        zeros = [tensor and zero(dtype) for tensor in tensors]
        return case("QEmbedLayerNormalization", ids, segments, *tensors, mask, *scales, *zeros, outputs=2, **more)

    yield embedding(U8, ids, whole(0, 2, 2, 5), mask)
    yield embedding(I8, Named(ids, "batch,tokens"), None, None, epsilon=0.1, dims={"batch": "1..3", "tokens": "1..9"})


def gemms():
    for (turn_a, turn_b), dtype, bias in zip(product([0, 1], [0, 1]), [U8, I8, U8, I8], [(9,), (5, 1), (5, 9), ()], strict=True):
        a, b = quantised(dtype, *(5, 21)[:: 1 - 2 * turn_a]), weights(I8, *(21, 9)[:: 1 - 2 * turn_b])
        result = [scale(near=0.1), zero(dtype)] if turn_a == turn_b else []
        operands = *a, b, scale(9), zero(I8, 9), whole(-9000, 9000, *bias), *result
        yield case("QGemm", *operands, transA=turn_a, transB=turn_b, alpha=0.75)
    a, b = (Named(codes(U8, 3, 8), "n,8"), scale(), zero(U8)), (weights(U8, 8, 4), scale(), zero(U8))
    yield case("QGemm", *a, *b, None, scale(near=0.1), zero(U8), dims={"n": "1..4"})
    yield case("QGemm", *quantised(U8, 3, 8), *b, None, scale(), refusal="present(y_scale) == present(y_zero_point)")
    yield case("QGemm", *quantised(U8, 1, 8), *b, whole(0, 9, 2, 4), refusal="broadcast(shape(C), shape(total))")
    yield case("QGemm", *quantised(U8, 3, 8), *b, beta=2.0, refusal="unknown attribute 'beta'")


def convolutions():
    for shape, filters, attributes in [
        ((2, 6, 7, 4), (6, 2, 3, 2), {"channels_last": 1, "group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ((1, 9, 3), (5, 3, 3), {"channels_last": 1, "dilations": [2], "kernel_shape": [3]}),
        ((1, 3, 6, 5), (4, 3, 2, 2), {"auto_pad": "SAME_LOWER"}),
    ]:
        w = weights(I8, *filters), scale(filters[0]), Constant(np.zeros(filters[0], I8))
        bias = Constant(whole(-5000, 5000, filters[0]))
        yield case("QLinearConv", *quantised(U8, *shape), *w, scale(near=0.1), zero(U8), bias, **attributes)


def elementwise():
    for op, dtype in product(["QLinearAdd", "QLinearMul"], [U8, I8]):
        every = np.arange(256).astype(dtype)
        a, b = (every[:, None], scale(), zero(dtype)), (np.tile(every, (256, 1)), scale(), zero(dtype))
        yield case(op, *a, *b, scale(near=0.03), zero(dtype))
        yield without_zeros(op, codes(dtype, 2, 1, 5), scale(), None, codes(dtype, 3, 1), scale(), None, scale(near=0.1))
    yield case("QLinearAdd", *quantised(U8, 4), *quantised(I8, 4), scale(), refusal="dtype(B) == dtype(A)")
    yield case("QLinearMul", *quantised(U8, 4), *quantised(U8, 4), scale(4), refusal="size(C_scale)")
    for dtype in [U8, I8]:
        every = np.arange(256).astype(dtype)
        yield case("QLinearSigmoid", every, scale(), zero(dtype), scale(near=0.006), zero(dtype))
        yield case("QLinearLeakyRelu", every, scale(), None, scale(), None, alpha=0.3)
        sides = *quantised(dtype, 3, 1), *quantised(dtype, 7)
        yield case("QLinearWhere", reals(2, 3, 7) > 0, *sides, scale(), zero(dtype))
    yield case("QLinearLeakyRelu", *quantised(U8, 50), scale(near=0.002), zero(U8))


def softmaxes():
    for opset, axis, dtype, steps in [(13, 1, U8, 256), (11, 1, U8, 100.7), (13, -1, I8, 256)]:
        result = Constant(np.float32(1 / steps)), Constant(dtype(np.iinfo(dtype).min))
        yield case("QLinearSoftmax", *quantised(dtype, 3, 5, 4), *result, opset=opset, axis=axis)
    yield case("QLinearSoftmax", *quantised(U8, 3), scale(), zero(U8), refusal="the attribute 'opset' is required")


def concats():
    result = scale(), zero(U8)
    last = Named(codes(U8, 2, 4), "2,n"), *result
    yield case("QLinearConcat", *result, *quantised(U8, 2, 3), *quantised(U8, 2, 1), *last, axis=-1, dims={"n": "1..6"})
    yield case("QLinearConcat", scale(), zero(I8), *quantised(I8, 2, 3), *quantised(I8, 1, 3), axis=0)
    yield case("QLinearConcat", *result, *quantised(U8, 2)[:2], axis=0, refusal="len(inputs) % 3 == 0")


def pools():
    overhang = {"ceil_mode": 1, "count_include_pad": 1}
    for dtype, shape, attributes in [
        (U8, (1, 3, 7, 8), {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}),
        (I8, (2, 6, 5, 3), {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1, "channels_last": 1}),
        (U8, (1, 2, 8), {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}),
        (U8, (1, 2, 6, 8), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 0], **overhang}),
        (U8, (1, 4, 5, 4, 2), {"kernel_shape": [2, 2, 3], "auto_pad": "SAME_UPPER", "channels_last": 1}),
    ]:
        yield case("QLinearAveragePool", *quantised(dtype, *shape), scale(), zero(dtype), **attributes)
    yield case("NhwcMaxPool", codes(I8, 2, 7, 6, 5), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2])
    yield case("QLinearGlobalAveragePool", *quantised(I8, 2, 5, 6, 19), scale(near=0.004), zero(I8), channels_last=1)
    image = Named(codes(U8, 2, 9, 7, 5), "2,9,h,5"), scale(), zero(U8)
    yield case("QLinearGlobalAveragePool", *image, scale(near=0.004), zero(U8), dims={"h": "1..8"})
    # ONNX Runtime describes this op, and has no kernel for it.
    for axes, keepdims in [([0, -1], 0), ([1], 1)]:
        (x, step, centre), finer = quantised(I8, 4, 3, 5), scale(near=0.01)
        mean = ((x - np.float64(centre.value)) * step.value).mean(tuple(axes), keepdims=bool(keepdims))
        expected = np.clip(np.rint(mean / finer.value), -128, 127).astype(I8)
        yield case("QLinearReduceMean", x, step, centre, finer, axes=axes, keepdims=keepdims, expected=[expected])


def lstm(x, *, dtype=I8, by_column=False, given="", lengths=None, hidden=6, **more):
    """`given` has a letter for each optional operand: B, h, c and P."""
    _, batch, width = (x.value if isinstance(x, Named) else x).shape
    count = 2 if more.get("direction") == "bidirectional" else 1
    shapes = {"B": (8 * hidden,), "h": (batch, hidden), "c": (batch, hidden), "P": (3 * hidden,)}
    bias, *rest = (reals(count, *shape) if letter in given else None for letter, shape in shapes.items())
    each = (count, 4 * hidden) if by_column else (count,)
    zeros = Constant(np.zeros(each, dtype)) if by_column else zero(dtype, count)
    matrices = weights(dtype, count, width, 4 * hidden), weights(dtype, count, hidden, 4 * hidden)
    parameters = scale(*each, near=0.01), zeros, scale(*each, near=0.01), zeros
    lengths = lengths and np.array(lengths, np.int32)
    return case("DynamicQuantizeLSTM", x, *matrices, bias, lengths, *rest, *parameters, hidden_size=hidden, **more)


def lstms():
    x = Named(reals(5, 1, 7), "t,1,7")
    yield lstm(x, given="Bhc", direction="bidirectional", outputs=3, dims={"t": "1..100000"})
    yield lstm(reals(6, 3, 4), dtype=U8, given="BhcP", lengths=[2, 0, 5], direction="bidirectional", outputs=3)
    yield lstm(reals(4, 2, 3), by_column=True, direction="reverse", clip=0.4, input_forget=1, outputs=[False, True])
    functions = ["HardSigmoid", "LeakyRelu", "ScaledTanh", "Softsign", "Elu", "Affine"]
    numbers = {"activation_alpha": [0.3, 0.1, 0.9, 0.7, 0.6], "activation_beta": [0.4, 1.2, 0.05]}
    yield lstm(reals(3, 1, 4), direction="bidirectional", activations=functions, **numbers)
    yield lstm(reals(3, 1, 4), activations=["Softplus", "ThresholdedRelu", "Relu"], activation_alpha=[0.1])
    yield lstm(reals(3, 1, 4), activations=["Sigmoid", "Tanh", "Swish"], refusal="requires activation in")
    yield lstm(reals(3, 1, 4), layout=1, refusal="unknown attribute 'layout'")


if __name__ == "__main__":
    sys.exit(check(conversions, products, embeddings, gemms, convolutions, elementwise, softmaxes, concats, pools, lstms))
