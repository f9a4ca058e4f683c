"""The graphs for products of 8-bit operands, and of weights that are codes. All of their results are exact."""

from checking.comparison import Comparison
from checking.graph import Graph

WHOLE = "y[i, j] = i32(sum(k: a[i, k] * b[j, k]))"
REQUANTISED = "y[i, j] = u8(round(sum(k: a[i, k] * const_b[k, j]) * scale[j] / 1024) + 100)"
SCALED = "y[i, j] = bf16(sum(k: a[i, k] * b[j, k]) * scale[j])"
PIXEL = "select(p + t >= 1 and p + t <= 141, x[p + t - 1, c], zero[])"
PADDED = f"y[p < 141, f] = i32(sum(t, c: {PIXEL} * w[f, t, c]))"


def of_bytes(has_windows: bool) -> Comparison:
    """A k of 1,168 goes round a ring of 8 stages."""
    graph = (
        Graph()
        .compute("whole", WHOLE, a="i8[136,1168]", b="u8[88,1168]")
        .compute("requantised", REQUANTISED, a="u8[141,208]", const_b="i8[208,272]", scale="f32[272]")
        .compute("floats", SCALED, a="f8e4m3[136,400]", b="f8e5m2[88,400]", scale="f32[88]")
    )
    if has_windows:
        graph.compute("padded", PADDED, x="u8[141,48]", zero="u8[]", w="i8[72,3,48]")
    return Comparison(graph.json)


def add_codes(graph: Graph, name: str, dtype: str, m: int | str, n: int, k: int, bits: int, precision: str) -> Graph:
    """The activations are codes too if their dtype is i8. Codes of 8 bits get zero points."""
    blocks, scales = -(-k // 32), dtype if dtype in ("f16", "bf16") else "f32"
    types = {"a": f"{dtype}[{m},{k}]", "const_q": f"u8[{n},{k}]", "const_s": f"{scales}[{n},{blocks}]"}
    left, zero, scale = "a[i, k]", str(2 ** (bits - 1)), "const_s[j, k // 32]"
    if dtype == "i8":
        left, types["steps"] = "(a[i, k] * steps[i, k // 32])", f"f32[{m},{blocks}]"
    if bits == 8:
        # Such a code times any other scale would not be exact in a half float.
        zero, scale, types["const_z"] = "const_z[j, k // 32]", f"round({scale})", f"u8[{n},{blocks}]"
    right = f"{scales}(f32((const_q[j, k] & {2**bits - 1}) - {zero}) * {scale})"
    return graph.compute(name, f"y[i, j] = f32(sum(k: {left} * {right}))", precision, **types)


def mma_codes(is_small: bool) -> dict[str, Comparison]:
    ragged = add_codes(Graph(), "bytes", "i8", 21, 24, 352, 4, "f32")
    if is_small:
        return {"ragged": Comparison(ragged.json)}
    add_codes(ragged, "halves", "f16", 141, 136, 3304, 4, "f32")
    add_codes(ragged, "wide", "bf16", 7, 141, 584, 8, "f32")
    add_codes(ragged, "narrow", "f32", 37, 72, 584, 2, "tf32")
    many = add_codes(Graph(), "waves", "bf16", 301, 6200, 584, 4, "f32")
    return {"ragged": Comparison(ragged.json), "waves": Comparison(many.json)}


def fma_codes(is_small: bool) -> dict[str, Comparison]:
    ragged = add_codes(Graph(), "one", "f32", 1, 72, 584, 4, "f32")
    if is_small:
        return {"ragged": Comparison(ragged.json)}
    add_codes(ragged, "long", "f32", 77, 136, 3304, 2, "f32")
    add_codes(ragged, "wide", "f32", 7, 141, 584, 8, "f32")
    many = add_codes(Graph(), "waves", "f32", 301, 3080, 584, 4, "f32")
    return {"ragged": Comparison(ragged.json), "waves": Comparison(many.json)}
