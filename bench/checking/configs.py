"""Forces each config that the binary has on the graphs of its family."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from checking import attention, products, quantised, recurrences, streams
from checking.case import Case, Failure, Skip, Trial
from checking.comparison import Comparison
from checking.machine import Machine


@dataclass(frozen=True)
class Family:
    """The configs whose names are `prefix`, or start with it and a hyphen, and that no earlier family has taken."""

    prefix: str
    graphs: Callable[[bool], dict[str, Comparison]]  # It is told whether to keep `waves` small, for the emulator.
    only_target: str = ""


# Those that lean most on the hardware come first.
FAMILIES = [
    Family("wgmma", products.wgmma, "sm_90a"),
    Family("attention-wgmma", attention.wgmma, "sm_90a"),
    Family("gather", products.gather, "sm_90a"),
    Family("attention-mma", attention.mma),
    Family("mma", products.mma),
    Family("chain-mma", partial(attention.chains, "f16")),
    Family("codes-mma", quantised.mma_codes),
    Family("codes-fma", quantised.fma_codes),
    Family("row", streams.row),
    Family("vectors", streams.vectors),
    Family("transpose", streams.transpose),
    Family("column", streams.column),
    Family("window", streams.window),
    Family("fma", products.fma),
    Family("attention-fma", attention.fma),
    Family("chain-fma", partial(attention.chains, "f32")),
    Family("steps-block", recurrences.block),
    Family("steps", recurrences.lanes),
    Family("plain", streams.plain),
]


def shared_out(configs: list[str]) -> Iterator[tuple[Family, list[str]]]:
    """Each family, with its own configs."""
    for family in FAMILIES:
        own = [config for config in configs if f"{config}-".startswith(f"{family.prefix}-")]
        configs = [config for config in configs if config not in own]
        yield family, own


def force(config: str, family: Family, comparison: Comparison, trial: Trial) -> str:
    target = trial.machine.target
    if family.only_target not in ("", target):
        raise Skip(f"it needs {family.only_target}")
    # A kernel that can't take the forced config silently gets its usual one.
    prepared = comparison.prepare(trial)
    flags = (*prepared.constants, *comparison.ranges, "--target", target, "--schedule", config)
    loops = trial.on_host("compile", prepared.graph, *flags, "--emit=loops")
    used = re.findall(r"^kernel \S+ \(([^,)]+)", loops, re.MULTILINE)
    if config not in used:
        raise Failure(f"not reached: the kernels took {', '.join(sorted(set(used)))}")
    comparison(trial, "--schedule", config)
    return f"{used.count(config)} of {len(used)} kernels took it"


def lacks_family(_: Trial) -> str:
    raise Failure("not reached: no family in bench/checking/configs.py has graphs for it")


def cases(machine: Machine) -> list[Case]:
    """The families take turns, so that a run that is cut short has tried some of each. All ragged shapes come first."""
    by_family = []
    for family, own in shared_out(machine.configs):
        graphs = family.graphs(machine.is_emulated)
        by_family.append(
            [
                Case(f"configs/{config}/{name}", partial(force, config, family, comparison), config, name != "waves")
                for config in reversed(own)  # The largest tile is the last of its family.
                for name, comparison in graphs.items()
                if name != "bytes" or not machine.is_emulated or config == own[0]  # Other tests give it the others.
            ]
        )
    found = [case for turn in itertools.zip_longest(*by_family) for case in turn if case]
    covered = {case.config for case in found}
    orphans = [
        Case(f"configs/{name}/ragged", lacks_family, name, False) for name in machine.configs if name not in covered
    ]
    return orphans + sorted(found, key=lambda case: case.name.endswith("/waves"))
