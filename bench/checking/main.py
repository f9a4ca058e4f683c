"""Tests every config, and the runtime around them, on one device. The exit status is 1 if a case failed, 2 if none
could start, and 3 if time ran out with no failure."""

import argparse
import os
import re
import resource
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from checking import bits, c_api, configs, foreign, golden, ranged, runtime, torch_tensors, workloads
from checking.case import FAILED, NO_TIME, Case, Trial, try_case
from checking.machine import Machine, Unusable, survey
from checking.process import Deadline, OutOfTime
from checking.report import Report
from checking.sanitizer import Sanitizer
from checking.selection import matches

CORES = len(os.sched_getaffinity(0))
DEVICE = re.compile(r"cuda(:\d+)?|emu(:\w+)?")
CLOSING_SECONDS = 2  # For killing what is running and writing the report.


def all_cases(machine: Machine) -> list[Case]:
    """The most valuable come first."""
    groups = (runtime, c_api, torch_tensors, configs, ranged, foreign, bits, golden, workloads)
    cases = [case for group in groups for case in group.cases(machine)]
    return cases + Sanitizer().cases(cases)


def parse_arguments(bundle: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a case or a group, such as configs, memcheck or '*/wgmma-*'")
    add("--device", default="cuda", metavar="D", help="cuda[:N] or emu[:ARCH]; the default is cuda")
    add("--out", type=Path, default=bundle / "results", metavar="DIR", help="the folder for run.json and run.log")
    add("--seconds", type=float, default=480, metavar="N", help="the limit for the whole run; the default is 480")
    add("--timeout", type=float, metavar="N", help="the limit for one process: 30 s on a GPU, and 120 s on emu")
    add("--jobs", type=int, default=CORES, metavar="N", help="cases at once; the default is one for each core")
    add("--list", action="store_true", help="print the names of the cases, and run nothing")
    arguments = parser.parse_intermixed_args()
    if arguments.names and DEVICE.fullmatch(arguments.names[0]):
        arguments.device = arguments.names.pop(0)
    if not DEVICE.fullmatch(arguments.device):
        parser.error(f"--device: expected cuda[:N] or emu[:ARCH], found '{arguments.device}'")
    if arguments.jobs < 1:
        parser.error(f"--jobs: expected 1 or more, found {arguments.jobs}")
    return arguments


def choose(cases: list[Case], patterns: list[str]) -> list[Case]:
    for pattern in patterns:
        if not any(matches(case.name, pattern) for case in cases):
            raise Unusable(f"no case or group is named '{pattern}'; --list prints the names")
    return [case for case in cases if any(matches(case.name, pattern) for pattern in patterns or ["*"])]


def prepare_environment(bundle: Path) -> None:
    os.environ.pop("HEDDLE_PRECISION", None)
    os.environ["HEDDLE_THREADS"] = str(max(1, CORES // 4))
    # With these caches, a kernel is compiled once for all the sanitizer's tools and for any later run.
    os.environ.setdefault("HEDDLE_CACHE_DIR", str(bundle / "cache"))
    os.environ.setdefault("CUDA_CACHE_PATH", str(bundle / "driver-cache"))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def run_cases(report: Report, arguments: argparse.Namespace, deadline: Deadline) -> None:
    timeout = arguments.timeout or (120 if report.machine.is_emulated else 30)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        trials = [(case, Trial(report.machine, Path(scratch), timeout, deadline)) for case in report.chosen]
        running = {pool.submit(try_case, case, trial): (case, trial) for case, trial in trials}
        try:
            for future in as_completed(running):
                case, trial = running[future]
                report.add(case, future.result(), trial.log)
        finally:
            deadline.expire()
    report.save()


def main(bundle: Path) -> int:
    arguments = parse_arguments(bundle)
    deadline = Deadline(arguments.seconds - CLOSING_SECONDS)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: deadline.expire())
    prepare_environment(bundle)
    try:
        machine = survey(bundle, arguments.device, deadline)
        cases = all_cases(machine)
        chosen = choose(cases, arguments.names)
    except (Unusable, OutOfTime) as error:
        print(f"run: error: {str(error) or 'time ran out before the first case'}", file=sys.stderr)
        return 2
    if arguments.list:
        print("\n".join(case.name for case in chosen))
        return 0

    print(f"{machine.facts['heddle']} on {machine.facts['card']}: {len(chosen)} cases", flush=True)
    report = Report(arguments.out, machine, chosen, [case.name for case in cases])
    run_cases(report, arguments, deadline)
    print(report.summary())
    return 1 if report.having(FAILED) else 3 if report.having(NO_TIME) else 0
