"""The Python module with PyTorch, and the example that generates text."""

import importlib
import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from harness import HEDDLE, ROOT, main, negation, run_onnx_runtime
from python_harness import PACKAGES, PythonCase, heddle

sys.path += [str(ROOT / "bench"), str(ROOT / "examples/smollm")]
chat, torch_tensors = map(importlib.import_module, ["chat", "checking.torch_tensors"])


class Torch(PythonCase):
    def test_the_gpu_bundles_client_with_host_tensors(self):
        heddle.compile(self.write("g.json", torch_tensors.GRAPH), "p.heddle", "cpu", {"rows": (1, 64)})
        client, library = ROOT / "bench/checking/torch_client.py", Path(HEDDLE).with_name("libheddle.so")
        result = self.call(sys.executable, "-P", client, PACKAGES, library, "cpu", "p.heddle")
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_narrow_floats_and_refusals(self):
        session = self.session(negation("bf16[3,2]"))
        x = torch.randn(2, 3).bfloat16().T
        self.assertTrue(torch.equal(torch.from_numpy(session.run({"x": x})["y"]), -x.float()))
        negated = torch.tensor([1 + 2j, 3 + 4j, 5 + 6j]).conj().imag
        self.assertEqual(self.session(negation()).run({"x": negated})["y"].tolist(), [2, 4, 6])
        for bad, message in [
            (x.clone().requires_grad_(), "detach"),
            (x.half(), r"expected bf16\[3,2\], found f16\[3,2\]"),
            (x.to("meta"), "the input 'x'"),
            (x.float().to_sparse(), "the input 'x'"),
        ]:
            self.assertRaisesRegex(heddle.InputError, message, session.run, {"x": bad})


class Chat(PythonCase):
    def test_sampling_follows_the_softmax_of_the_candidates(self):
        logits, random = np.log(np.float32([0.5, 0.3, 0.19, 0.01])), np.random.default_rng(0)
        counts = np.bincount([chat.sample(logits, 1, random) for _ in range(20_000)], minlength=4)
        np.testing.assert_allclose(counts / 20_000, np.array([0.5, 0.3, 0.19, 0]) / 0.99, atol=0.015)
        self.assertEqual(counts[3], 0)

    def test_it_chooses_what_onnx_runtime_finds_likeliest(self):
        question, count = "What is the capital of France?", 6
        shutil.copy(ROOT / "examples/smollm/chat.py", self.folder)
        result = self.call(sys.executable, "chat.py", question, "--temperature=0", f"--tokens={count}")
        self.assertEqual(result.returncode, 0, result.stderr)

        folder = self.folder / "onnx/int4"
        tokenizer = chat.Tokenizer.from_file(str(folder / "tokenizer.json"))
        prompt, chosen = chat.prompt_for(question, tokenizer), []
        names = [f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
        empty = dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
        for _ in range(count):  # With no cache.
            ids = np.array([prompt + chosen])
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)} | empty
            chosen.append(int(run_onnx_runtime(folder / "model.onnx", inputs)[0][0, -1].argmax()))
        self.assertEqual(result.stdout, tokenizer.decode(chosen) + "\n")
        self.assertIn("Paris", result.stdout)

        session = chat.start(folder / "model.onnx")
        answers = [list(itertools.islice(chat.generate(session, prompt, 1.5, seed), 24)) for seed in (1, 2, 1)]
        self.assertEqual(answers[0], answers[2])
        self.assertNotEqual(answers[0], answers[1])


if __name__ == "__main__":
    main()
