"""RMS norm written as `compute`, beside the built-in op: its time on the CPU, and its launches on a GPU."""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import HEDDLE, run, show, show_machine

ROUNDS = 15
SHAPES = ((1024, 4096), (3001, 777))
EPSILON = 1e-5
CUSTOM = {
    "inputs": ["x", "gain"],
    "outputs": ["y"],
    "compute": ["ms[...] = mean(k: x[..., k] ** 2)", f"y[..., j] = x[..., j] * rsqrt(ms[...] + {EPSILON}) * gain[j]"],
}


def write_graph(op: str) -> str:
    graph = {
        "inputs": {"x": "f32[rows,columns]", "gain": "f32[columns]"},
        "ops": {"acme.RmsNorm": CUSTOM},
        "nodes": [{"op": op, "inputs": ["x", "gain"], "outputs": ["y"]}],
        "outputs": ["y"],
    }
    Path(f"{op}.json").write_text(json.dumps(graph), encoding="utf-8")
    return f"{op}.json"


def check(graph: str, device: str, expected: np.ndarray) -> int:
    """The launches of a run, whose result must be right."""
    run(HEDDLE, "run", graph, "-i", "inputs.npz", "--device", device, "-o", "out", "--stats", "stats.json")
    if not np.allclose(np.load("out/y.npy"), expected, rtol=1e-4, atol=1e-5):
        sys.exit(f"{graph} is wrong on {device}")
    return int(json.loads(Path("stats.json").read_text(encoding="utf-8"))["launches"])


def milliseconds(graph: str) -> float:
    report = run(HEDDLE, "bench", graph, "-i", "inputs.npz", "--device", "cpu", "--warmup=20", "--runs=100", "--json")
    return float(json.loads(report.output)["median_ms"])


def main() -> None:
    show_machine()
    custom, built_in = write_graph("acme.RmsNorm"), write_graph("RMSNormalization")
    random = np.random.default_rng(0)
    for rows, columns in SHAPES:
        x, gain = random.standard_normal((rows, columns), np.float32), random.standard_normal(columns, np.float32)
        np.savez("inputs.npz", x=x, gain=gain)
        expected = x / np.sqrt(np.mean(x.astype(np.float64) ** 2, axis=1, keepdims=True) + EPSILON) * gain
        for graph in (custom, built_in):
            check(graph, "cpu", expected)
        ratio = statistics.median(milliseconds(custom) / milliseconds(built_in) for _ in range(ROUNDS))
        show(f"{rows}x{columns}: its time over the built-in op's", ratio, "x", most=1.05)
        show(f"{rows}x{columns}: its launches on a GPU", check(custom, "emu", expected), "", most=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
