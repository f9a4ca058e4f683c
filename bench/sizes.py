"""What it costs to leave sizes open until a program runs.

One program for a model's whole range is timed against programs that are each compiled for one size. They take turns,
and each is judged by its fastest step. The part "sentences" times one pass over 300 inputs beside ONNX Runtime.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from measure import HEDDLE, run, show, show_machine
from minilm import REPOSITORY, REVISION
from racing.compare import relative_error

Size = tuple[int, ...]
Inputs = dict[str, Any]

MOST_ERROR = 1e-4
TURN_MS = 150  # How long a program is timed for in each round, if its step is shorter.
SENTENCES = 300


@dataclass
class Subject:
    write: Callable[[], Path]  # Gives the model's ONNX file.
    ranges: dict[str, str]
    inputs: Callable[[Size], Inputs]
    sizes: list[Size]  # Each has a value for each range.
    fixed: tuple[str, ...] = ()  # Flags for the file's other dims.


def minilm_file() -> Path:
    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx", revision=REVISION))


def resnet_file(layers: int, *dims: str) -> Path:
    import models

    path = Path(f"resnet{layers}.onnx")
    models.resnet(layers).export(path, "torchscript", dims)
    return path


def tokens(size: Size) -> Inputs:
    ids = np.random.default_rng(size).integers(1000, 30000, size)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def images(*shape: int) -> Inputs:
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


SUBJECTS = {
    "minilm": Subject(
        minilm_file,
        {"batch_size": "1..8", "sequence_length": "1..512"},
        tokens,
        [(1, 1), (1, 3), (1, 7), (1, 16), (1, 37), (3, 19), (1, 128), (2, 301), (8, 64), (8, 512)],
    ),
    "resnet50": Subject(
        partial(resnet_file, 50, "batch"),
        {"batch": "1..32"},
        lambda size: images(*size, 3, 224, 224),
        [(1,), (2,), (5,), (32,)],
    ),
    "resnet18": Subject(
        partial(resnet_file, 18, "batch", "channels", "height", "width"),
        {"height": "32..640", "width": "32..640"},
        lambda size: images(1, 3, *size),
        [(32, 32), (33, 47), (64, 64), (97, 131), (224, 224), (375, 500), (640, 640)],
        ("--dim=batch=1", "--dim=channels=3"),
    ),
}


@dataclass
class Contest:
    subject: Subject
    model: Path
    threads: int
    rounds: int

    def heddle(self, *arguments: str | Path) -> str:
        return run(HEDDLE, *arguments, f"--threads={self.threads}").output

    def compile(self, program: str, size: Size | None = None) -> float:
        """Compiles for one size, or for the whole range. Returns the seconds that it took."""
        ranges = self.subject.ranges
        dims = [f"--dim={name}={value}" for name, value in zip(ranges, size or ranges.values(), strict=True)]
        start = time.perf_counter()
        self.heddle("compile", self.model, *dims, *self.subject.fixed, "--target=cpu", "--no-cache", "-o", program)
        return time.perf_counter() - start

    def fastest_ms(self, program: str, runs: int, *inputs: str) -> float:
        report = self.heddle("bench", program, *inputs, "--warmup=1", f"--runs={runs}", "--json")
        return float(json.loads(report)["min_ms"])

    def output_of(self, program: str) -> Path:
        self.heddle("run", program, "-i", "inputs.npz", "-o", f"{program}.out")
        [output] = Path(f"{program}.out").iterdir()
        return output


def check_error(what: str, error: float) -> None:
    if not error < MOST_ERROR:
        sys.exit(f"{what}: the relative L2 error is {error:.2g}")


def speed_at(contest: Contest, size: Size) -> float:
    """The ranged program's speed, as a share of the fixed one's."""
    name = "x".join(map(str, size))
    np.savez("inputs.npz", **contest.subject.inputs(size))
    check_error(name, relative_error(contest.output_of("ranged.heddle"), contest.output_of("fixed.heddle")))
    best = {"fixed.heddle": math.inf, "ranged.heddle": math.inf}
    for _ in range(contest.rounds):
        runs = max(1, round(TURN_MS / min(best.values())))
        for program, ms in best.items():
            best[program] = min(ms, contest.fastest_ms(program, runs, "-i", "inputs.npz"))
    fixed, ranged = best.values()
    show(f"  {name:9}{ranged:9.2f} ms, against {fixed:.2f}", fixed / ranged, "")
    return fixed / ranged


def weight_bytes(model: Path) -> int:
    import onnx

    return sum(onnx.numpy_helper.to_array(weight).nbytes for weight in onnx.load(model).graph.initializer)


def race_fixed_programs(contest: Contest, sizes: list[Size]) -> None:
    ranged_seconds = contest.compile("ranged.heddle")
    fixed_seconds, speeds = [], []
    for size in sizes:
        fixed_seconds.append(contest.compile("fixed.heddle", size))
        speeds.append(speed_at(contest, size))
    show("  its speed over theirs, in geometric mean", statistics.geometric_mean(speeds), "", least=0.9)
    show("  the worst", min(speeds), "", least=0.75)
    show("  its bytes over its weights'", os.path.getsize("ranged.heddle") / weight_bytes(contest.model), "", most=1.1)
    usual = statistics.median(fixed_seconds)
    show(f"  compiling in {ranged_seconds:.2f} s, over their median {usual:.2f} s", ranged_seconds / usual, "", most=4)


def write_sentences(folder: Path) -> list[Inputs]:
    """Their lengths are log-normal, as in prose: half have under 20 tokens, and a few have over 60."""
    lengths = np.random.default_rng(0).lognormal(math.log(20), 0.6, SENTENCES).round().clip(3, 512)
    sentences = [tokens((1, int(length))) for length in lengths]
    folder.mkdir()
    for number, sentence in enumerate(sentences):
        np.savez(folder / f"{number:03}.npz", **sentence)
    return sentences


def race_onnx_runtime(contest: Contest) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnxruntime
    from safetensors.numpy import load_file

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = contest.threads
    session = onnxruntime.InferenceSession(contest.model, options, providers=["CPUExecutionProvider"])
    sentences = write_sentences(Path("sentences"))
    contest.compile("ranged.heddle")
    contest.heddle("run", "ranged.heddle", "--each", "sentences", "-o", "embeddings")
    for path, sentence in zip(sorted(Path("embeddings").iterdir()), sentences, strict=True):
        [found], [expected] = load_file(path).values(), session.run(None, sentence)
        check_error(path.name, float(np.linalg.norm(found - expected) / np.linalg.norm(expected)))

    ours = theirs = math.inf
    for _ in range(contest.rounds):
        start = time.perf_counter()
        for sentence in sentences:
            session.run(None, sentence)
        theirs = min(theirs, 1000 * (time.perf_counter() - start))
        ours = min(ours, contest.fastest_ms("ranged.heddle", 1, "--each", "sentences"))
    show(f"  ONNX Runtime's {theirs:.0f} ms, over Heddle's {ours:.0f} ms", theirs / ours, "", least=1.15)


def parse_arguments() -> argparse.Namespace:
    parts = [*SUBJECTS, "sentences"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=lambda text: tuple(map(int, text.split("x"))),
        help="in place of one model's own: 2x50 for minilm, 4 for resnet50, 240x320 for resnet18",
    )
    parser.add_argument("--threads", type=int, default=1, help="for compiling and running (default: 1)")
    parser.add_argument("--rounds", type=int, default=2, help="how many turns each program gets (default: 2)")
    arguments = parser.parse_args()
    if arguments.sizes:
        if len(arguments.only) != 1 or arguments.only[0] not in SUBJECTS:
            parser.error("--sizes needs --only with one model")
        dims = SUBJECTS[arguments.only[0]].ranges
        if any(len(size) != len(dims) for size in arguments.sizes):
            parser.error(f"each size must be {'x'.join(dims).upper()}")
    return arguments


def race(part: str, arguments: argparse.Namespace) -> None:
    subject = SUBJECTS["minilm" if part == "sentences" else part]
    contest = Contest(subject, subject.write(), arguments.threads, arguments.rounds)
    if part == "sentences":
        print(f"{SENTENCES} sentences through MiniLM, one at a time")
        race_onnx_runtime(contest)
    else:
        ranges = ", ".join(f"{name} {values}" for name, values in subject.ranges.items())
        print(f"one program of {part} for {ranges}, against one for each size")
        race_fixed_programs(contest, arguments.sizes or subject.sizes)


def main() -> None:
    arguments = parse_arguments()
    show_machine()
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            race(part, arguments)


if __name__ == "__main__":
    main()
