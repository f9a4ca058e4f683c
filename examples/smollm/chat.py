"""Samples an answer from SmolLM2 in 4 bits: python chat.py "What is a loom?".

The first run downloads 270 MB and quantises the model.
"""

import argparse
import itertools
import math
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import heddle
import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

REPOSITORY, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
FOLDER = Path(__file__).resolve().parent / "onnx/int4"
LONGEST_PROMPT, CONTEXT = 512, 2048
MIN_P = 0.1  # A token is a candidate if it is at least this likely, relative to the likeliest.
END = "<|im_end|>"


def quantise_once() -> None:
    if FOLDER.exists():
        return
    checkpoint = snapshot_download(REPOSITORY, revision=REVISION, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    draft = FOLDER.with_suffix(".draft")
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    paths = ["-i", checkpoint, "-o", str(draft), "-c", str(draft / "cache")]
    options = ["--extra_options", "hf_token=false", "prune_lm_head=true"]
    quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run([*builder, *paths, *options], stdout=sys.stderr, env=quiet, check=True)
    draft.rename(FOLDER)


DIMS: dict[str, int | tuple[int, int, int]] = {
    "batch_size": 1,
    "sequence_length": (1, LONGEST_PROMPT, 1),
    "past_sequence_length": (0, CONTEXT, 64),
}


def start(model: Path, device: str = "auto", threads: int = 0) -> heddle.Session:
    session = heddle.load(model, device, DIMS, threads)
    session.carry("present.*", "past_key_values.*")
    return session


def prompt_for(question: str, tokenizer: Tokenizer) -> list[int]:
    return tokenizer.encode(f"<|im_start|>user\n{question}{END}\n<|im_start|>assistant\n").ids


def sample(logits: np.ndarray, temperature: float, random: np.random.Generator) -> int:
    """With a temperature of 0, it takes the likeliest token."""
    candidates = np.flatnonzero(logits >= logits.max() + temperature * math.log(MIN_P))
    return int(candidates[np.argmax(logits[candidates] + temperature * random.gumbel(size=candidates.size))])


def generate(session: heddle.Session, prompt: Sequence[int], temperature: float, seed: int | None) -> Iterator[int]:
    """The first step takes the prompt, and each later one a token. Only the logits leave the device."""
    random, mask = np.random.default_rng(seed), np.ones((1, CONTEXT), np.int64)
    session.reset()
    tokens = np.array([prompt])
    for length in range(len(prompt), CONTEXT + 1):
        outputs = session.run({"input_ids": tokens, "attention_mask": mask[:, :length]}, outputs=["logits"])
        token = sample(outputs["logits"][0, -1], temperature, random)
        yield token
        tokens = np.array([[token]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=256, help="the most to generate (default: 256)")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest token (default: 0.7)")
    parser.add_argument("--seed", type=int, help="for the same answer each time")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if not (arguments.temperature >= 0 and arguments.tokens >= 0):
        parser.error("--temperature and --tokens can't be negative")

    quantise_once()
    tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
    prompt = prompt_for(arguments.question, tokenizer)
    if len(prompt) > LONGEST_PROMPT:
        parser.error(f"the prompt has {len(prompt)} tokens, and the most is {LONGEST_PROMPT}")
    session = start(FOLDER / "model.onnx", arguments.device)
    text = DecodeStream(skip_special_tokens=True)
    for token in itertools.islice(generate(session, prompt, arguments.temperature, arguments.seed), arguments.tokens):
        if token == tokenizer.token_to_id(END):
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
