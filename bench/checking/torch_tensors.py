"""Has torch_client.py pass PyTorch's CUDA tensors and streams to a program."""

import json
import sys
import tempfile
from pathlib import Path

from checking.case import Case, Skip, Trial
from checking.machine import Machine

GRAPH = {
    "inputs": {"x": "f32[rows,96]"},
    "nodes": [{"op": "Sub", "inputs": [1, "x"], "outputs": ["y"]}],
    "outputs": ["y"],
}
NO_PYTORCH = 77


def compare(trial: Trial) -> str:
    machine, folder = trial.machine, Path(tempfile.mkdtemp(dir=trial.scratch))
    if machine.is_emulated:
        raise Skip("PyTorch's CUDA tensors need a GPU")
    graph, program = folder / "graph.json", folder / "gpu.heddle"
    graph.write_text(json.dumps(GRAPH))
    trial.on_host("compile", graph, "--dim=rows=1..64", "--target", machine.target, "-o", program)
    client, bundle = Path(__file__).with_name("torch_client.py"), machine.bundle
    trial.timeout *= 3  # Importing PyTorch for the first time is slow.
    finished = trial.attempt(
        sys.executable, "-P", client, bundle / "python", bundle / "libheddle.so", machine.device, program
    )
    if finished.status == NO_PYTORCH:
        raise Skip("PyTorch with CUDA is not installed")
    trial.check(finished)
    return ""


def cases(_: Machine) -> list[Case]:
    return [Case("pytorch/tensors", compare, suits_sanitizer=False)]
