"""Models exported from PyTorch and passed through `heddle grad` follow PyTorch's own loss."""

import sys

import numpy as np
from harness import HEDDLE, ROOT, Case, main
from round_trip import assert_round_trip

sys.path.append(str(ROOT / "bench"))
import models
import training

STEPS = {"cpu": 50, "emu": 4}


class Training(Case):
    def check(self, make, exporters=models.EXPORTERS):
        model = models.seeded(make)
        model.save_inputs(self.folder / "inputs.npz")
        sizes = [weight.numel() for weight in model.module.parameters()]
        step = training.adam_step(model)
        expected = np.array([step().item() for _ in range(STEPS["cpu"])])
        self.assertLess(expected[-1], 0.6 * expected[0])
        for exporter in exporters:
            training.export(models.seeded(make), self.folder / "model.onnx", exporter)
            assert_round_trip(self, "model.onnx", dict(self.load("inputs.npz")))
            result = self.call(HEDDLE, "grad", "model.onnx", *training.ADAM, "-o", "train.json")
            self.assertEqual(result.stderr.splitlines()[0], f"training {len(sizes)} weights with {sum(sizes)} values")
            for device, steps in STEPS.items():
                flags = (f"--device={device}", f"--steps={steps}", "--collect=loss")
                self.ok("run", "train.json", "-i", "inputs.npz", *flags, "-o", "out")
                error = np.abs(self.load("out/loss.npy") - expected[:steps]).max()
                print(self.id(), exporter, device, f"largest difference in {steps} steps {error:.1e}", flush=True)
                self.assertLess(error, 1e-3)
            self.ok("compile", "train.json", "-o", "train.cubin", "--check-spills")

    def test_transformer(self):
        self.check(lambda: training.transformer(layers=2, width=64, heads=4, batch=4, tokens=16, words=100))

    def test_cnn(self):
        # The dynamo exporter writes a batch norm as it is for inference, even in training mode.
        self.check(lambda: training.cnn(batch_norm=True), ["torchscript"])
        self.check(lambda: training.cnn(batch_norm=False), ["dynamo"])


if __name__ == "__main__":
    main()
