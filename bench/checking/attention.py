"""The graphs for the configs of attention."""

from checking.comparison import ROUNDING, Comparison, Tolerance
from checking.graph import Graph, node

# The scores are exact, and with this scale they spread by about 3. A few keys then carry each query's weight, so one
# wrong key moves some result by tenths, where the usual scale would average it away.
SCALE = 1.0
CAUSAL = {"scale": SCALE, "is_causal": 1}

# An exponential's error grows with its argument, which reaches about 30 here.
SOFTMAX_ERROR = 64 * ROUNDING["f32"]


def tolerance(dtype: str) -> Tolerance:
    """Each device rounds the weights, which add up to 1 and multiply values of at most 1, and then the result."""
    return Tolerance(rtol=2 * ROUNDING[dtype], atol=2 * ROUNDING[dtype] + SOFTMAX_ERROR)


def operands(dtype: str, heads: int, queries: int | str, key_heads: int, keys: int | str, size: int) -> dict[str, str]:
    stored = "f32" if dtype == "tf32" else dtype
    cache = f"{stored}[2,{key_heads},{keys},{size}]"
    return {"q": f"{stored}[2,{heads},{queries},{size}]", "k": cache, "v": cache}


def ragged(dtype: str, parts: tuple[str, ...]) -> Comparison:
    kinds = {
        "causal": (CAUSAL, operands(dtype, 2, 300, 1, 300, 64)),
        "masked": ({"scale": SCALE}, operands(dtype, 1, 77, 1, 330, 40) | {"mask": "bool[2,1,77,330]"}),
        "wide": ({"scale": SCALE}, operands(dtype, 1, 140, 1, 270, 128)),
        "decoding": ({"scale": SCALE}, operands(dtype, 4, 3, 1, 600, 64)),
    }
    graph = Graph()
    for name in parts:
        attrs, types = kinds[name]
        graph.op(name, "Attention", attrs, dtype if dtype == "tf32" else "f32", **types)
    return Comparison(graph.json, tolerance(dtype))


def waves(dtype: str, is_small: bool) -> Comparison:
    types = operands(dtype, 6, 70, 2, 70, 32) if is_small else operands(dtype, 40, 1100, 8, 1100, 64)
    return Comparison(Graph().op("waves", "Attention", CAUSAL, "f32", **types).json, tolerance(dtype))


def wgmma(is_small: bool) -> dict[str, Comparison]:
    return {
        "ragged-bf16": ragged("bf16", ("causal", "wide")),
        "ragged-f16": ragged("f16", ("masked", "decoding")),
        "waves": waves("f16", is_small),
    }


def mma(is_small: bool) -> dict[str, Comparison]:
    return wgmma(is_small) | {"ragged-tf32": ragged("tf32", ("causal",))}


def fma(is_small: bool) -> dict[str, Comparison]:
    return {"ragged": ragged("f32", ("causal", "masked", "decoding")), "waves": waves("f32", is_small)}


def gradient(dtype: str, heads: int, tokens: int | str, size: int) -> tuple[Graph, Tolerance]:
    """A key's gradient sums over all the queries, so its error is that of many weights."""
    types = operands(dtype, heads, tokens, heads // 2, tokens, size)
    graph = Graph().op("y", "Attention", CAUSAL | {"scale": 0.25}, "f32", **types)
    graph.json["inputs"]["dy"] = types["q"]
    graph.json["outputs"] = ["dq", "dk", "dv"]
    wanted = {"op": "heddle.Grad", "inputs": ["loss", ["y.q", "y.k", "y.v"]], "outputs": graph.json["outputs"]}
    graph.json["nodes"] += [node("Mul", ["y", "dy"], "loss"), wanted]
    return graph, Tolerance(rtol=4 * ROUNDING[dtype], atol=8 * (ROUNDING[dtype] + SOFTMAX_ERROR))


def chains(dtype: str, is_small: bool) -> dict[str, Comparison]:
    sizes = {"ragged": (2, 150, 40), "waves": (2, 70, 32) if is_small else (40, 1100, 64)}
    checks = {name: gradient(dtype, *each) for name, each in sizes.items()}
    return {name: Comparison(graph.json, tolerance) for name, (graph, tolerance) in checks.items()}
