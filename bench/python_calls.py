"""What it costs to call Heddle from Python: beside ONNX Runtime's `run`, and beside the command on the same inputs.

The two sides of each race take turns, and each is judged by its fastest turn.
"""

import argparse
import contextlib
import importlib
import itertools
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shipped
import sizes
from measure import HEDDLE, ROOT, run, show, show_machine

sys.path += [str(HEDDLE.parent / "python"), str(ROOT / "examples/smollm")]
heddle, chat = map(importlib.import_module, ["heddle", "chat"])

CALLS = 20_000
TOKENS = 128
Turn = Callable[[], float]  # It gives its seconds.


def timed(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def race(rounds: int, *turns: Turn) -> list[float]:
    best = [math.inf] * len(turns)
    for _ in range(rounds):
        best = [min(seconds, turn()) for seconds, turn in zip(best, turns, strict=True)]
    return best


def run_each(session: Any, steps: Iterable[Mapping[str, Any]]) -> None:
    for inputs in steps:
        session.run(inputs)


def command_seconds(program: str, folder: str, *flags: str) -> float:
    """One pass over the folder, without starting, loading or reading files."""
    report = run(HEDDLE, "bench", program, "--each", folder, "--warmup=1", "--runs=1", "--json", *flags).output
    return float(json.loads(report)["min_ms"]) / 1000


def tiny(rounds: int) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnx.parser
    import onnxruntime

    text = '<ir_version: 9, opset_import: ["": 17]> g (float[4] a, float[4] b) => (float[4] c) { c = Add(a, b) }'
    onnx.save(onnx.parser.parse_model(text), "add.onnx")
    ours, theirs = heddle.load("add.onnx", "cpu"), onnxruntime.InferenceSession("add.onnx")
    inputs = {"a": np.ones(4, np.float32), "b": np.arange(4, dtype=np.float32)}
    np.testing.assert_array_equal(ours.run(inputs)["c"], theirs.run(None, inputs)[0])

    def call_theirs() -> None:
        for _ in range(CALLS):
            theirs.run(None, inputs)

    turns = race(4 * rounds, partial(timed, run_each, ours, [inputs] * CALLS), partial(timed, call_theirs))
    us, them = (1e6 * seconds / CALLS for seconds in turns)
    show(f"a tiny call: {us:.2f} us, over ONNX Runtime's {them:.2f}", us / them, "", most=1)


def sentences(rounds: int) -> None:
    steps = sizes.write_sentences(Path("sentences"))
    dims = {"batch_size": (1, 8), "sequence_length": (1, 512)}
    heddle.compile(sizes.minilm_file(), "minilm.heddle", "cpu", dims)
    pair = [heddle.load("minilm.heddle", threads=1) for _ in range(2)]

    def both(work: Callable[[Any], object]) -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, pair))

    command = partial(command_seconds, "minilm.heddle", "sentences", "--threads=1")

    def two_commands() -> float:
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(lambda _: command(), range(2)))

    one, each, two, apart = race(
        rounds,
        partial(timed, run_each, pair[0], steps),
        command,
        partial(timed, both, partial(run_each, steps=steps)),
        two_commands,
    )
    show(f"{len(steps)} sentences: {1000 * one:.0f} ms, over --each's {1000 * each:.0f}", one / each, "", most=1.05)
    show("two sessions on two threads, over one", 2 * one / two, "", least=1.7)
    show("two processes over one, which is the machine's limit", 2 * each / apart, "")


def generation(rounds: int) -> None:
    """The command is given the tokens that the example sampled."""
    folder = shipped.prepare("smollm2-int4-last")
    prompt = chat.prompt_for("Tell me a story.", chat.Tokenizer.from_file(str(folder / "tokenizer.json")))
    heddle.compile(folder / "model.onnx", "smollm.heddle", "cpu", chat.DIMS)
    for threads in 1, 2:
        session = chat.start(folder / "model.onnx", "cpu", threads)

        def answer(session: Any = session) -> list[int]:
            return list(itertools.islice(chat.generate(session, prompt, 0.7, 0), TOKENS))

        steps = Path(f"tokens{threads}")
        steps.mkdir()
        for i, ids in enumerate([prompt, *([token] for token in answer()[:-1])]):
            np.savez(steps / f"{i:03}.npz", input_ids=[ids], attention_mask=np.ones((1, len(prompt) + i), np.int64))
        flags = ["--carry=present.*=past_key_values.*", f"--threads={threads}"]
        ours, command = race(
            rounds, partial(timed, answer), partial(command_seconds, "smollm.heddle", str(steps), *flags)
        )
        what = f"SmolLM2, {threads} thread(s): {TOKENS / ours:.0f} tokens/s, over {TOKENS / command:.0f}"
        show(what, command / ours, "", least=0.9)


def main() -> None:
    parts = {part.__name__: part for part in (tiny, sentences, generation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts), help="the parts to run")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each side gets (default: 5)")
    arguments = parser.parse_args()
    show_machine()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
