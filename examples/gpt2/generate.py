"""Continues a text with GPT-2: python generate.py "The loom is" [TOKENS]. The first run downloads 550 MB."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer


def download(name: str) -> str:
    return hf_hub_download("openai-community/gpt2", name, revision="607a30d783dfa663caf39e06633721c8d4cfcd7e")


def main(text: str, count: str = "32") -> None:
    here = Path(__file__).parent
    if not (here / "model.safetensors").exists():
        (here / "model.safetensors").unlink(missing_ok=True)
        (here / "model.safetensors").symlink_to(download("model.safetensors"))
    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    prompt = tokenizer.encode(text).ids
    # The step that reads the prompt's last token is the first to choose a new one.
    skipped = len(prompt) - 1
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-i", f"prompt={prompt}", "--steps", str(skipped + int(count)), "--collect", "token", "-o", folder]
        subprocess.run(["heddle", "run", here / "graph.json", *flags], check=True)
        chosen = np.load(f"{folder}/token.npy")[skipped:, 0]
    print(tokenizer.decode(prompt + chosen.tolist(), skip_special_tokens=False))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not sys.argv[1]:
        sys.exit(__doc__)
    main(*sys.argv[1:])
