"""Compares ONNX Runtime's attention ops with ONNX Runtime."""

import sys

import numpy as np
from contrib import Constant, Named, case, check, reals, whole
from harness import run_onnx_runtime

HEADS, SHARED, SIZE = 4, 2, 16


def i32(*values):
    return np.array(values, np.int32)


def angles(rows, half):
    turns = 3 * reals(rows, half)
    return Constant(np.cos(turns)), Constant(np.sin(turns))


def cache(lengths, rows):
    """ONNX Runtime clears the rows past each sequence's end, where Heddle keeps them."""
    return reals(len(lengths), SHARED, rows, SIZE) * (np.arange(rows) < np.c_[lengths])[:, None, :, None]


def grouped(tokens, cached, *more, rows=None, packed=False, half=0, dtype=np.float32, **attributes):
    """`cached` is how many tokens each sequence has in a cache of `rows` rows. `more` follows the angles."""
    batch, rows = len(cached), max(cached) if rows is None else rows
    widths = [HEADS + 2 * SHARED] if packed else [HEADS, SHARED, SHARED]
    qkv = [*(reals(batch, tokens, width * SIZE, dtype=dtype) for width in widths), None, None][:3]
    past = [cache(cached, rows).astype(dtype) for _ in range(2)]
    lengths = [i32(*cached) + (tokens - 1), Constant(np.int32(max(cached) + tokens))]
    rotary = [Constant(table.value.astype(dtype)) for table in angles(40, half)] if half else [None, None]
    heads = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": int(half > 0)}
    return case("GroupQueryAttention", *qkv, *past, *lengths, *rotary, *more, outputs=3, **heads, **attributes)


def group_query():
    yield grouped(7, [0, 0], half=8, packed=True)
    yield grouped(1, [9, 4, 6], half=8, rotary_interleaved=1, scale=0.4)
    yield grouped(3, [5], None, reals(1, HEADS, 3, 8), softcap=0.7, local_window_size=4)
    yield grouped(1, [9, 4], whole(0, 40, 2, 1, dtype=np.int64), None, 3 * reals(HEADS), half=8)
    yield grouped(5, [0, 0], whole(0, 30, 2, 5, dtype=np.int64), half=8)
    yield grouped(5, [0], smooth_softmax=1, local_window_size=2)
    yield grouped(5, [0, 0], causal=0)
    yield grouped(1, [6, 3], None, reals(2, 1, 1, 7), rows=12, half=8)
    yield grouped(1, [5], half=8, dtype=np.float16, tolerance=4e-3)
    yield grouped(3, [4, 2], *[None] * 7, i32(3, 3), rows=8, half=8)
    yield grouped(1, [5], sliding_window_cache=1, local_window_size=2, refusal="requires sliding_window_cache == 0")
    yield grouped(1, [5], None, None, None, reals(1), reals(1), refusal="requires not present(k_scale)")
    q, k, v = reals(2, 6, HEADS * SIZE), reals(2, 6, SHARED * SIZE), reals(2, 6, SHARED * SIZE)
    heads = {"num_heads": HEADS, "kv_num_heads": SHARED, "outputs": 3}
    lengths = [None, None, i32(5, 5), np.int32(6)]
    plain = case("GroupQueryAttention", q, k, v, *lengths, **heads)
    yield plain
    # Only ONNX Runtime's GPU kernels have the norms of Q and K.
    gains = reals(2, SIZE)
    normed = [
        (x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * gain).reshape(2, 6, -1)
        for x, gain, epsilon in [(q.reshape(2, 6, -1, SIZE), gains[0], 0.1), (k.reshape(2, 6, -1, SIZE), gains[1], 0.3)]
    ]
    expected = run_onnx_runtime(plain.model, plain.feed | {"x0": normed[0], "x1": normed[1]})
    epsilons = {"qk_norm_epsilon": 0.1, "k_norm_epsilon": 0.3}
    yield case("GroupQueryAttention", q, k, v, *lengths, *[None] * 7, *gains, expected=expected, **heads, **epsilons)


def ranged_group_query():
    dims = {"batch": "1..3", "tokens": "1..8", "past": "0..24"}
    for tokens, cached in [(6, [0, 0]), (1, [9, 4, 6]), (4, [17])]:
        batch, rows = len(cached), max(cached)
        qkv = Named(reals(batch, tokens, (HEADS + 2 * SHARED) * SIZE), f"batch,tokens,{(HEADS + 2 * SHARED) * SIZE}")
        past = [Named(cache(cached, rows), f"batch,{SHARED},past,{SIZE}") for _ in range(2)]
        lengths = [Named(i32(*cached) + (tokens - 1), "batch"), np.int32(rows + tokens)]
        heads = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1, "local_window_size": 11}
        yield case("GroupQueryAttention", qkv, None, None, *past, *lengths, *angles(32, 8), outputs=3, dims=dims, **heads)


def multi_head():
    q, k, v, bias = reals(2, 5, 32), reals(2, 7, 32), reals(2, 7, 16), reals(80)
    yield case("MultiHeadAttention", q, k, v, bias, i32(7, 3), num_heads=2, mask_filter_value=-2.0)
    yield case("MultiHeadAttention", q, k, v, None, whole(0, 2, 2, 7), reals(1, 2, 5, 7), num_heads=2, scale=0.5)
    yield case("MultiHeadAttention", q, k, v, None, whole(0, 2, 2, 5, 7), num_heads=2, mask_filter_value=-3.0)
    yield case("MultiHeadAttention", q, *reals(2, 2, 2, 7, 16), reals(96), num_heads=2)
    yield case("MultiHeadAttention", q, k, v, num_heads=2, unidirectional=1)
    past = [None, None, reals(2, 2, 3, 16), reals(2, 2, 3, 16)]
    yield case("MultiHeadAttention", q, *reals(2, 2, 5, 32), reals(96), *past, outputs=3, num_heads=2, unidirectional=1)
    # Only ONNX Runtime's GPU kernels take packed operands.
    packed = reals(2, 5, 2, 3, 16)
    apart = case("MultiHeadAttention", *(packed[:, :, :, n].reshape(2, 5, 32) for n in range(3)), num_heads=2)
    expected = run_onnx_runtime(apart.model, apart.feed)
    yield case("MultiHeadAttention", packed, num_heads=2, expected=expected)
    yield case("MultiHeadAttention", apart.feed["x0"], packed[:, :, :, 1:], num_heads=2, expected=expected)
    yield case("MultiHeadAttention", q, k, v, None, whole(0, 5, 8), num_heads=2, refusal="size(mask) in [batch, 2 * batch]")


def projecting():
    x, w, bias = reals(3, 6, 8), Constant(reals(8, 96)), Constant(reals(96))
    lowest = float(np.finfo(np.float32).min)
    yield case("Attention", x, w, bias, i32(6, 2, 0), num_heads=2, mask_filter_value=lowest)
    yield case("Attention", x, w, bias, i32(6, 4, 5, 0, 1, 3), None, reals(3, 1, 6, 6), num_heads=2, scale=0.3)
    yield case("Attention", x, w, bias, whole(0, 2, 3, 6), num_heads=2, qkv_hidden_sizes=[24, 24, 48])
    mask = np.c_[np.ones((3, 1), np.int32), whole(0, 2, 3, 9)]
    yield case("Attention", x, w, bias, mask, reals(2, 3, 2, 4, 16), outputs=2, num_heads=2, unidirectional=1)
    ranged = [Named(x, "batch,tokens,8"), w, bias, Named(i32(6, 2, 0), "batch")]
    yield case("Attention", *ranged, num_heads=2, mask_filter_value=lowest, dims={"batch": "1..4", "tokens": "1..40"})
    yield case("Attention", x, w, bias, num_heads=2, do_rotary=1, refusal="requires do_rotary == 0")
    codes, step = whole(0, 256, 3, 6, 8, dtype=np.uint8), np.float32(0.01)
    weights = [Constant(whole(-60, 60, 8, 96, dtype=np.int8)), bias, step, Constant(0.01 + 0.005 * reals(96))]
    yield case("QAttention", codes, *weights, i32(6, 2, 4), np.uint8(120), num_heads=2)
    weights = [Constant(whole(0, 256, 8, 96, dtype=np.uint8)), bias, step, step / 2, None, np.uint8(120), np.uint8(130)]
    yield case("QAttention", codes, *weights, reals(2, 3, 2, 4, 16), outputs=2, num_heads=2, unidirectional=1)


def rotary():
    places = whole(0, 20, 2, 5, dtype=np.int64)
    yield case("RotaryEmbedding", reals(2, 5, 48), places, *angles(20, 8))
    yield case("RotaryEmbedding", reals(2, 3, 5, 16), np.array([4]), *angles(20, 8), interleaved=1)
    yield case("RotaryEmbedding", reals(2, 5, 48), places, *angles(20, 4), num_heads=3, rotary_embedding_dim=8)
    yield case("RotaryEmbedding", reals(2, 5, 48), places, *angles(20, 8), scale=2.0, refusal="requires scale == 1")


if __name__ == "__main__":
    sys.exit(check(group_query, ranged_group_query, multi_head, projecting, rotary))
