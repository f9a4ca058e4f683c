"""Races Heddle against ONNX Runtime, XLA and PyTorch: each in its own process with the same threads, in turns."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from measure import HEDDLE, ROOT, show_machine
from racing.contestants import Heddle, Peer, Setting, output_of, script
from racing.report import Limits, Result, show_cpu_goals, show_gpu_goals, show_tables

# On a GPU, eager's products are cuBLAS, and "flash" is eager held to FlashAttention-2.
PEERS = {"cpu": "onnxruntime,xla,eager,compiled", "cuda": "eager,flash,compiled,xla", "emu": "eager,flash,xla"}
# Relative L2. Two correct bf16 runs of a deep model differ by a few hundredths.
TOLERANCES = {"cpu": 1e-4, "cuda": 5e-2, "emu": 5e-2}
TURN_MILLISECONDS = 250


def measure_limits(suite: str, threads: int) -> Limits:
    command = script("gpu_limits") if suite == "cuda" else [str(HEDDLE.with_name("limits")), str(threads)]
    return Limits(**json.loads(output_of(command)))


def summarize(rounds: list[Limits]) -> Limits:
    """A shared machine's limits drift, so each round measures them, and the best rates count."""
    latency = statistics.median(each.nanoseconds for each in rounds)
    return Limits(max(each.gflops for each in rounds), max(each.gigabytes for each in rounds), latency)


def check_results(contestants: dict[str, Heddle | Peer], tolerance: float) -> None:
    errors = output_of(script("compare", *(each.result for each in contestants.values()))).split()
    for name, error in zip(list(contestants)[1:], map(float, errors), strict=True):
        if not error <= tolerance:
            raise RuntimeError(f"Heddle and {name} differ by {error:.2g} (relative L2)")


def race(setting: Setting, peers: list[str], rounds: int) -> Result:
    setting.folder.mkdir(parents=True, exist_ok=True)
    if not (setting.folder / "facts.json").exists():
        output_of(script("workloads", "export", setting.suite, setting.name, setting.folder))
    facts = json.loads((setting.folder / "facts.json").read_text())
    heddle = Heddle(setting)
    contestants: dict[str, Heddle | Peer] = {"heddle": heddle}
    with ExitStack() as stack:
        for name in peers:
            if name != "flash" or facts["kind"] == "attention":
                contestants[name] = stack.enter_context(closing(Peer(name, setting)))
        check_results(contestants, TOLERANCES[setting.suite])
        count = max(3, min(2000, int(TURN_MILLISECONDS / heddle.time_steps(1))))
        scales = setting.suite == "cpu" and facts["kind"] == "model" and setting.threads == 2
        times: dict[str, list[float]] = {name: [] for name in contestants}
        speedups, limits = [], []
        for _ in range(rounds):
            if setting.suite != "emu":
                limits.append(measure_limits(setting.suite, setting.threads))
            # Just before Heddle's turn, so that the two see the same machine.
            alone = heddle.time_steps(count, threads=1) if scales else None
            for name, each in contestants.items():
                times[name].append(each.time_steps(count))
            if alone:
                speedups.append(alone / times["heddle"][-1])
    heddle.program.unlink()
    return Result(
        setting.name,
        **facts,
        limits=summarize(limits) if limits else None,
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
    parser.add_argument("--device", choices=PEERS, default="cpu", help="emu only tries the GPU's race at tiny sizes")
    parser.add_argument("--peers", help="some of " + ", ".join(dict.fromkeys(",".join(PEERS.values()).split(","))))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/race", help="keeps the exported workloads")
    options = parser.parse_args()
    suite, threads = options.device, len(os.sched_getaffinity(0))

    show_machine(suite)
    if suite != "emu":
        limits = measure_limits(suite, threads)
        print(f"limits: {limits.gflops:.0f} GFLOP/s, {limits.gigabytes:.1f} GB/s", flush=True)
    if suite == "cpu":
        print(f"the FMA peak over one thread's: {limits.gflops / measure_limits(suite, 1).gflops:.2f}", flush=True)
    results, failed = [], False
    for name in options.names or output_of(script("workloads", "list", suite)).split():
        setting = Setting(suite, name, options.folder.resolve() / suite / name, threads)
        try:
            results.append(race(setting, (options.peers or PEERS[suite]).split(","), options.rounds))
            print(
                name, *(f"{who} {time:.3g} ms" for who, time in results[-1].milliseconds.items()), sep="; ", flush=True
            )
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{name} FAILED: {error}", flush=True)
            failed = True
    if suite != "emu":
        show_tables(results)
        (show_cpu_goals if suite == "cpu" else show_gpu_goals)(results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
