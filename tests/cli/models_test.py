"""Real models, exported by both of PyTorch's exporters and compared with ONNX Runtime."""

import json
import sys

import numpy as np
from harness import ROOT, Case, main, run_onnx_runtime
from round_trip import assert_round_trip

sys.path.append(str(ROOT / "bench"))
import models

OPEN_TEXT = ("batch", "tokens")


class Models(Case):
    def exports(self, make, dims=()):
        """Leaves each export in turn as model.onnx, with ONNX Runtime's result."""
        model = models.seeded(make)
        model.save_inputs(self.folder / "inputs.npz")
        inputs = dict(self.load("inputs.npz"))
        sizes = zip(dims, next(iter(inputs.values())).shape, strict=False)
        self.dims = [f"--dim={name}={size}" for name, size in sizes]
        for exporter in models.EXPORTERS:
            model.export(self.folder / "model.onnx", exporter, dims)
            [self.expected] = run_onnx_runtime(self.folder / "model.onnx", inputs)
            yield exporter

    def assert_matches(self, exporter, device, *flags):
        self.ok("run", "model.onnx", "-i", "inputs.npz", "--device", device, "-o", "out", *flags)
        error = np.linalg.norm(self.load("out/y.npy") - self.expected) / np.linalg.norm(self.expected)
        print(self.id(), exporter, device, *flags, f"relative L2 error {error:.1e}", flush=True)
        self.assertLess(error, 1e-4)

    def check(self, make, dims=(), devices=("cpu",)):
        for exporter in self.exports(make, dims):
            for device in devices:
                self.assert_matches(exporter, device)
            self.ok("compile", "model.onnx", *self.dims, "-o", "model.cubin", "--check-spills")
            assert_round_trip(self, "model.onnx", dict(self.load("inputs.npz")))

    def test_resnet50(self):
        self.check(lambda: models.resnet(50))

    def test_bert(self):
        self.check(lambda: models.bert(2, 40), OPEN_TEXT)

    def test_gpt2(self):
        self.check(lambda: models.gpt2(2, 9), OPEN_TEXT, ("cpu", "emu"))

    def test_vit(self):
        self.check(models.vit)

    def test_whisper_encoder(self):
        self.check(models.whisper_encoder)

    def test_llama(self):
        self.check(models.llama, OPEN_TEXT, ("cpu", "emu"))

    def test_mobilenet(self):
        self.check(models.mobilenet)

    def test_small_resnet18(self):
        self.check(lambda: models.resnet(18, 64), devices=("cpu", "emu"))

    def test_a_llama_of_over_2_gb_is_exported_with_its_weights_beside_it(self):
        model = models.seeded(lambda: models.llama(words=140_000, width=2048))
        model.export(self.folder / "model.onnx", "dynamo", OPEN_TEXT)
        inputs = {name: tensor.numpy() for name, tensor in model.inputs.items()}
        self.assertGreater(assert_round_trip(self, "model.onnx", inputs), 2**31)

    def test_the_bundled_rules_find_llamas_parts(self):
        rules = ("--include", "heddle:pytorch")
        for exporter in self.exports(models.llama):
            fired = json.loads(self.ok("check", "model.onnx", *rules, "--json"))["rules"]
            # Two layers, each with two norms, one gate and two rotations, and a last norm.
            self.assertEqual([fired[f"pytorch.{name}"] for name in ("rms-norm-gain", "swiglu", "rope")], [5, 2, 4])
            self.assert_matches(exporter, "cpu", *rules)


if __name__ == "__main__":
    main()
