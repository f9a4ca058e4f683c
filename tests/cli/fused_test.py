"""The graphs of examples/fused and their gradients, against PyTorch in double precision."""

import json
import re
import sys

import numpy as np
import torch
from harness import HEDDLE, ROOT, Case, main
from safetensors.torch import save_file

sys.path.append(str(ROOT / "bench"))
from models import seeded
from racing import fused

DEVICES = ("ref", "cpu", "emu:sm_75", "emu:sm_80", "emu")
# The language model has enough logits to be chunked.
MODELS = {
    "mamba": lambda: fused.mamba(2, 70, 24),
    "experts": lambda: fused.experts(90, 32, 48, 5),
    "paged": lambda: fused.paged(3, 4, 2, 32, 5),
    "training": lambda: fused.language_model(2, 72, 2, 16, 2000),
}


class Fused(Case):
    def gradients_of_pytorch(self, model):
        """The result, and the gradients of the sum of its squares for all the weights and all the float inputs."""
        module = model.module.double()
        inputs = {name: each.double() if each.is_floating_point() else each for name, each in model.inputs.items()}
        wanted = {name: each.requires_grad_() for name, each in inputs.items() if each.is_floating_point()}
        wanted |= dict(module.named_parameters())
        result = module(*inputs.values())
        gradients = torch.autograd.grad(result.square().sum(), list(wanted.values()))
        return result.detach(), dict(zip(wanted, gradients, strict=True))

    def test_each_example_and_its_gradients_match_on_every_device(self):
        for name, make in MODELS.items():
            model = seeded(make)
            model.write(self.folder)
            save_file(model.inputs, self.folder / "inputs.safetensors")
            result, gradients = self.gradients_of_pytorch(model)
            graph = json.loads(self.read("graph.json"))
            output = graph["outputs"][0]
            expected = {output: result} | {f"d_{weight}": each for weight, each in gradients.items()}
            graph["nodes"] += [
                {"op": "Mul", "inputs": [output, output], "outputs": ["squares"]},
                {"op": "heddle.Grad", "inputs": ["squares", list(gradients)], "outputs": list(expected)[1:]},
            ]
            self.write("gradients.json", graph | {"outputs": list(expected)})
            for device in DEVICES:
                with self.subTest(name, device=device):
                    self.ok("run", "gradients.json", "-i", "inputs.safetensors", "--device", device, "-o", "out")
                    for value, exact in expected.items():
                        error = np.linalg.norm(self.load(f"out/{value}.npy") - exact.numpy())
                        self.assertLess(error, 1e-5 * np.linalg.norm(exact), value)

    def arena_of_training(self, tokens, words, target):
        fused.language_model(2, tokens, 4, 64, words).write(self.folder)
        made = self.call(HEDDLE, "grad", "graph.json", "--loss=loss", "--optimizer=adam", "-o", "train.json")
        self.assertEqual(made.returncode, 0, made.stderr)
        plan = self.ok("compile", "train.json", "--target", target, "--emit=plan")
        return int(re.search(r"^arena: (\d+) bytes", plan, re.MULTILINE)[1])

    def test_a_training_step_holds_neither_scores_nor_logits(self):
        for target in ("cpu", "sm_90a"):
            short, long = (self.arena_of_training(tokens, 32000, target) for tokens in (2048, 4096))
            logits = 2 * 2048 * 32000 * 4
            print(f"{target}: {short} bytes, {long / short:.2f} times that at twice the tokens; logits {logits}")
            self.assertLess(long, 2 * 1.15 * short)
            self.assertLess(short, logits / 4)


if __name__ == "__main__":
    main()
