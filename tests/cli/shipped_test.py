"""Quantised and fused models, as bench/shipped.py prepares them, compared with ONNX Runtime with its optimisation off.

A model that quantises its activations is chaotic. A difference in the last bit of an f32 now and then rounds an
activation the other way, each such flip causes more in the next layer, and the result moves by about as much as
quantising moved it. So no fixed tolerance is fair. We measure how far ONNX Runtime moves from itself, when its
optimisation is turned on, and when the model's scales and gains are nudged by one unit in the last place. Heddle may be
twice as far as the furthest of those, or 1e-4 where they are all closer than that, as in models with f32 activations.

This would miss an error that is smaller than the chaos. The tests in tests/ops check each op exactly. Kokoro is too
chaotic even for this, so speech_test.py checks it piece by piece.
"""

import sys

import numpy as np
import onnx
from harness import ROOT, Case, main
from onnx import numpy_helper
from round_trip import assert_round_trip
from safetensors.numpy import load_file

sys.path.append(str(ROOT / "bench"))
import shipped  # isort: skip
import onnxruntime  # After `shipped`, which turns off its telemetry.

NUDGES = 8  # With few tokens, a nudge may flip nothing.
MOST_NUDGED_ELEMENTS = 4096


def run_onnx_runtime(model, inputs, optimised=False):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimised:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def initializers(graph):
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            yield from initializers(attribute.g)


def nudged(original, seed):
    """Whole numbers stay, since they may be exponents or sizes."""
    model, random = onnx.ModelProto(), np.random.default_rng(seed)
    model.CopyFrom(original)
    for tensor in initializers(model.graph):
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) <= MOST_NUDGED_ELEMENTS:
            values = numpy_helper.to_array(tensor)
            moved = np.nextafter(values, random.choice(np.float32([-np.inf, np.inf]), values.shape))
            tensor.CopyFrom(numpy_helper.from_array(np.where(values % 1 == 0, values, moved), tensor.name))
    return model


def distance(found, expected):
    """The largest relative L2 error of any output."""
    errors = [
        np.linalg.norm(found[name] - array) / np.linalg.norm(array) for name, array in expected.items() if array.size
    ]
    return np.max(errors)


def inputs_of(name):
    return load_file(shipped.prepare(name) / "inputs.safetensors")


class Shipped(Case):
    def outputs(self, path, inputs, device, names):
        np.savez(self.folder / "inputs.npz", **inputs)
        self.ok("run", path, "-i", "inputs.npz", "--device", device, "-o", "out")
        return {name: self.load(f"out/{name}.npy") for name in names}

    def check(self, name, device, inputs=None, edit=None):
        """Gives ONNX Runtime's outputs. `edit` makes the model smaller, where it has only one size."""
        path, inputs = shipped.prepare(name) / "model.onnx", inputs or inputs_of(name)
        model = onnx.load(path)
        if edit:
            edit(model.graph)
            path = self.write("model.onnx", model)
        expected = run_onnx_runtime(model, inputs)
        found = self.outputs(path, inputs, device, expected)
        self.assertEqual(*({key: array.shape for key, array in each.items()} for each in (found, expected)))
        ours, theirs = distance(found, expected), [distance(run_onnx_runtime(model, inputs, optimised=True), expected)]
        for seed in range(NUDGES):
            if ours >= max(1e-4, 2 * max(theirs)):  # Else no more runs could change the verdict.
                theirs.append(distance(run_onnx_runtime(nudged(model, seed), inputs), expected))
        print(f"{name} on {device}: {ours:.1e}; ONNX Runtime optimised, then nudged:", *(f"{d:.1e}" for d in theirs))
        self.assertLess(ours, max(1e-4, 2 * max(theirs)))
        return expected


class Exported(Shipped):
    def test_each_comes_back_out(self):
        for name in shipped.MODELS:
            with self.subTest(name):
                path = shipped.prepare(name) / "model.onnx"
                ops = {node.op_type for node in onnx.load(path, load_external_data=False).graph.node if not node.domain}
                assert_round_trip(self, path, inputs_of(name), is_checked=all(map(onnx.defs.has, ops)))


class MiniLM(Shipped):
    def check_all(self, device, tokens, padding):
        inputs = {key: array[:, :tokens] for key, array in inputs_of("minilm-f32").items()}
        inputs["attention_mask"][:, tokens - padding :] = 0
        for name in ("minilm-int8", "minilm-int4", "minilm-fused"):
            with self.subTest(name):
                self.check(name, device, inputs)

    def test_cpu(self):
        self.check_all("cpu", 128, 20)

    def test_emu(self):
        self.check_all("emu", 11, 2)


class Images(Shipped):
    NAMES = ("mobilenet-qdq", "mobilenet-qoperator", "resnet50-qdq", "resnet50-qoperator")

    def test_cpu(self):
        for name in self.NAMES:
            with self.subTest(name):
                self.check(name, "cpu")

    def test_emu(self):
        def shrink(graph):
            del graph.value_info[:]
            for dim in graph.input[0].type.tensor_type.shape.dim[2:]:
                dim.dim_value = 32

        for name in self.NAMES:
            with self.subTest(name):
                self.check(name, "emu", shipped.image(0, 32), shrink)


class Whisper(Shipped):
    def check_decoder(self, device, frames):
        """Both branches: the prompt, and then a token with the caches."""
        inputs = inputs_of("whisper-decoder-int8")
        inputs |= {key: array[..., :frames, :] for key, array in inputs.items() if "encoder" in key}
        self.check("whisper-decoder-int8", device, shipped.whisper_first_step(inputs["encoder_hidden_states"]))
        self.check("whisper-decoder-int8", device, inputs)

    def test_encoder_on_cpu(self):
        self.check("whisper-encoder-int8", "cpu")

    def test_encoder_on_emu(self):
        def keep_first_positions(graph):
            del graph.value_info[:], graph.output[1:]  # These have the full length in their types.
            [table] = (tensor for tensor in graph.initializer if 1500 in tensor.dims)
            table.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(table)[:20], table.name))

        inputs = {"input_features": inputs_of("whisper-encoder-int8")["input_features"][..., :40]}
        self.check("whisper-encoder-int8", "emu", inputs, keep_first_positions)

    def test_decoder_on_cpu(self):
        self.check_decoder("cpu", 1500)

    def test_decoder_on_emu(self):
        self.check_decoder("emu", 20)


class SmolLM2(Shipped):
    def check_steps(self, name, device, tokens):
        """A prompt, and then a token with ONNX Runtime's caches."""
        inputs = inputs_of(name)
        inputs |= {key: inputs[key][:, :tokens] for key in ("input_ids", "attention_mask")}
        outputs = self.check(name, device, inputs)
        step = {"input_ids": outputs.pop("logits")[:, -1:].argmax(-1), "attention_mask": np.ones((1, tokens + 1), int)}
        self.check(name, device, step | {key.replace("present", "past_key_values"): outputs[key] for key in outputs})

    def test_f32_on_cpu(self):
        self.check_steps("smollm2-f32", "cpu", 128)

    def test_int4_on_cpu(self):
        self.check_steps("smollm2-int4", "cpu", 128)

    def test_f32_on_emu(self):
        self.check_steps("smollm2-f32", "emu", 3)

    def test_int4_on_emu(self):
        self.check_steps("smollm2-int4", "emu", 3)


if __name__ == "__main__":
    main()
