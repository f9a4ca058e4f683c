"""ONNX Runtime's own ops as a user meets them: their kernels, a decoder's steps, and their errors."""

import os
import re

import numpy as np
from harness import HEDDLE, Case, main
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file, save_file

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
import onnxruntime

RANDOM = np.random.default_rng(1)
SIZE = 16
RANGES = ["--dim", "batch=1..3", "--dim", "tokens=1..8", "--dim", "past=0..700"]


def reals(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def model_of(nodes, inputs, outputs, **weights):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(name, *declared) for name, declared in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def decoder(sharing, **attributes):
    """One layer's attention, with two heads of keys and values."""
    operands = ["qkv", "", "", "past.k", "past.v", "last", "total", "cos", "sin"]
    attributes |= {"num_heads": 2 * sharing, "kv_num_heads": 2, "do_rotary": 1}
    outputs = ["y", "present.k", "present.v"]
    node = helper.make_node("GroupQueryAttention", operands, outputs, "mix", domain="com.microsoft", **attributes)
    cache = (TensorProto.FLOAT, ["batch", 2, "past", SIZE])
    inputs = {"qkv": (TensorProto.FLOAT, ["batch", "tokens", (2 * sharing + 4) * SIZE]), "past.k": cache, "past.v": cache}
    inputs |= {"last": (TensorProto.INT32, ["batch"]), "total": (TensorProto.INT32, [])}
    angles = 3 * reals(720, SIZE // 2)
    return model_of([node], inputs, outputs, cos=np.cos(angles), sin=np.sin(angles))


def step(sharing, tokens, lengths):
    qkv = reals(len(lengths), tokens, (2 * sharing + 4) * SIZE)
    return {"qkv": qkv, "last": np.array(lengths, np.int32) - 1, "total": np.array(max(lengths), np.int32)}


def caches(batch, rows):
    return {"past.k": reals(batch, 2, rows, SIZE), "past.v": reals(batch, 2, rows, SIZE)}


def by_onnx_runtime(model, feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


class Decoding(Case):
    def run_steps(self, model, past, steps, device, *flags):
        """The attention's output in each step."""
        (self.folder / "steps").mkdir(exist_ok=True)
        for n, inputs in enumerate(steps):
            save_file(inputs, self.folder / f"steps/{n}.safetensors")
        save_file(past, self.folder / "past.safetensors")
        given = ["-i", "past.safetensors", "--each", "steps", "--device", device, *flags]
        self.ok("run", self.write("model.onnx", model), *RANGES, *given, "-o", "out")
        return [load_file(self.folder / f"out/{n}.safetensors")["y"] for n in range(len(steps))]

    def test_a_padded_batch_decodes_with_a_carried_cache(self):
        model, lengths = decoder(3), np.array([5, 2, 4])
        steps = [step(3, 5, lengths), *(step(3, 1, lengths + n) for n in range(1, 5))]
        for device in ["cpu", "emu"]:
            past = caches(3, 0)
            found = self.run_steps(model, past, steps, device, "--carry", "present.*=past.*")
            for inputs, y in zip(steps, found, strict=True):
                expected, past["past.k"], past["past.v"] = by_onnx_runtime(model, inputs | past)
                for n, length in enumerate(lengths):  # The rest of a prompt is padding.
                    np.testing.assert_allclose(y[n, :length], expected[n, :length], atol=1e-5)

    def test_a_step_sees_the_cache_as_it_was_given(self):
        # The first step writes over a row that the second needs. There are several blocks of keys.
        for sharing in [1, 4, 7]:
            model, past = decoder(sharing), caches(2, 600)
            steps = [step(sharing, 1, [601, 77]), step(sharing, 1, [530, 601])]
            for inputs, y in zip(steps, self.run_steps(model, past, steps, "cpu"), strict=True):
                np.testing.assert_allclose(y, by_onnx_runtime(model, inputs | past)[0], atol=1e-5)

    def test_rows_that_do_not_fit_fail_the_step(self):
        save_file(step(1, 1, [5]) | caches(1, 3) | {"total": np.array(4, np.int32)}, self.folder / "in.safetensors")
        result = self.call(HEDDLE, "run", self.write("model.onnx", decoder(1)), *RANGES, "-i", "in.safetensors")
        self.assertEqual(result.returncode, 3)
        self.assertIn("com.microsoft.GroupQueryAttention 'mix': an index is out of range", result.stderr)


class Kernels(Case):
    def kernels(self, model, target, *ranges):
        return self.ok("compile", self.write("model.onnx", model), *ranges, "--target", target, "--emit=kernels", "-o", "-")

    def test_attention_has_a_band_and_its_cache_is_never_copied(self):
        for target in ["cpu", "sm_90a"]:
            text = self.kernels(decoder(3, local_window_size=100, softcap=30.0), target, *RANGES)
            self.assertEqual(text.count("= attention("), 1)
            self.assertRegex(text, r"i3 in m.* \.\. min\(")
            self.assertNotRegex(text, r"= (pointwise|sweep)\(.* over \[[^]]*past")

    def test_a_skip_norm_is_one_kernel(self):
        outputs = ["y", "", "", "sum"]
        for op in ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"]:
            node = helper.make_node(op, ["x", "skip", "gain", "shift"], outputs, domain="com.microsoft")
            inputs = dict.fromkeys(["x", "skip"], (TensorProto.FLOAT, ["batch", "tokens", 64]))
            model = model_of([node], inputs, ["y", "sum"], gain=reals(64), shift=reals(64))
            self.assertEqual(re.findall(r"kernel @\d+ = (\w+)", self.kernels(model, "cpu", *RANGES[:4])), ["row"])


class Library(Case):
    def test_the_ops_are_listed_and_their_helpers_are_not(self):
        names = [line.split()[0] for line in self.ok("ops").splitlines()]
        self.assertLessEqual({"com.microsoft.MoE", "SimplifiedLayerNormalization"}, set(names))
        self.assertEqual([name for name in names if name.startswith("onnxruntime.")], [])

    def test_an_imported_model_needs_no_include(self):
        self.ok("import", self.write("model.onnx", decoder(3)), "-o", "model.json")
        self.assertEqual(self.ok("check", "model.json", *RANGES), self.ok("check", "model.onnx", *RANGES))

    def test_an_error_is_about_the_users_node(self):
        result = self.call(HEDDLE, "check", self.write("model.onnx", decoder(1, qk_output=1)), *RANGES)
        self.assertEqual(result.returncode, 2)
        self.assertRegex(
            result.stderr,
            r"^model.onnx: error: com.microsoft.GroupQueryAttention 'mix' \(.*\): \S+ requires qk_output == 0\n"
            r"heddle:onnxruntime_attention:\d+:\d+: note: in the op's definition\n",
        )


if __name__ == "__main__":
    main()
