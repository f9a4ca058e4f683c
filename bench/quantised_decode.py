"""Races SmolLM2-135M in 4 bits on the CPU against onnxruntime-genai, ONNX Runtime and llama.cpp.

Each contestant has its own process and the same threads, and they take turns. The first run prepares the model and
builds llama.cpp.
"""

import argparse
import math
import os
import statistics
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import shipped
import smollm
from measure import HEDDLE, ROOT, run, show, show_machine, table
from racing import llama_cpp
from racing.contestants import Peer, Setting, measure_limits
from racing.decoders import CONTEXT, DECODERS
from safetensors.numpy import load_file

# Like llama.cpp, this form computes logits only for a prompt's last token.
MODEL = "smollm2-int4-last"
SIZES = ("batch_size=1", f"sequence_length=1..{shipped.TOKENS}@1", f"past_sequence_length=0..{CONTEXT}@64")
TOKENS = 128
CACHE_MEGABYTES = len(smollm.CACHES) * 3 * 64 * 4 * (TOKENS + 1) / 1e6


@dataclass
class Result:
    tokens: float  # A second.
    share: float  # Of the memory's bandwidth.
    prefill_milliseconds: float
    weight_megabytes: float
    megabytes: float  # The peak, less what the process had before it loaded the model.
    error: float


def weight_bytes(path: Path) -> int:
    """What a token reads: everything but the rotary tables, of which it needs one row."""
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    sizes = {t.name: math.prod(t.dims) * onnx.helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in tensors}
    return sum(size for name, size in sizes.items() if name not in ("cos_cache", "sin_cache"))


def set_up(folder: Path, names: list[str]) -> dict[str, int]:
    """Fills the contestants' folder, and gives the bytes of each one's weights."""
    model = shipped.prepare(MODEL)
    folder.mkdir(parents=True, exist_ok=True)
    for name, target in {"model": model, "libdecoder.so": llama_cpp.LIBRARY}.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target)
    weights = dict.fromkeys(names, weight_bytes(model / "model.onnx"))
    if "heddle" in names:
        sizes = (f"--dim={size}" for size in SIZES)
        run(HEDDLE, "compile", model / "model.onnx", *sizes, "--device=cpu", "-o", folder / "model.heddle")
    if "llama.cpp" in names:
        llama_cpp.build()
        if not (model / "model.gguf").exists():
            llama_cpp.write_gguf(shipped.smollm2_checkpoint(), model / "model.gguf")
        weights["llama.cpp"] = llama_cpp.weight_bytes(model / "model.gguf")
    return weights


def f32_logits() -> np.ndarray:
    model = shipped.prepare("smollm2-f32")
    return smollm.onnx_runtime(model / "model.onnx")(load_file(model / "inputs.safetensors"))[0, -1]


def divergence(logits: np.ndarray, expected: np.ndarray) -> float:
    """Kullback and Leibler's, between the two distributions of the next token."""
    found, wanted = (each - np.logaddexp.reduce(each.astype(np.float64)) for each in (logits, expected))
    return float(np.exp(wanted) @ (wanted - found))


def race(folder: Path, names: list[str], rounds: int) -> tuple[dict[str, Result], list[float]]:
    """The results, and the rate at which the machine read memory in each round, in GB/s.

    That rate changes as a virtual machine's cores move between chiplets. So it is measured before and after each
    round's decoding, and the round is judged by the higher of the two.
    """
    weights, expected = set_up(folder, names), f32_logits()
    setting = Setting(MODEL, "decode", folder, len(os.sched_getaffinity(0)))
    with ExitStack() as stack:
        peers = {name: stack.enter_context(closing(Peer(name, setting, "decoders"))) for name in names}
        decodings, prefills, rates = [], [], []
        for _ in range(rounds):
            before = measure_limits(setting.threads).gigabytes
            decodings.append({name: peer.ask(f"decode {TOKENS}") for name, peer in peers.items()})
            rates.append(max(before, measure_limits(setting.threads).gigabytes))
            prefills.append({name: peer.ask("prefill") for name, peer in peers.items()})
        results = {}
        for name, peer in peers.items():
            tokens = [1000 / turn[name] for turn in decodings]
            shares = [each * weights[name] / 1e9 / rate for each, rate in zip(tokens, rates, strict=True)]
            speed, share = statistics.median(tokens), statistics.median(shares)
            prefill = statistics.median(turn[name] for turn in prefills)
            memory, error = peer.ask("memory") - peer.megabytes, divergence(np.load(peer.result), expected)
            results[name] = Result(speed, share, prefill, weights[name] / 1e6, memory, error)
    return results, rates


def show_table(results: dict[str, Result], rates: list[float]) -> None:
    print(f"memory is read at {min(rates):.1f} to {max(rates):.1f} GB/s\n")
    head = ["tokens a second", "MB of weights", "share of the bandwidth", "prefill, ms", "peak MB", "divergence"]
    rows = []
    for name, r in results.items():
        speed = [f"{r.tokens:.0f}", f"{r.weight_megabytes:.1f}", f"{r.share:.0%}"]
        rows.append([name, *speed, f"{r.prefill_milliseconds:.0f}", f"{r.megabytes:.0f}", f"{r.error:.2f}"])
    table(["runtime", *head], rows)


def show_goals(ours: Result, peers: dict[str, Result]) -> None:
    show("decoding: share of the bandwidth", ours.share, "", least=0.8)
    for name, peer in peers.items():
        least = 1.2 if peer.share < 0.75 else None
        show(f"decoding: speed over {name}", ours.tokens / peer.tokens, "", least=least)
        show(f"prefill: speed over {name}", peer.prefill_milliseconds / ours.prefill_milliseconds, "", least=1)
    show(
        "memory, less the cache, over the weights", (ours.megabytes - CACHE_MEGABYTES) / ours.weight_megabytes, "", 1.3
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(DECODERS)}; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/race", help="keeps the contestants' logs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(DECODERS):
        parser.error(f"expected some of {', '.join(DECODERS)}, found {', '.join(sorted(unknown))}")

    show_machine()
    results, rates = race(options.folder.resolve() / MODEL, options.names or list(DECODERS), options.rounds)
    show_table(results, rates)
    if ours := results.pop("heddle", None):
        if results and not ours.error <= 2 * max(peer.error for peer in results.values()):
            sys.exit("Heddle's logits are much further from the f32 model's than any peer's")
        show_goals(ours, results)


if __name__ == "__main__":
    main()
