"""The graphs for the configs of recurrences. Their states are integers, so every order of a sum gives one result."""

from checking.comparison import Comparison
from checking.graph import Graph

SCAN = (
    "h[b, t, d, n] = (select(t > 0, h[b, t - 1, d, n], 1) * rate[d, n] + u[b, t, d] * enter[b, t, n]) % 101; "
    "y[b, t, d] = sum(n: h[b, t, d, n] * enter[b, t, n])"
)
MIXING = "y[t, b, j] = (x[t, b, j] + select(t > 0, sum(k: y[t - 1, b, k] * w[k, j]), 0)) % 101"


def scan(batch: int | str, steps: int | str, width: int | str) -> Graph:
    """One thread can hold the smaller state, and the larger has work for a whole warp."""
    graph = Graph()
    for state in (16, 64):
        types = {"rate": f"i32[{width},{state}]", "enter": f"i32[{batch},{steps},{state}]"}
        graph.compute(f"scan{state}", SCAN, "f32", u=f"i32[{batch},{steps},{width}]", **types)
    return graph


def mixing(steps: int | str, batch: int | str) -> Graph:
    return Graph().compute("mixing", MIXING, x=f"i32[{steps},{batch},70]", w="i32[70,70]")


def lanes(is_small: bool) -> dict[str, Comparison]:
    waves = scan(1, 5, 300) if is_small else scan(8, 500, 3000)
    return {"ragged": Comparison(scan(2, 37, 45).json), "waves": Comparison(waves.json)}


def block(is_small: bool) -> dict[str, Comparison]:
    waves = mixing(2, 5) if is_small else mixing(200, 600)
    return {"ragged": Comparison(mixing(9, 3).json), "waves": Comparison(waves.json)}
