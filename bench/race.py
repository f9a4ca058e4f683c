"""Races Heddle on the CPU against ONNX Runtime, OpenVINO, XLA and PyTorch: each in its own process, in turns."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from measure import ROOT, show_machine
from racing.contestants import Heddle, Peer, Setting, measure_limits, output_of, script
from racing.report import Limits, Result, show_goals, show_tables

PEERS = "onnxruntime,openvino,xla,eager,compiled"
# The kinds of workload that only some of those run.
OWN_PEERS = {"fused": "eager,compiled", "fused-train": "eager,compiled", "recurrent": "onnxruntime,openvino"}
TOLERANCE = 1e-4  # Relative L2.
TURN_MILLISECONDS = 250


def summarize(rounds: list[Limits]) -> Limits:
    """A shared machine's limits drift, so each round measures them, and the best rates count."""
    latency = statistics.median(each.nanoseconds for each in rounds)
    return Limits(max(each.gflops for each in rounds), max(each.gigabytes for each in rounds), latency)


def check_results(contestants: dict[str, Heddle | Peer]) -> None:
    errors = output_of(script("compare", *(each.result for each in contestants.values()))).split()
    for name, error in zip(list(contestants)[1:], map(float, errors), strict=True):
        if not error <= TOLERANCE:
            raise RuntimeError(f"Heddle and {name} differ by {error:.2g} (relative L2)")


def race(setting: Setting, peers: list[str], rounds: int) -> Result:
    setting.folder.mkdir(parents=True, exist_ok=True)
    if not (setting.folder / "facts.json").exists():
        output_of(script("workloads", "export", "cpu", setting.name, setting.folder))
    facts = json.loads((setting.folder / "facts.json").read_text())
    heddle = Heddle(setting)
    contestants: dict[str, Heddle | Peer] = {"heddle": heddle}
    with ExitStack() as stack:
        for name in peers:
            contestants[name] = stack.enter_context(closing(Peer(name, setting)))
        check_results(contestants)
        count = max(3, min(2000, int(TURN_MILLISECONDS / heddle.time_steps(1))))
        scales = setting.kind == "model" and setting.threads == 2
        times: dict[str, list[float]] = {name: [] for name in contestants}
        speedups, limits = [], []
        for _ in range(rounds):
            limits.append(measure_limits(setting.threads))
            # Just before Heddle's turn, so that the two see the same machine.
            alone = heddle.time_steps(count, threads=1) if scales else None
            for name, each in contestants.items():
                times[name].append(each.time_steps(count))
            if alone:
                speedups.append(alone / times["heddle"][-1])
    heddle.program.unlink()
    return Result(
        setting.name,
        setting.kind,
        facts["flops"],
        facts["bytes"],
        limits=summarize(limits),
        milliseconds={name: statistics.median(each) for name, each in times.items()},
        cold_seconds={name: each.cold_seconds for name, each in contestants.items()},
        megabytes={name: each.megabytes for name, each in contestants.items()},
        compiled_seconds=heddle.compiled_seconds,
        fastest_milliseconds=heddle.fastest_milliseconds,
        speed_over_one_thread=statistics.median(speedups) if speedups else None,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads; by default all")
    parser.add_argument("--peers", default=PEERS, help=f"some of {PEERS}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/race", help="keeps the exported workloads")
    options = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    kinds = json.loads(output_of(script("workloads", "list", "cpu")))
    if unknown := set(options.names) - set(kinds):
        parser.error(f"expected some of {', '.join(kinds)}, found {', '.join(sorted(unknown))}")

    show_machine()
    limits = measure_limits(threads)
    print(f"limits: {limits.gflops:.0f} GFLOP/s, {limits.gigabytes:.1f} GB/s", flush=True)
    print(f"the FMA peak over one thread's: {limits.gflops / measure_limits(1).gflops:.2f}", flush=True)
    results, failed = [], False
    for name in options.names or kinds:
        setting = Setting(name, kinds[name], options.folder.resolve() / "cpu" / name, threads)
        try:
            peers = [each for each in options.peers.split(",") if each in OWN_PEERS.get(setting.kind, PEERS).split(",")]
            results.append(race(setting, peers, options.rounds))
            print(
                name, *(f"{who} {time:.3g} ms" for who, time in results[-1].milliseconds.items()), sep="; ", flush=True
            )
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{name} FAILED: {error}", flush=True)
            failed = True
    show_tables(results)
    show_goals(results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
