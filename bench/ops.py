#!/usr/bin/env python3
"""Times every built-in op on `cpu` beside ONNX Runtime, at a usual size and at ten times it.

It exits with 1 if a case could not run, or if the two disagree on its results.
"""

import argparse
import os
import sys
from collections.abc import Iterator

from measure import show_machine
from operators.case import Case
from operators.catalog import CASES, LEFT_OUT
from operators.contest import Times, contest

SCALES = (1, 10)
MOST_RATIO = 2
# The larger job may fall out of a cache, so growth is judged against ONNX Runtime's where that is above the job's.
# For the same reason, a job that takes at most this many times a plain copy of its bytes has not grown too fast.
MOST_EXCESS = 2
QUICK_COMPILE_MS = 200
SHORTEST_MS = 0.01  # A shorter time is mostly that of the call.
HEAD = f"{'':44}{'usual size':^27}{'ten times':^27}{'growth':^21}{'compile ms':^14}\n{'case':44}" + (
    f"{'ms':>10}{'ORT ms':>10}{'ratio':>7}" * 2 + f"{'job':>7}{'Heddle':>7}{'ORT':>7}{'usual':>7}{'ten':>7}"
)


def row(case: Case, usual: Times, large: Times) -> str:
    sizes = "".join(f"{times.heddle:10.3f}{times.peer:10.3f}{times.ratio:7.2f}" for times in (usual, large))
    growth = f"{case.growth:7g}{large.heddle / max(usual.heddle, 1e-6):7.1f}{large.peer / usual.peer:7.1f}"
    return f"{case.name:44}{sizes}{growth}{usual.compiling:7.0f}{large.compiling:7.0f}"


def misses(case: Case, usual: Times, large: Times) -> Iterator[str]:
    if any(times.ratio > MOST_RATIO and times.heddle > SHORTEST_MS for times in (usual, large)):
        yield f"takes {usual.ratio:.1f} and {large.ratio:.1f} times ONNX Runtime's time"
    growth = large.heddle / max(usual.heddle, SHORTEST_MS)
    waits_for_memory = large.heddle <= MOST_EXCESS * large.copying
    if growth > MOST_EXCESS * max(case.growth, large.peer / usual.peer) and not waits_for_memory:
        yield f"takes {growth:.0f} times as long for {case.growth:g} times the job"
    if large.compiling > max(MOST_EXCESS * usual.compiling, QUICK_COMPILE_MS):
        yield f"compiles in {usual.compiling:.0f} ms at the usual size and in {large.compiling:.0f} at the larger"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help="run only these ops' cases")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both runtimes")
    options = parser.parse_args()
    for op in set(options.ops) - {case.op for case in CASES}:
        parser.error(f"{op} has no case: {LEFT_OUT.get(op, 'it is not a built-in op')}")

    show_machine()
    print(f"threads: {options.threads}\n{HEAD}")
    chosen = [case for case in CASES if not options.ops or case.op in options.ops]
    named, failures = [], 0
    for case in chosen:
        try:
            usual, large = (contest(case.job(scale), case.agreement, options.threads) for scale in SCALES)
        except Exception as error:  # noqa: BLE001 (ONNX Runtime's errors have no narrower base.)
            failures += 1
            print(f"{case.name:44}FAILED: {error}", flush=True)
            continue
        print(row(case, usual, large), flush=True)
        if found := list(misses(case, usual, large)):
            named.append(f"{case.name} {', and '.join(found)}.")
    print(f"\nOf {len(chosen)} cases, {failures} failed and {len(named)} missed a goal.", *named, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
