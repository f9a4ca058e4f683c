"""Decoders that were exported with a cache compile once, grow it in place, and choose the tokens that PyTorch does."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from harness import HEDDLE, ROOT, Case, main
from round_trip import assert_round_trip
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

os.environ["HEDDLE"] = HEDDLE  # For the benchmark, which finds the library beside it.
sys.path += [str(ROOT / "bench"), str(ROOT / "examples/smollm")]
import export
import smollm

QUESTION, COUNT = "Explain in detail how a loom weaves cloth.", 128
CARRIES = ("--carry", "present.*=past_key_values.*", "--carry", "next=input_ids")


def greedy_tokens(model, prompts, count):
    ids, cache, chosen = torch.tensor(prompts), None, []
    for _ in range(count):
        with torch.no_grad():
            result = model(ids, past_key_values=cache, use_cache=True)
        ids, cache = result.logits[:, -1:].argmax(-1), result.past_key_values
        chosen.append(ids)
    return torch.cat(chosen, 1).tolist()


def first_inputs(config, prompts):
    empty = np.zeros((len(prompts), config.num_key_value_heads, 0, config.head_dim), np.float32)
    names = [f"past_key_values.{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    return {"input_ids": np.array(prompts)} | dict.fromkeys(names, empty)


class Decoders(Case):
    def launches(self, model, *sizes):
        """The kernels of a step."""
        kernels = self.ok("compile", model, *sizes, "--target=cpu", "--emit=kernels")
        return len(re.findall(r"= @\d+\(.*\)$", kernels, re.MULTILINE))

    def test_small_llama_from_both_exporters(self):
        torch.manual_seed(0)
        sizes = {"vocab_size": 96, "hidden_size": 384, "intermediate_size": 256, "num_hidden_layers": 2}
        config = LlamaConfig(num_attention_heads=6, num_key_value_heads=2, initializer_range=0.08, **sizes)
        model, prompts, steps = LlamaForCausalLM(config).eval(), [[5, 17, 80, 3, 41], [9, 9, 62, 30, 1]], 12
        expected = greedy_tokens(model, prompts, steps)
        ranges = ("--dim=batch=1..2", "--dim=past=0..255", "--dim=tokens=1..16@1")
        for dynamo in (True, False):
            export.export(model, self.folder / "model.onnx", dynamo=dynamo)
            export.add_greedy_choice(self.folder / "model.onnx", self.folder / "greedy.onnx")
            self.assertIn("present.1.value: f32[batch,2,past+tokens,64]\n", self.ok("check", "model.onnx", *ranges))
            fixed = ("--dim=batch=2", "--dim=past=20", "--dim=tokens=3", "--dim=total=23")
            self.assertLessEqual(self.launches("model.onnx", *ranges), self.launches("model.onnx", *fixed))
            run = ("run", "greedy.onnx", *ranges, *CARRIES, "-i", f"input_ids={prompts}", f"--steps={steps}")
            for flags in (("--device=cpu",), ("--device=emu", "--stats=stats.json")):
                with self.subTest(dynamo=dynamo, flags=flags):
                    self.ok(*run, *flags, "--collect=next", "-o", "out")
                    self.assertEqual(self.load("out/next.npy")[:, :, 0].T.tolist(), expected)
            assert_round_trip(self, "greedy.onnx", first_inputs(model.config, prompts))
            self.assertGreaterEqual(json.loads(self.read("stats.json"))["replayed_steps"], steps - 2)

    def test_smollm2(self):
        tokenizer = AutoTokenizer.from_pretrained(export.REPOSITORY, revision=export.REVISION)
        chat = [{"role": "user", "content": QUESTION}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        model = export.load_model()
        [expected] = greedy_tokens(model, [prompt], COUNT)
        self.assertNotIn(tokenizer.eos_token_id, expected)

        shutil.copytree(ROOT / "examples/smollm", self.folder / "smollm", symlinks=True)
        path = f"{Path(HEDDLE).parent}{os.pathsep}{os.environ['PATH']}"
        result = self.call(sys.executable, "smollm/ask.py", QUESTION, str(COUNT), env={"PATH": path})
        self.assertEqual(result.stdout, tokenizer.decode(expected) + "\n", result.stderr)
        assert_round_trip(self, "smollm/onnx/greedy.onnx", first_inputs(model.config, [prompt]))

        # The ordinary export, one step at a time through the C API.
        self.ok("compile", "smollm/onnx/model.onnx", *smollm.SIZES, "--device=cpu", "-o", "model.heddle")
        self.assertEqual(smollm.generate(smollm.heddle(self.folder / "model.heddle"), prompt, COUNT), expected)


if __name__ == "__main__":
    main()
