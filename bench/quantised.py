"""Races shipped models on the CPU against ONNX Runtime and OpenVINO, and quantised ones against their f32 forms too.

Each contestant has its own process and the same threads, and is held to the arithmetic that the model asks for.
"""

import argparse
import json
import math
import os
import statistics
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import shipped
from measure import ROOT, show, show_machine, table
from racing.compare import relative_error
from racing.contestants import Peer, Setting
from safetensors.numpy import load_file

RACED = (
    "minilm-int8",
    "minilm-int4",
    "resnet50-qdq",
    "resnet50-qdq_u8",
    "resnet50-qoperator",
    "mobilenet-qdq",
    "mobilenet-qdq_u8",
    "mobilenet-qoperator",
    "whisper-encoder-int8",
    "whisper-decoder-int8",
    "kokoro-int8",
    "ppocr-f32",
    "basic-pitch-f32",
)
PEERS = ("onnxruntime", "openvino")
F32_FORM = "heddle, f32"
BOUNDS = {"kokoro": {"/encoder/Range_output_0": 200}}  # The most frames of speech.
TURN_MILLISECONDS = 200


@dataclass
class Result:
    milliseconds: dict[str, float]  # Both are by contestant, and leave out a peer that can't run the model.
    errors: dict[str, float]  # Of the first output, from the f32 form's, or for an f32 model from ONNX Runtime's.


def f32_form(name: str) -> str:
    return f"{name.rpartition('-')[0]}-f32"


def set_up(name: str, root: Path) -> Setting:
    """Makes a folder for the contestants, with links to the model and its inputs."""
    source, folder = shipped.prepare(name), root / name
    folder.mkdir(parents=True, exist_ok=True)
    for file in ("model.onnx", "inputs.safetensors"):
        (folder / file).unlink(missing_ok=True)
        (folder / file).symlink_to(source / file)
    dims = shipped.open_dims(source / "model.onnx", load_file(source / "inputs.safetensors"))
    (folder / "sizes.json").write_text(json.dumps({"dims": dims, "bounds": BOUNDS.get(name.split("-")[0], {})}))
    return Setting(name, "model", folder, len(os.sched_getaffinity(0)))


def race(name: str, root: Path, rounds: int) -> Result:
    setting = set_up(name, root)
    entries = {"heddle": ("heddle", setting)}
    if name != f32_form(name):
        entries[F32_FORM] = ("heddle", set_up(f32_form(name), root))
    contestants: dict[str, Peer] = {}
    with ExitStack() as stack:
        for who, entry in (entries | {peer: (peer, setting) for peer in PEERS}).items():
            try:
                contestants[who] = stack.enter_context(closing(Peer(*entry)))
            except RuntimeError as error:
                if who != "openvino":  # It lacks some of ONNX Runtime's ops.
                    raise
                print(f"{name}: OpenVINO can't run it: {error}", flush=True)
        counts = {who: math.ceil(TURN_MILLISECONDS / each.time_steps(1)) for who, each in contestants.items()}
        turns = [{who: each.time_steps(counts[who]) for who, each in contestants.items()} for _ in range(rounds)]
    expected = contestants.get(F32_FORM, contestants["onnxruntime"]).result
    return Result(
        {who: statistics.median(turn[who] for turn in turns) for who in contestants},
        {who: relative_error(each.result, expected) for who, each in contestants.items() if who != F32_FORM},
    )


def check(name: str, result: Result) -> None:
    """Rounding differs between runtimes, but quantising must cost Heddle about what it costs ONNX Runtime."""
    ours, theirs = result.errors["heddle"], result.errors["onnxruntime"]
    if name.startswith("kokoro"):
        return  # No two runtimes give its waveform alike. tests/cli/shipped_test.py checks it in another way.
    if not ours <= max(1.5 * theirs, 1e-4):
        raise RuntimeError(f"Heddle is {ours:.2g} from the f32 form, and ONNX Runtime only {theirs:.2g} (relative L2)")


def report(results: dict[str, Result]) -> None:
    def cells(figures: dict[str, float], names: tuple[str, ...], style: str) -> list[str]:
        return [format(figures[who], style) if math.isfinite(figures.get(who, math.inf)) else "" for who in names]

    def speed_over(result: Result, *rivals: str) -> float:
        return min(result.milliseconds.get(who, math.inf) for who in rivals) / result.milliseconds["heddle"]

    print("\nMilliseconds a step\n")
    names = ("heddle", *PEERS, F32_FORM)
    rows = ([name, *cells(r.milliseconds, names, ".3g"), f"{speed_over(r, *PEERS):.2f}"] for name, r in results.items())
    table(["model", *names, "speed over the faster peer"], rows)
    print("Relative L2 distance from the f32 form's result\n")
    table(["model", *names[:-1]], ([name, *cells(r.errors, names[:-1], ".2g")] for name, r in results.items()))
    for name, result in results.items():
        has_f32_form = F32_FORM in result.milliseconds
        show(f"{name}: speed over the faster peer", speed_over(result, *PEERS), "", least=1.15 if has_f32_form else 1)
        if has_f32_form:
            least = None if name.endswith(("int4", "fused")) else 1
            show(f"{name}: speed over its f32 form", speed_over(result, F32_FORM), "", least=least)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models; by default all but minilm-fused")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/race", help="keeps the contestants' logs")
    options = parser.parse_args()
    known = (*RACED, "minilm-fused")
    if unknown := set(options.names) - set(known):
        parser.error(f"expected some of {', '.join(known)}, found {', '.join(sorted(unknown))}")

    show_machine()
    results, failed = {}, False
    for name in options.names or RACED:
        try:
            result = race(name, options.folder.resolve() / "quantised", options.rounds)
            check(name, result)
            results[name] = result
            print(name, *(f"{who} {time:.3g} ms" for who, time in result.milliseconds.items()), sep="; ", flush=True)
        except RuntimeError as error:
            print(f"{name} FAILED: {error}", flush=True)
            failed = True
    report(results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
