"""A pretrained sentence encoder, imported, rewritten by rules, and compared with ONNX Runtime."""

import json
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from harness import HEDDLE, ROOT, Case, main, node, run_onnx_runtime
from huggingface_hub import hf_hub_download
from round_trip import assert_round_trip
from safetensors.numpy import load_file
from tokenizers import Tokenizer

REPOSITORY, REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
SENTENCES = ["A loom weaves thread into cloth, one row at a time.", "It rained all day."]


def padded_batch():
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json", revision=REVISION))
    encodings = [tokenizer.encode(sentence) for sentence in SENTENCES]
    rows = [encoding.ids[: sum(encoding.attention_mask)] for encoding in encodings]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int64)
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


class WithMiniLm(Case):
    def setUp(self):
        super().setUp()
        model, inputs = hf_hub_download(REPOSITORY, "onnx/model.onnx", revision=REVISION), padded_batch()
        self.model = model
        self.assertIn(0, inputs["attention_mask"])
        [self.expected] = run_onnx_runtime(model, inputs)
        np.savez(self.folder / "inputs.npz", **inputs)
        self.ok("import", model, "-o", "minilm.json")
        batch, tokens = inputs["input_ids"].shape
        self.graph = ("minilm.json", "--include", ROOT / "examples/minilm/rules.json")
        self.dims = ("--dim", f"batch_size={batch}", "--dim", f"sequence_length={tokens}")


class MiniLm(WithMiniLm):
    def error(self, *flags):
        self.ok("run", *self.graph, "-i", "inputs.npz", "-o", "out", *flags)
        error = np.linalg.norm(self.load("out/last_hidden_state.npy") - self.expected) / np.linalg.norm(self.expected)
        print(*flags, f"relative L2 error {error:.2e}")
        return error

    def test_rules_find_every_layer_norm_and_gelu(self):
        self.assertEqual(
            json.loads(self.ok("check", *self.graph, *self.dims, "--json"))["rules"], {"layer-norm": 13, "gelu": 6}
        )

    def test_cpu(self):
        self.assertLess(self.error("--device", "cpu"), 1e-4)

    def test_emulator(self):
        self.assertLess(self.error("--device", "emu"), 1e-4)

    def test_tensor_cores(self):
        self.assertIn("mma.sync", self.ok("compile", *self.graph, *self.dims, "--precision", "f16", "--emit", "ptx"))
        self.assertLess(self.error("--device", "emu", "--precision", "f16"), 1e-2)

    def test_ptxas_takes_it_with_no_spills(self):
        long = ("--dim", "batch_size=8", "--dim", "sequence_length=128")
        for dims, precision, target in (
            (self.dims, "f32", "sm_90a"),
            (self.dims, "f16", "sm_90a"),
            (long, "f32", "sm_80"),
            (long, "f16", "sm_80"),
        ):
            self.ok(
                "compile",
                *self.graph,
                *dims,
                "--precision",
                precision,
                "--target",
                target,
                "-o",
                "m.cubin",
                "--check-spills",
            )


class Exported(WithMiniLm):
    def test_as_it_is(self):
        assert_round_trip(self, self.model, padded_batch())

    def test_with_rules_that_give_onnx_runtime_its_fused_ops(self):
        rules = json.loads((ROOT / "examples/minilm/rules.json").read_text())["rules"]
        rules[0]["replace"] = [node("LayerNormalization", ["x", "gain", "bias"], "y", epsilon="$scalar(eps)")]
        rules[1]["replace"] = [node("com.microsoft.Gelu", ["x"], "y")]
        self.ok("export", self.model, "--include", self.write("rules.json", {"rules": rules}), "-o", "fused.onnx")
        onnx.checker.check_model(self.folder / "fused.onnx", full_check=True)
        ops = Counter(each.op_type for each in onnx.load(self.folder / "fused.onnx").graph.node)
        self.assertEqual([ops[op] for op in ("LayerNormalization", "Gelu", "ReduceMean", "Erf")], [13, 6, 0, 0])
        np.testing.assert_allclose(run_onnx_runtime(self.folder / "fused.onnx", padded_batch())[0], self.expected, atol=1e-5)

    def test_the_example_fine_tunes_it_and_onnx_runtime_gets_the_same_accuracy(self):
        path = {"PATH": f"{Path(HEDDLE).parent}{os.pathsep}{os.environ['PATH']}"}
        result = self.call(sys.executable, "-B", ROOT / "examples/finetune/finetune.py", "work", env=path)
        print(result.stdout)
        self.assertEqual(result.returncode, 0, result.stderr)
        before, after, theirs = map(float, re.findall(r"^accuracy .*: ([\d.]+)%$", result.stdout, re.MULTILINE))
        self.assertEqual(after, theirs)
        self.assertTrue(before < 65 and after > 90)


class PlantedFaults(WithMiniLm):
    def diff(self, status, device, *flags):
        start = time.monotonic()
        result = self.call(HEDDLE, "diff", "minilm.json", "-i", "inputs.npz", "--device", device, "--json", *flags)
        print(f"diff on {device} {flags}: {time.monotonic() - start:.1f} s")
        self.assertEqual((result.returncode, result.stderr), (status, ""))
        return json.loads(result.stdout)["first"]

    def finds(self, value, most_nodes, device, *flags):
        self.assertEqual(self.diff(1, device, *flags, "-o", "case"), value)
        self.assertLessEqual(len(json.loads(self.read("case/graph.json"))["nodes"]), most_nodes)
        self.assertEqual(self.call(HEDDLE, "test", "case", "--device", device).returncode, 1)

    def changed_weight(self, change):
        """A file with another matrix for the fourth layer's first wide product, and the name of that product."""
        product = "/encoder/layer.3/intermediate/dense/MatMul_output_0"
        (name,) = (
            each["inputs"][1] for each in json.loads(self.read("minilm.json"))["nodes"] if each["outputs"] == [product]
        )
        np.savez(self.folder / "changed.npz", **{name: change(load_file(self.folder / "minilm.safetensors")[name])})
        return product

    def test_nothing_is_found_in_the_model_as_it_is(self):
        self.assertIsNone(self.diff(0, "cpu", *self.graph[1:]))
        self.assertIsNone(self.diff(0, "emu", "--precision=f16"))

    def test_a_wrong_rule(self):
        rules = (ROOT / "examples/minilm/rules.json").read_text()
        self.write("rules.json", json.loads(rules.replace("sqrt(0.5)", "0.7")))
        self.finds("/encoder/layer.0/intermediate/intermediate_act_fn/Mul_1_output_0", 5, "cpu", "--include=rules.json")

    def test_the_manuals_walk_through(self):
        """The `text` blocks are lines that the commands just before them print."""
        (self.folder / "minilm.onnx").symlink_to(self.model)
        page, statuses = (ROOT / "docs/wrong-numbers.md").read_text(), []
        for kind, block in re.findall(r"```(json|sh|text)\n(.*?)```", page, re.DOTALL):
            if kind == "json":
                self.write("rules.json", block)
            elif kind == "sh":
                results = [self.call(*line.replace("heddle", HEDDLE).split()) for line in block.splitlines()]
                statuses += [result.returncode for result in results]
            else:
                for line in block.splitlines():
                    self.assertIn(line, "".join(result.stdout + result.stderr for result in results))
        self.assertEqual(statuses, [0, 1, 1, 1, 1, 0, 0, 0])

    def test_a_wrong_kernel(self):
        """Its `compute` is right, but its kernel is told to leave out the last element."""
        kernel = {"ptx": str(ROOT / "testdata/cases/kernel-in-place/scale.ptx"), "entry": "scale", "block": [256]}
        kernel |= {"grid": ["ceildiv(size(x), 256)"], "args": ["y", "i32(size(x) - 1)", "f32(0.5)"]}
        op = {
            "inputs": ["x"],
            "outputs": ["y"],
            "inplace": {"y": "x"},
            "compute": ["y[...] = x[...] / 2"],
            "kernel": kernel,
        }
        graph, value = (
            json.loads(self.read("minilm.json")),
            "/encoder/layer.2/intermediate/intermediate_act_fn/Mul_1_output_0",
        )
        graph["nodes"] = [
            node("acme.Half", each["inputs"][:1], value) if each["outputs"] == [value] else each
            for each in graph["nodes"]
        ]
        self.write("minilm.json", graph | {"ops": {"acme.Half": op}})
        self.finds(value, 1, "emu")

    def test_an_overflow_in_f16(self):
        self.finds(
            self.changed_weight(lambda weight: weight * 1e6), 1, "emu", "--precision=f16", "--weights=changed.npz"
        )

    def test_a_weight_that_differs_from_pytorchs(self):
        import torch
        from transformers import AutoModel

        model, saved = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), {}
        for name, module in model.named_modules():
            if last := {torch.nn.Linear: "Add", torch.nn.LayerNorm: "Add_1"}.get(type(module)):
                value = "/" + name.replace(".", "/").replace("layer/", "layer.") + f"/{last}_output_0"
                module.register_forward_hook(lambda _, __, result, value=value: saved.update({value: result.detach()}))
        model(**{name: torch.from_numpy(each) for name, each in padded_batch().items()})
        np.savez(self.folder / "saved.npz", **saved)
        self.assertIsNone(self.diff(0, "cpu", "--against=saved.npz"))
        value = self.changed_weight(lambda weight: weight + np.float32(1e-3)).replace("MatMul", "Add")
        self.finds(value, 2, "cpu", "--against=saved.npz", "--weights=changed.npz")


if __name__ == "__main__":
    main()
