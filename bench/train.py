"""Races a transformer's training step against PyTorch eager's: each in its own process, with the same threads."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from measure import HEDDLE, ROOT, run, show, show_machine
from racing.contestants import ENVIRONMENT, KEEP_MEMORY

# Layers, width, heads, batch, tokens and words. Those of "emu" only try the GPU's race.
SIZES = {
    "cpu": {"small": (2, 64, 4, 8, 32, 256), "medium": (4, 256, 4, 8, 128, 4096)},
    "cuda": {"medium": (4, 256, 4, 8, 128, 4096), "gpt2": (12, 768, 12, 8, 1024, 50304)},
    "emu": {"tiny": (1, 32, 2, 2, 16, 64)},
}
CHECKED_STEPS = 5
TURN_MILLISECONDS = 1000


def be_peer(options: argparse.Namespace, threads: int) -> None:
    """With no steps to time, it leaves the training graph, its inputs and PyTorch's losses in the folder."""
    import torch
    import training
    from models import seeded
    from racing.peers import event_timer, host_timer

    torch.set_num_threads(threads)
    torch.backends.cuda.matmul.allow_tf32 = True
    device, folder = "cuda" if options.device == "cuda" else "cpu", options.folder
    model = seeded(lambda: training.transformer(*SIZES[options.device][options.names[0]]))
    if options.peer == 0:
        model.save_inputs(folder / "inputs.npz")
        training.export(model, folder / "model.onnx", "dynamo")
        run(HEDDLE, "grad", folder / "model.onnx", *training.ADAM, "-o", folder / "train.json")
    step = training.adam_step(model, device)
    np.save(folder / "expected.npy", [step().item() for _ in range(CHECKED_STEPS)])
    if options.peer > 0:
        print((event_timer if device == "cuda" else host_timer)(step, options.peer))


def race(name: str, device: str, folder: Path, threads: int, rounds: int) -> None:
    def peer(steps: int) -> str:
        command = [sys.executable, __file__, name, f"--device={device}", f"--folder={folder}", f"--peer={steps}"]
        return subprocess.run(
            command, env=ENVIRONMENT | KEEP_MEMORY, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def heddle(steps: int) -> float:
        report = json.loads(run(HEDDLE, "bench", *arguments, "--warmup=3", f"--runs={steps}", "--json").output)
        return report["device_ms" if device == "cuda" else "median_ms"]

    # On a GPU both sides round the operands of their products to TF32.
    precision, tolerance = ("f32", 1e-3) if device == "cpu" else ("tf32", 1e-2)
    flags = [f"--device={device}", f"--threads={threads}", f"--precision={precision}"]
    arguments = [str(folder / "train.json"), "-i", str(folder / "inputs.npz"), *flags]
    folder.mkdir(parents=True, exist_ok=True)
    peer(0)
    run(HEDDLE, "run", *arguments, f"--steps={CHECKED_STEPS}", "--collect=loss", "-o", folder)
    np.testing.assert_allclose(np.load(folder / "loss.npy"), np.load(folder / "expected.npy"), atol=tolerance)

    steps = max(3, min(200, int(TURN_MILLISECONDS / heddle(1))))
    turns = [(heddle(steps), float(peer(steps))) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    show(f"{name} transformer: Heddle's training step", ours, "ms")
    show(f"{name} transformer: PyTorch eager's", theirs, "ms")
    show(f"{name} transformer: speed over PyTorch eager", theirs / ours, "", least=None if device == "emu" else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="sizes; by default all of the device's")
    parser.add_argument("--device", choices=SIZES, default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/train")
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    if unknown := set(options.names) - set(SIZES[options.device]):
        parser.error(f"expected some of {', '.join(SIZES[options.device])}, found {', '.join(sorted(unknown))}")
    if options.peer is not None:
        be_peer(options, threads)
        return
    show_machine(options.device)
    for name in options.names or SIZES[options.device]:
        race(name, options.device, options.folder.resolve() / options.device / name, threads, options.rounds)


if __name__ == "__main__":
    main()
