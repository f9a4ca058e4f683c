"""The graphs for the configs of matrix products and convolutions. All of their results are exact.

No ragged size is a multiple of a tile. Each is a multiple of 8, so that rows are aligned as TMA and `cp.async` need
them to be, except in the parts that are called `odd`. A k of 584 goes round a ring of 8 stages.
"""

from checking import quantised
from checking.comparison import Comparison
from checking.graph import Graph

PLAIN = "y[..., i, j] = sum(k: a[..., i, k] * b[..., k, j])"
BIASED = "y[i, j] = max(sum(k: a[i, k] * b[j, k]) + bias[j], -2)"
RESIDUAL = "y[i, j] = sum(k: a[k, i] * b[k, j]) + skip[i, j]"
LINEAR = "y[..., i, j] = sum(k: a[..., i, k] * b[..., j, k])"
GROUPED = "y[i, j] = sum(k: a[i, k] * b[expert[i] % 3, k, j])"
GATED = "y[i, j] = max(sum(k: a[i, k] * const_gate[k, j]), 0) * sum(k: a[i, k] * const_up[k, j])"
ROTATED = (
    "q[i, h, d] = sum(k: a[i, k] * const_w[k, h, d]); "
    "y[h, i, d] = q[i, h, d] * cos[i, d] + select(d < 16, -q[i, h, d + 16], q[i, h, d - 16]) * sin[i, d]"
)


def layouts(first: str, second: str, precision: str) -> Graph:
    """Both layouts of each operand, with each kind of epilogue. The last part has f32 operands."""
    return (
        Graph()
        .compute("biased", BIASED, a=f"{first}[136,584]", b=f"{first}[264,584]", bias=f"{first}[264]")
        .compute("residual", RESIDUAL, a=f"{second}[72,200]", b=f"{second}[72,280]", skip=f"{second}[200,280]")
        .compute("batched", PLAIN, a=f"{second}[3,45,136]", b=f"{second}[3,136,88]")
        .compute("wide", LINEAR, precision, a="f32[2,131,100]", b="f32[2,77,100]")
    )


def fused(dtype: str) -> Comparison:
    """Rows that are sorted into groups, and epilogues that take the columns in pairs."""
    a, weight, turn = f"{dtype}[136,72]", f"{dtype}[72,144]", f"{dtype}[136,32]"
    graph = (
        Graph()
        .compute("grouped", GROUPED, a=a, expert="i32[136]", b=f"{dtype}[3,72,88]")
        .compute("gated", GATED, a=a, const_gate=weight, const_up=weight)
        .compute("rotated", ROTATED, a=a, const_w=f"{dtype}[72,3,32]", cos=turn, sin=turn)
    )
    return Comparison(graph.json)


def add_convolution(graph: Graph, name: str, dtype: str, image: str, stride: int) -> Graph:
    attrs = {"pads": [1, 1, 1, 1], "strides": [stride, stride]}
    return graph.op(name, "Conv", attrs, x=f"{dtype}[{image}]", w=f"{dtype}[72,24,3,3]", b=f"{dtype}[72]")


def with_any_operands(graph: Graph, dtype: str) -> Graph:
    """Adds what only tiles that load their own operands can take."""
    graph.compute("odd", PLAIN, a=f"{dtype}[131,77]", b=f"{dtype}[77,69]")
    return add_convolution(graph, "strided", dtype, "2,24,17,19", stride=2)


def waves(dtype: str, is_small: bool) -> Comparison:
    """Every block of a persistent kernel takes several tiles. The emulator gets them from a batch, which is quicker."""
    batch, m, n, k = (135, 136, 16, 72) if is_small else (1, 6300, 3080, 584)
    a, b, skip = (f"{dtype}[{batch},{rows},{columns}]" for rows, columns in ((m, k), (n, k), (m, n)))
    return Comparison(Graph().compute("waves", f"{LINEAR} + skip[..., i, j]", a=a, b=b, skip=skip).json)


def wgmma(is_small: bool) -> dict[str, Comparison]:
    ragged = Comparison(layouts("bf16", "f16", "tf32").json)
    return {
        "ragged": ragged,
        "bytes": quantised.of_bytes(has_windows=False),
        "fused": fused("bf16"),
        "waves": waves("bf16", is_small),
    }


def mma(is_small: bool) -> dict[str, Comparison]:
    graph = with_any_operands(layouts("f16", "bf16", "tf32"), "f16")
    return {
        "ragged": Comparison(graph.json),
        "bytes": quantised.of_bytes(has_windows=True),
        "fused": fused("f16"),
        "waves": waves("f16", is_small),
    }


def fma(is_small: bool) -> dict[str, Comparison]:
    graph = with_any_operands(layouts("f32", "f32", "f32"), "f32")
    return {"ragged": Comparison(graph.json), "fused": fused("f32"), "waves": waves("f32", is_small)}


def gather(is_small: bool) -> dict[str, Comparison]:
    ragged = Graph().compute("biased", BIASED, a="bf16[136,584]", b="bf16[264,584]", bias="bf16[264]")
    add_convolution(ragged, "strided", "f16", "2,24,17,19", stride=2)
    add_convolution(ragged, "padded", "bf16", "1,24,13,11", stride=1)
    many = add_convolution(Graph(), "waves", "f16", "2,24,15,15" if is_small else "42,24,57,57", stride=1)
    return {
        "ragged": Comparison(ragged.json),
        "bytes": quantised.of_bytes(has_windows=True),
        "waves": Comparison(many.json),
    }
