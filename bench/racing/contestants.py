"""Heddle and its peers on the CPU, behind one interface.

This process stays small, since a child's peak memory starts from it.
"""

import json
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from measure import HEDDLE, run

from racing import kinds
from racing.report import Limits

BENCH = Path(__file__).resolve().parent.parent
# With glibc's defaults, a peer that allocates at each step is timed on page faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
OWN_ARENAS = ("heddle", "onnxruntime", "onnxruntime-genai", "openvino", "llama.cpp")
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(BENCH), os.environ.get("PYTHONPATH")])),
    "ORT_DISABLE_TELEMETRY": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"racing.{name}", *map(str, arguments)]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True).stdout


def measure_limits(threads: int) -> Limits:
    return Limits(**json.loads(output_of([str(HEDDLE.with_name("limits")), str(threads)])))


@dataclass
class Setting:
    name: str
    kind: str
    folder: Path
    threads: int


class Heddle:
    def __init__(self, setting: Setting) -> None:
        folder = setting.folder
        self.program = folder / "model.heddle"
        self.flags = ("-i", str(folder / "inputs.safetensors"), "--device=cpu")
        self.threads = setting.threads
        steps = f"--steps={kinds.checked_steps(setting.kind)}"
        flags = (*self.flags, f"--threads={self.threads}", steps, "-o", str(folder))
        graph = kinds.step_of("cpu", setting.kind, folder)
        run(HEDDLE, "compile", *graph, "--device=cpu", "-o", self.program)
        first = run(HEDDLE, "run", *graph, "--no-cache", *flags)
        self.cold_seconds, self.megabytes = first.seconds, first.megabytes
        self.compiled_seconds = run(HEDDLE, "run", self.program, *flags).seconds
        self.result = folder / ("loss.npy" if setting.kind in kinds.TRAINING else "y.npy")
        self.fastest_milliseconds = math.inf

    def time_steps(self, count: int, threads: int | None = None) -> float:
        flags = (f"--threads={threads or self.threads}", "--warmup=3", f"--runs={count}", "--json")
        report = json.loads(run(HEDDLE, "bench", self.program, *self.flags, *flags).output)
        self.fastest_milliseconds = min(self.fastest_milliseconds, report["min_ms"])
        return report["median_ms"]


class Peer:
    """It is stopped between its turns, so that its threads can't spin during another's."""

    def __init__(self, name: str, setting: Setting, module: str = "peers") -> None:
        self.log = setting.folder / f"{name}.log"
        command = script(module, name, "cpu", setting.name, setting.kind, setting.folder, setting.threads)
        environment = ENVIRONMENT | ({} if name in OWN_ARENAS else KEEP_MEMORY)
        start = time.perf_counter()
        with self.log.open("w") as log:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=log, text=True)
        self.megabytes = self.answer()
        self.cold_seconds = time.perf_counter() - start
        self.result = setting.folder / f"{name}.npy"

    def answer(self) -> float:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"a peer failed; see {self.log}")
        self.process.send_signal(signal.SIGSTOP)
        return float(line)

    def ask(self, request: str) -> float:
        self.process.send_signal(signal.SIGCONT)
        print(request, file=self.process.stdin, flush=True)
        return self.answer()

    def time_steps(self, count: int) -> float:
        return self.ask(str(count))

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
