"""examples/gpt2, with the real weights, chooses the tokens that PyTorch does."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from harness import HEDDLE, ROOT, Case, main
from transformers import AutoModelForCausalLM, AutoTokenizer

REPOSITORY, TEXT, COUNT = "openai-community/gpt2", "The loom was invented because", 32


class Decoding(Case):
    def test_greedy_tokens(self):
        tokenizer, model = AutoTokenizer.from_pretrained(REPOSITORY), AutoModelForCausalLM.from_pretrained(REPOSITORY)
        prompt = tokenizer(TEXT, return_tensors="pt")
        expected = model.generate(**prompt, do_sample=False, max_new_tokens=COUNT)[0].tolist()
        shutil.copytree(ROOT / "examples/gpt2", self.folder / "gpt2", symlinks=True)
        path = f"{Path(HEDDLE).parent}{os.pathsep}{os.environ['PATH']}"
        result = self.call(sys.executable, "gpt2/generate.py", TEXT, str(COUNT), env={"PATH": path})
        self.assertEqual(result.stdout, tokenizer.decode(expected) + "\n", result.stderr)

        # Again, with the caches saved and loaded half way.
        run = ("run", "gpt2/graph.json", "-i", f"prompt={expected[:-COUNT]}", "--collect", "token")
        self.ok(*run, "--steps", str(len(expected) - 1 - COUNT // 2), "--save-state", "state", "-o", "first")
        self.ok(*run, "--steps", str(COUNT // 2), "--load-state", "state", "-o", "second")
        chosen = np.concatenate([self.load("first/token.npy"), self.load("second/token.npy")])
        self.assertEqual(chosen[-COUNT:, 0].tolist(), expected[-COUNT:])


if __name__ == "__main__":
    main()
