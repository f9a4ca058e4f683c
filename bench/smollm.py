"""Tokens a second of SmolLM2-135M-Instruct on the CPU, against ONNX Runtime.

Both run the ordinary export of examples/smollm, in turns and from the same loop, and must choose the same tokens. Each
time covers the prompt and all the tokens. The first run downloads and exports the model.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import HEDDLE, ROOT, run, show, show_machine
from racing.session import Session

EXAMPLE = ROOT / "examples/smollm"
MODEL = EXAMPLE / "onnx/model.onnx"
SIZES = ("--dim=batch=1", "--dim=past=0..2048@256", "--dim=tokens=1..512@1")
# "Explain in detail how a loom weaves cloth.", as a turn of a chat.
PROMPT = [1, 4093, 198, 36971, 281, 2202, 638, 253, 39621, 392, 2080, 11244, 30, 2, 198, 1, 520, 9531, 198]
VOCABULARY = 49152
CACHES = {
    f"present.{layer}.{part}": f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")
}
EMPTY_CACHES = dict.fromkeys(CACHES.values(), np.zeros((1, 3, 0, 64), np.float32))

# Runs one step and gives its logits. An input that is left out is a cache, which the step before has made.
Step = Callable[[dict[str, np.ndarray]], np.ndarray]


def heddle(program: Path) -> Step:
    session = Session(program, "cpu")
    for output, name in CACHES.items():
        session.carry(output, name)

    def step(inputs: dict[str, np.ndarray]) -> np.ndarray:
        for name, value in inputs.items():
            session.bind_array(name, value)
        session.run(1)
        return session.first_output().reshape(1, -1, VOCABULARY)

    return step


def onnx_runtime(model: Path) -> Step:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    caches: dict[str, np.ndarray] = {}

    def step(inputs: dict[str, np.ndarray]) -> np.ndarray:
        logits, *present = session.run(["logits", *CACHES], caches | inputs)
        caches.update(zip(CACHES.values(), present, strict=True))
        return logits

    return step


def generate(step: Step, prompt: list[int], count: int) -> list[int]:
    tokens, past = list(prompt), 0
    for _ in range(count):
        inputs = {
            "input_ids": np.array([tokens[past:]], np.int64),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(past, len(tokens), dtype=np.int64)[None],
        }
        logits = step(inputs if past > 0 else inputs | EMPTY_CACHES)
        past = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def race(program: Path, count: int, rounds: int) -> None:
    compiling = run(HEDDLE, "compile", MODEL, *SIZES, "--device=cpu", "--no-cache", "-o", program)
    show("SmolLM2: Heddle compiles it in", compiling.seconds, "s")
    steps = {"ONNX Runtime": onnx_runtime(MODEL), "Heddle": heddle(program)}
    times: dict[str, list[float]] = {name: [] for name in steps}
    for step in steps.values():
        generate(step, PROMPT, 2)
    for _ in range(rounds):
        chosen = []
        for name, step in steps.items():
            start = time.perf_counter()
            chosen.append(generate(step, PROMPT, count))
            times[name].append(time.perf_counter() - start)
        if chosen[0] != chosen[1]:
            sys.exit("Heddle and ONNX Runtime chose different tokens")
    speeds = {name: count / statistics.median(each) for name, each in times.items()}
    for name, speed in speeds.items():
        show(f"SmolLM2 tokens a second, {name}", speed, "")
    show("Heddle's over ONNX Runtime's", speeds["Heddle"] / speeds["ONNX Runtime"], "x", least=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    show_machine()
    if not MODEL.exists():
        run(sys.executable, EXAMPLE / "export.py")
    with tempfile.TemporaryDirectory() as folder:
        race(Path(folder) / "smollm.heddle", options.tokens, options.rounds)


if __name__ == "__main__":
    main()
