"""Tokens a second of examples/gpt2 against PyTorch's GPT-2 with its cache: each in its own process, in turns.

The weights are random, since speed doesn't depend on them, so it needs no network.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import HEDDLE, ROOT, run, show, show_machine
from racing.contestants import ENVIRONMENT, KEEP_MEMORY

PROMPT = [464, 300, 4207, 373, 15646, 780, 340, 318]


def serve_pytorch(folder: Path, device: str, steps: int) -> None:
    """Saves the weights. Then, for each line of input, decodes and prints the tokens and a step's median time."""
    import torch
    from safetensors.torch import save_file
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = GPT2LMHeadModel(GPT2Config()).eval()
    save_file(model.transformer.state_dict(), folder / "model.safetensors")
    model = model.to(device)
    for _ in sys.stdin:
        cache, chosen, times = None, list[int](), []
        for step in range(steps):
            start = time.perf_counter()
            with torch.inference_mode():
                token = torch.tensor([[PROMPT[step] if step < len(PROMPT) else chosen[-1]]], device=device)
                result = model(token, past_key_values=cache, use_cache=True)
                chosen.append(int(result.logits.argmax()))
            cache = result.past_key_values
            times.append(time.perf_counter() - start)
        print(json.dumps([chosen, 1000 * statistics.median(times[len(PROMPT) :])]), flush=True)


def race(folder: Path, device: str, tokens: int, rounds: int) -> None:
    steps, program = len(PROMPT) + tokens, folder / "gpt2.heddle"
    command = [sys.executable, __file__, f"--device={device}", f"--tokens={tokens}", f"--serve={folder}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=ENVIRONMENT | KEEP_MEMORY, stdin=pipe, stdout=pipe, text=True) as peer:

        def pytorch_turn() -> tuple[list[int], float]:
            assert peer.stdout
            print(file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        expected, _ = pytorch_turn()
        graph = shutil.copy(ROOT / "examples/gpt2/graph.json", folder)
        run(HEDDLE, "compile", graph, f"--dim=length={len(PROMPT)}", f"--device={device}", "-o", program)
        flags = ("-i", f"prompt={PROMPT}", f"--device={device}")
        run(HEDDLE, "run", program, *flags, f"--steps={steps}", "--collect=token", "-o", folder)
        if np.load(folder / "token.npy")[:, 0].tolist() != expected:
            sys.exit("Heddle and PyTorch chose different tokens")
        ours, theirs = [], []
        for _ in range(rounds):
            report = run(HEDDLE, "bench", program, *flags, f"--warmup={len(PROMPT)}", f"--runs={tokens}", "--json")
            ours.append(json.loads(report.output)["median_ms"])
            theirs.append(pytorch_turn()[1])
    show("GPT-2 tokens a second, PyTorch", 1000 / statistics.median(theirs), "")
    show("GPT-2 tokens a second, Heddle", 1000 / statistics.median(ours), "")
    goal = None if device == "emu" else 1
    show("Heddle's over PyTorch's", statistics.median(theirs) / statistics.median(ours), "x", least=goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda", "emu"], default="cpu", help="emu only tries the race")
    parser.add_argument("--tokens", type=int, help="64, or 1 on emu")
    parser.add_argument("--rounds", type=int, help="3, or 1 on emu")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    tokens, rounds = (1, 1) if options.device == "emu" else (64, 3)
    tokens, rounds = options.tokens or tokens, options.rounds or rounds
    if options.serve:
        serve_pytorch(options.serve, "cuda" if options.device == "cuda" else "cpu", len(PROMPT) + tokens)
        return
    show_machine(options.device)
    with tempfile.TemporaryDirectory() as folder:
        race(Path(folder), options.device, tokens, rounds)


if __name__ == "__main__":
    main()
