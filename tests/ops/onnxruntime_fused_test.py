"""Compares ONNX Runtime's fused norms, activations and products with ONNX Runtime."""

import sys

import numpy as np
from contrib import Constant, Named, case, check, reals, whole
from harness import run_onnx_runtime


def norms():
    x, gamma, beta, bias = reals(2, 5, 24), *map(Constant, reals(3, 24))
    yield case("SimplifiedLayerNormalization", x, gamma, epsilon=0.1)
    yield case("SimplifiedLayerNormalization", x, reals(5, 24), axis=1, outputs=2)
    yield case("SkipLayerNormalization", x, reals(2, 5, 24), gamma, beta, bias, outputs=4, epsilon=0.1)
    yield case("SkipLayerNormalization", x, reals(5, 24), gamma)
    yield case("SkipSimplifiedLayerNormalization", x, reals(1, 5, 24), gamma, bias, outputs=4)
    halves = [Named(value, "rows,24") for value in reals(2, 5, 24, dtype=np.float16)]
    more = {"outputs": [1, 0, 0, 1], "dims": {"rows": "1..9"}, "tolerance": 2e-3}
    yield case("SkipSimplifiedLayerNormalization", *halves, reals(24, dtype=np.float16), **more)
    yield case("SkipLayerNormalization", x, reals(2, 1, 24), gamma, refusal="shape(skip)[-2:] == shape(input)[-2:]")


def embeddings():
    ids, segments, mask = whole(0, 30, 2, 5), whole(0, 2, 2, 5), np.array([[1] * 5, [1, 1, 1, 0, 0]], np.int32)
    words, places, kinds, gamma, beta = (Constant(reals(*rows, 24)) for rows in [[30], [9], [2], [], []])
    yield case("EmbedLayerNormalization", ids, segments, words, places, kinds, gamma, beta, mask, outputs=3)
    rest = [None, words, places, None, gamma, beta, None]
    yield case("EmbedLayerNormalization", ids, *rest, whole(0, 9, 1, 5), outputs=2, epsilon=0.1)
    dims = {"batch": "1..3", "tokens": "1..12"}
    yield case("EmbedLayerNormalization", Named(ids, "batch,tokens"), *rest, outputs=2, dims=dims)


def activations():
    x, bias = 3 * reals(2, 3, 20), reals(20)
    yield case("Gelu", x)
    yield case("FastGelu", x)
    yield case("FastGelu", x, bias)
    yield case("QuickGelu", x)
    yield case("QuickGelu", x, alpha=1.0)
    biased = case("BiasGelu", x, bias)
    yield biased
    # Only ONNX Runtime's GPU kernels have this one.
    gates = run_onnx_runtime(biased.model, biased.feed)[0]
    yield case("BiasSplitGelu", x, bias, expected=[(x + bias)[..., :10] * gates[..., 10:]])
    yield case("Gelu", x, approximate="tanh", refusal="unknown attribute 'approximate'")


def products():
    yield case("FusedMatMul", reals(2, 5, 3), reals(4, 5), transA=1, transB=1, alpha=0.5)
    yield case("FusedMatMul", reals(4, 2, 3, 5), reals(6, 2, 3, 5), transBatchA=1, transBatchB=1, transB=1)
    yield case("FusedMatMul", reals(5), reals(2, 5, 3), transA=1)
    a, b, c = reals(3, 5), reals(4, 5), reals(4)
    for activation, given in [
        ("Relu", {}),
        ("Softsign", {}),
        ("Elu", {"activation_alpha": 0.7}),
        ("HardSigmoid", {"activation_alpha": 0.7, "activation_beta": 0.2}),
        ("Selu", {"activation_alpha": 0.7, "activation_gamma": 1.2}),
    ]:
        yield case("FusedGemm", a, b, c, transB=1, alpha=2.0, beta=0.5, activation=activation, **given)
    x, w, window = reals(1, 4, 6, 6), Constant(reals(6, 2, 3, 3)), {"group": 2, "pads": [1, 1, 1, 1], "strides": [2, 1]}
    yield case("FusedConv", x, w, reals(6), reals(1, 6, 3, 6), activation="Tanh", **window)
    yield case("FusedConv", x, w, activation="HardSwish", **window)
    for activation, given in [("LeakyRelu", [0.3]), ("Clip", [-0.5, 0.7]), ("HardSigmoid", [0.3, 0.4])]:
        yield case("FusedConv", x, w, activation=activation, activation_params=given, **window)
    yield case("FusedConv", x, w, activation="Mish", refusal="requires activation in [", **window)


def experts():
    x, router = reals(2, 3, 16), 2 * reals(6, 4)
    first, second = [Constant(reals(4, 8, 16)), Constant(reals(4, 8))], [Constant(reals(4, 16, 8)), reals(4, 16)]
    for activation in ["relu", "gelu", "silu", "identity"]:
        yield case("MoE", x, router, *first, *second, k=2, activation_type=activation)
    rows, fused, bias = x.reshape(6, 16), reals(4, 16, 16), reals(4, 16)
    gated = {"activation_type": "swiglu", "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}
    gated |= {"k": 3, "normalize_routing_weights": 1}
    interleaved = case("MoE", rows, router, Constant(fused), Constant(bias), *second, swiglu_fusion=1, **gated)
    yield interleaved
    # ONNX Runtime's CPU kernel takes only that layout.
    gated["expected"] = run_onnx_runtime(interleaved.model, interleaved.feed)
    gate, up = [fused[:, 0::2], bias[:, 0::2]], [fused[:, 1::2], bias[:, 1::2]]
    joined = [np.concatenate(pair, 1) for pair in zip(gate, up, strict=True)]
    yield case("MoE", rows, router, *joined, *second, swiglu_fusion=2, **gated)
    ranged = [Named(rows, "tokens,16"), Named(router, "tokens,4")]
    yield case("MoE", *ranged, *gate, *second, *up, dims={"tokens": "1..9"}, **gated)
    yield case("MoE", x, router, *first, *second, use_sparse_mixer=1, refusal="requires use_sparse_mixer == 0")


if __name__ == "__main__":
    sys.exit(check(norms, embeddings, activations, products, experts))
