"""Runs one job in Heddle and in ONNX Runtime, checks that they agree, and times them."""

import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from measure import HEDDLE, run

from operators.case import Agreement, Job

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime  # It reads the variable as it loads.

SECONDS = 0.05  # For timing each side, unless the fewest steps take longer.
FEWEST_STEPS, MOST_STEPS = 3, 200
TOLERANCE = 1e-3  # Of the largest value in the result. It shows that both did the same job; the tests judge accuracy.


class Disagreement(Exception):
    pass


@dataclass
class Times:
    """In milliseconds. A step's time is that of the fastest, and leaves out copying the inputs and outputs."""

    heddle: float
    peer: float
    compiling: float
    copying: float  # A plain copy that reads and writes as many bytes as the inputs and outputs have.

    @property
    def ratio(self) -> float:
        return self.heddle / self.peer


def check(name: str, found: np.ndarray, expected: np.ndarray, agreement: Agreement) -> None:
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        raise Disagreement(f"{name} is {found.dtype}{found.shape}, and not {expected.dtype}{expected.shape}")
    if agreement == "distribution":
        error = max(abs(found.mean() - expected.mean()), abs(found.std() - expected.std()))
        allowed = 6 * expected.std() * (2 / expected.size) ** 0.5  # Six standard errors of a difference of means.
    elif np.array_equal(found, expected):
        return
    else:
        error = np.abs(found.astype(np.float64) - expected).max()
        allowed = TOLERANCE * np.abs(expected).max() if expected.dtype.kind == "f" else agreement == "within one"
    if not error <= allowed:
        raise Disagreement(f"{name} differs by {error:.3g}, and may by {allowed:.3g}")


def steps_for(milliseconds: float) -> int:
    return max(FEWEST_STEPS, min(MOST_STEPS, int(SECONDS * 1000 / milliseconds)))


def run_peer(job: Job, threads: int) -> tuple[dict[str, np.ndarray], float]:
    """The session ends here, so that its threads don't spin while Heddle is timed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(job.model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in job.model.graph.output]
    binding = session.io_binding()
    for name, array in job.inputs.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    for name in names:
        binding.bind_output(name)

    def step() -> float:
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        return (time.perf_counter() - start) * 1000

    first = step()
    outputs = dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))
    return outputs, min(step() for _ in range(steps_for(first)))


def time_copy(size: int, threads: int) -> float:
    pairs = [(np.ones(size // threads, np.uint8), np.ones(size // threads, np.uint8)) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:

        def step() -> float:
            start = time.perf_counter()
            list(pool.map(lambda pair: np.copyto(*pair), pairs))
            return (time.perf_counter() - start) * 1000

        return min(step() for _ in range(steps_for(step())))


def contest(job: Job, agreement: Agreement, threads: int) -> Times:
    expected, peer = run_peer(job, threads)
    if threads > 1:
        # On several threads, ONNX Runtime's ScatterND loses some of the updates that go to one place.
        expected, _ = run_peer(job, 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(job.model.SerializeToString())
        inputs: dict[str, Any] = job.inputs
        np.savez(folder / "inputs.npz", **inputs)
        arguments = [str(folder / "model.onnx"), "--device=cpu", f"--threads={threads}", "--no-cache"]
        arguments += ["-i", str(folder / "inputs.npz")] if inputs else []
        run(HEDDLE, "run", *arguments, "-o", folder / "outputs")
        for output, array in expected.items():
            check(output, np.load(folder / f"outputs/{output}.npy"), array, agreement)
        report = json.loads(
            run(HEDDLE, "bench", *arguments, "--json", "--warmup=1", f"--runs={steps_for(peer)}").output
        )
    moved = sum(array.nbytes for array in (*job.inputs.values(), *expected.values()))
    return Times(report["min_ms"], peer, report["compile_ms"], time_copy(moved // 2, threads))
