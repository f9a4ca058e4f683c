"""Asks SmolLM2 a question: python ask.py "What is a loom?" [TOKENS].

The first run downloads 270 MB and exports the model, which takes a few minutes.
"""

import subprocess
import sys
import tempfile

import numpy as np
from export import FOLDER, REPOSITORY, REVISION, export_once
from transformers import AutoTokenizer

SIZES = ["--dim", "batch=1", "--dim", "past=0..2048@256", "--dim", "tokens=1..512@1"]
CARRIES = ["--carry", "present.*=past_key_values.*", "--carry", "next=input_ids"]


def main(question: str, count: str = "128") -> None:
    export_once()
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY, revision=REVISION)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-i", f"input_ids={[prompt]}", "--steps", count, "--collect", "next", "-o", folder]
        subprocess.run(["heddle", "run", FOLDER / "greedy.onnx", *SIZES, *CARRIES, *flags], check=True)
        chosen = np.load(f"{folder}/next.npy").ravel().tolist()
    if tokenizer.eos_token_id in chosen:
        chosen = chosen[: chosen.index(tokenizer.eos_token_id)]
    print(tokenizer.decode(chosen))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not sys.argv[1]:
        sys.exit(__doc__)
    main(*sys.argv[1:])
