"""Ops on weights in blocks against ONNX Runtime, or against NumPy where that has no kernel."""

import sys

import ml_dtypes
import numpy as np
from contrib import RANDOM, Constant, Named, case, check, reals, whole
from onnx import TensorProto, helper, numpy_helper


def packed(codes, bits):
    """The codes along the last axis, from the lowest bits of each byte up."""
    count = 8 // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    return (padded.reshape(*codes.shape[:-1], -1, count) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def in_eight_bits(x, block):
    """What accuracy_level 4 multiplies in place of x."""
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    top = np.abs(blocks).max(-1, keepdims=True)
    return (np.round(blocks * (127 / top)) * (top / 127)).reshape(len(x), -1)[:, : x.shape[1]]


def nbits(x, n, bits=4, block=32, zeros=None, groups=False, bias=False, flat=False, by_hand=False, **more):
    """`zeros` is "packed" or "float". `flat` gives scales and zero points one axis, as older models do."""
    values = x.value if isinstance(x, Named) else x
    k, dtype = values.shape[-1], values.dtype
    blocks = -(-k // block)
    codes, zero = whole(0, 2**bits, n, blocks, block), np.full((n, blocks), 2 ** (bits - 1))
    scales = (reals(n, blocks) / 2**bits).astype(dtype)
    if zeros:
        zero = whole(0, 2**bits, n, blocks) if zeros == "packed" else RANDOM.uniform(0, 2**bits, (n, blocks)).astype(dtype)
    group = np.arange(k, dtype=np.int32) // block
    if groups:
        RANDOM.shuffle(group)
    if by_hand:
        weights = (codes.reshape(n, -1)[:, :k] - zero[:, group]) * scales[:, group].astype(float)
        rounded = in_eight_bits(values, block) if more.get("accuracy_level") == 4 else values.astype(float)
        more["expected"] = [(rounded @ weights.T).astype(dtype)]
    shape = (-1,) if flat else (n, -1)
    operands = [
        packed(codes, bits),
        scales.reshape(shape),
        (packed(zero, bits) if zeros == "packed" else zero).reshape(shape) if zeros else None,
        group if groups else None,
        reals(n, dtype=dtype) if bias else None,
    ]
    constants = [None if operand is None else Constant(operand) for operand in operands]
    tolerance = 1e-4 if dtype == np.float32 else 1e-2
    return case("MatMulNBits", x, *constants, tolerance=tolerance, **{"K": k, "N": n, "bits": bits, "block_size": block} | more)


def floats():
    yield nbits(reals(1, 64), 40)
    yield nbits(reals(2, 7, 72), 19, block=16, zeros="packed", bias=True, flat=True)
    yield nbits(reals(3, 80), 8, bits=2, zeros="packed")
    yield nbits(reals(48), 33, bits=8, block=128, zeros="packed")
    yield nbits(reals(5, 40), 16, zeros="float")
    yield nbits(reals(2, 64), 5, block=16, zeros="float", groups=True)
    # Beside a g_idx, ONNX Runtime's CPU kernel ignores packed zero points, against its documentation.
    yield nbits(reals(2, 64), 5, block=16, zeros="packed", groups=True, by_hand=True)
    yield nbits(reals(9, 64, dtype=np.float16), 24, bias=True, accuracy_level=2)
    yield nbits(reals(2, 32), 3, bits=8, zeros="float", by_hand=True)
    yield nbits(Named(reals(1, 3, 64), "1,tokens,64"), 20, dims={"tokens": "1..20"})


def quantised():
    yield nbits(reals(1, 96), 40, accuracy_level=4)
    yield nbits(reals(2, 7, 72), 19, block=16, zeros="packed", bias=True, accuracy_level=4)
    yield nbits(reals(3, 200), 8, bits=8, block=128, accuracy_level=4)
    yield nbits(reals(3, 80), 8, bits=2, zeros="packed", accuracy_level=4, by_hand=True)
    yield nbits(reals(2, 64, dtype=np.float16), 16, accuracy_level=4)
    yield nbits(reals(2, 64) * (np.arange(64) < 32), 16, accuracy_level=4)
    yield nbits(reals(2, 64), 16, zeros="float", accuracy_level=4)
    yield nbits(Named(reals(1, 17, 64), "1,tokens,64"), 20, accuracy_level=4, dims={"tokens": "1..20"})


def omitted():
    nothing = Constant(np.zeros((0, 1, 16), np.uint8)), Constant(reals(0))
    yield case("MatMulNBits", reals(2, 32), *nothing, None, None, Constant(reals(3)), K=32, N=3, block_size=32)


def bnb4(x, n, block=16, **more):
    k = (x.value if isinstance(x, Named) else x).shape[-1]
    weights = Constant(whole(0, 256, -(-n * k // 2), dtype=np.uint8)), Constant(reals(-(-n * k // block)))
    return case("MatMulBnb4", x, *weights, **{"K": k, "N": n, "block_size": block} | more)


def levels():
    yield bnb4(reals(3, 64), 20, block=64, quant_type=0)
    yield bnb4(reals(21), 7, quant_type=1)
    yield bnb4(Named(reals(1, 5, 40), "1,tokens,40"), 33, quant_type=1, dims={"tokens": "1..20"})
    yield bnb4(reals(2, 16), 16, quant_type=1, transB=0, refusal="transB == 1")
    yield bnb4(reals(2, 16), 16, quant_type=1, N=17, refusal="size(B)")


def gathered(shape, ids, dtype=np.uint8, zeros=False, scale_dtype=np.float32, **attributes):
    bits, axis = attributes.get("bits", 4), attributes.get("quantize_axis", 1)
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // attributes["block_size"])

    def codes(dims):
        values = whole(0, 2**bits, *dims)
        return Constant(packed(values, bits) if dtype == np.uint8 else (values - 8 * (dtype == ml_dtypes.int4)).astype(dtype))

    scales = Constant(reals(*blocked, dtype=scale_dtype))
    return case("GatherBlockQuantized", codes(shape), ids, scales, codes(blocked) if zeros else None, **attributes)


def gathers():
    yield gathered((9, 64), whole(-9, 9, 2, 3, dtype=np.int64), block_size=32)
    yield gathered((9, 48), whole(0, 9, 4), zeros=True, block_size=16)
    yield gathered((5, 2, 80), np.array([4, 5, -6, -5]), zeros=True, bits=2, block_size=16, quantize_axis=-1)
    yield gathered((5, 40), whole(0, 5), zeros=True, bits=8, block_size=16, scale_dtype=np.float16, tolerance=1e-2)
    yield gathered((9, 32), Named(whole(0, 9, 1, 3), "1,tokens"), block_size=16, dims={"tokens": "1..8"})
    yield gathered((7, 35), whole(0, 7, 3), ml_dtypes.int4, zeros=True, block_size=16)
    yield gathered((3, 40, 3), whole(0, 40, 2, 2), ml_dtypes.uint4, block_size=16, gather_axis=1)
    yield gathered((20, 3, 5), whole(0, 5, 4), ml_dtypes.uint4, True, block_size=16, gather_axis=-1, quantize_axis=0)
    table = Constant(reals(6, 8).astype(ml_dtypes.float8_e4m3fn))
    yield case("GatherBlockQuantized", table, whole(0, 6, 3), Constant(reals(1, 1)), block_size=0)


def tied():
    """The table of an embedding is also the weights of a product, whose packed copy then serves both."""
    for bits, dtype in [(4, np.float32), (2, np.float32), (8, np.float16)]:
        item = nbits(reals(2, 64, dtype=dtype), 40, bits=bits)
        graph = item.model.graph
        graph.initializer.extend([numpy_helper.from_array(np.array([40, -1]), "rows")])
        attributes = {"domain": "com.microsoft", "bits": bits, "block_size": 32}
        graph.node.append(helper.make_node("Reshape", ["x1", "rows"], ["table"]))
        graph.node.append(helper.make_node("GatherBlockQuantized", ["table", "ids", "x2"], ["y1"], **attributes))
        graph.input.append(helper.make_tensor_value_info("ids", TensorProto.INT32, [3]))
        graph.output.append(helper.make_empty_tensor_value_info("y1"))
        item.feed["ids"] = np.array([39, 0, -9], np.int32)
        yield item


def refusals():
    x = reals(2, 64)
    yield nbits(x, 8, weight_prepacked=1, refusal="weight_prepacked == 0")
    yield nbits(x, 8, accuracy_level=5, refusal="accuracy_level")
    yield nbits(x, 8, block=8, refusal="block_size >= 16")
    yield nbits(x, 8, N=9, refusal="shape(B)")
    yield nbits(x, 8, K=32, refusal="dim(A, -1) == K")
    yield gathered((4, 32), whole(0, 4, 2), block_size=16, gather_axis=1, refusal="gathered == 0")


if __name__ == "__main__":
    sys.exit(check(floats, quantised, omitted, levels, gathers, tied, refusals))
