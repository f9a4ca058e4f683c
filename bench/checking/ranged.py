"""Forces each config on a graph with ranged dims, and runs that one program at several sizes.

`cpu` compiles the graph for each size. The device takes three steps at each, so two of them are replayed, with the spare
blocks that a CUDA graph is recorded with. On the emulator only the last config of each family is tried.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from checking import attention, configs, products, quantised, recurrences, streams
from checking.case import Case, Trial
from checking.comparison import EXACT, Comparison, Tolerance
from checking.graph import Graph
from checking.machine import Machine

# A program serves each dim from 1 to its largest value. The last sizes give most kernels several waves of blocks.
SIZES = (
    {"p": 2, "m": 131, "n": 77, "h": 13, "w": 11},
    {"p": 1, "m": 1, "n": 1, "h": 1, "w": 1},
    {"p": 3, "m": 17, "n": 264, "h": 4, "w": 24},
    {"p": 9, "m": 2051, "n": 1032, "h": 57, "w": 65},
)

Check = tuple[Graph, Tolerance]


def tiles(dtype: str, has_any_operands: bool = False) -> Check:
    graph = (
        Graph()
        .compute("rows", products.BIASED, a=f"{dtype}[m,136]", b=f"{dtype}[72,136]", bias=f"{dtype}[72]")
        .compute("batched", products.LINEAR, a=f"{dtype}[p,m,72]", b=f"{dtype}[p,n,72]")
        .compute("depth", products.RESIDUAL, a=f"{dtype}[n,136]", b=f"{dtype}[n,72]", skip=f"{dtype}[136,72]")
    )
    if has_any_operands:
        graph.compute("odd", products.PLAIN, a=f"{dtype}[m,n]", b=f"{dtype}[n,w]")
        products.add_convolution(graph, "image", dtype, "p,24,h,w", stride=2)
    return graph, EXACT


def gather() -> Check:
    graph = products.add_convolution(Graph(), "image", "f16", "p,24,h,w", stride=2)
    return products.add_convolution(graph, "batch", "bf16", "p,24,13,11", stride=1), EXACT


def codes(dtype: str) -> Check:
    graph = quantised.add_codes(Graph(), "rows", dtype, "m", 24, 96, 4, "f32")
    return quantised.add_codes(graph, "bytes", "i8", "m", 20, 64, 4, "f32"), EXACT


def attend(dtype: str) -> Check:
    queries, keys, own = f"{dtype}[p,2,m,64]", f"{dtype}[p,1,n,64]", f"{dtype}[p,1,m,64]"
    graph = Graph().op("cross", "Attention", {"scale": attention.SCALE}, q=queries, k=keys, v=keys)
    return graph.op("causal", "Attention", attention.CAUSAL, q=queries, k=own, v=own), attention.tolerance(dtype)


def row() -> Check:
    graph = Graph().op("softmax", "Softmax", x="f32[m,n]").compute("centred", streams.CENTRED, x="bf16[m,520]")
    return graph, streams.REORDERED


def column() -> Check:
    graph = Graph().compute("odd", streams.COLUMN_SUMS, x="f32[m,n]")
    return graph.compute("aligned", streams.COLUMN_SUMS, x="bf16[m,136]"), EXACT


def vectors() -> Check:
    graph = Graph().compute("odd", streams.SCALED, x="f16[m,n]", gain="f16[n]", shift="f16[m]")
    return graph.compute("aligned", streams.SCALED, x="f32[m,72]", gain="f32[72]", shift="f32[m]"), EXACT


def transpose() -> Check:
    return Graph().compute("odd", streams.TURNED, x="f32[m,n]").compute("batch", streams.TURNED, x="f16[p,m,72]"), EXACT


def window() -> Check:
    attrs = {"group": 24, "pads": [1, 1, 1, 1]}
    return Graph().op("depthwise", "Conv", attrs, x="f16[p,24,h,w]", w="f16[24,1,3,3]"), EXACT


def plain() -> Check:
    graph, _ = vectors()
    graph.op("softmax", "Softmax", x="f32[m,n]").op("product", "MatMul", a="bf16[m,n]", b="bf16[n,w]")
    return graph, streams.REORDERED


# By the prefixes of configs.FAMILIES.
CHECKS: dict[str, Callable[[], Check]] = {
    "wgmma": partial(tiles, "bf16"),
    "attention-wgmma": partial(attend, "f16"),
    "gather": gather,
    "attention-mma": partial(attend, "bf16"),
    "mma": partial(tiles, "f16", has_any_operands=True),
    "codes-mma": partial(codes, "f16"),
    "codes-fma": partial(codes, "f32"),
    "row": row,
    "vectors": vectors,
    "transpose": transpose,
    "column": column,
    "window": window,
    "fma": partial(tiles, "f32", has_any_operands=True),
    "attention-fma": partial(attend, "f32"),
    "chain-mma": partial(attention.gradient, "f16", 2, "m", 32),
    "chain-fma": partial(attention.gradient, "f32", 2, "m", 32),
    "steps-block": lambda: (recurrences.mixing("h", "m"), EXACT),
    "steps": lambda: (recurrences.scan("p", "h", "m"), EXACT),
    "plain": plain,
}


def comparisons(check: Check, all_sizes: tuple[dict[str, int], ...]) -> list[Comparison]:
    graph, tolerance = check
    types = graph.json["inputs"].values()
    names = sorted({dim for type in types for dim in type.partition("[")[2].rstrip("]").split(",")} & set(SIZES[0]))
    common = Comparison(graph.json, tolerance, device_flags=("--steps=3",), stats={"replayed_steps": 2})
    ranges = tuple(f"--dim={name}=1..{max(sizes[name] for sizes in all_sizes)}" for name in names)
    return [replace(common, sizes=sizes, ranges=ranges) for sizes in all_sizes]


def at_each_size(config: str, family: configs.Family, sizes: list[Comparison], trial: Trial) -> str:
    remark = configs.force(config, family, sizes[0], trial)
    for comparison in sizes[1:]:
        comparison(trial, "--schedule", config)
    return f"{remark}, at {len(sizes)} sizes"


def cases(machine: Machine) -> list[Case]:
    """The sanitizer doesn't get the largest sizes, and the emulator gets only the first two sets."""
    found = []
    for family, own in configs.shared_out(machine.configs):
        sizes = comparisons(CHECKS[family.prefix](), SIZES[:2] if machine.is_emulated else SIZES)
        small = sizes[: len(SIZES) - 1]
        for config in own[-1:] if machine.is_emulated else own:
            found.append(Case(f"ranged/{config}/small", partial(at_each_size, config, family, small), config))
            if not machine.is_emulated:
                action = partial(configs.force, config, family, sizes[-1])
                found.append(Case(f"ranged/{config}/large", action, config, suits_sanitizer=False))
    return found
