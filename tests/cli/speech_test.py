"""Published speech models, whose lengths depend on their data, compared with ONNX Runtime."""

import os
import sys
import zipfile

import numpy as np
import onnx
from harness import Case, f32, main
from huggingface_hub import hf_hub_download
from round_trip import assert_round_trip

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime  # It reads the variable as it loads.

KOKORO_CUTS = {
    "pitch": "/decoder/decoder/generator/f0_upsamp/Resize_output_0",
    "angle": "/decoder/decoder/generator/m_source/l_sin_gen/Resize_1_output_0",
    "spectrum": "/decoder/decoder/generator/STFT_output_0",
    "polar": "/decoder/decoder/generator/Concat_3_output_0",
}


def reference(model):
    """A function from inputs to outputs, both by name. Its rewrites are off, so it computes the graph as written."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, settings)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


class Speech(Case):
    def setUp(self):
        super().setUp()
        self.random = np.random.default_rng(0)

    def outputs(self, model, inputs, *flags):
        np.savez(self.folder / "inputs.npz", **inputs)
        self.ok("run", model, "-i", "inputs.npz", "-o", "out", *flags)
        return {name.removesuffix(".npy"): self.load(f"out/{name}") for name in self.listing("out")}

    def assert_close(self, found, expected):
        for name, array in expected.items():
            self.assertEqual(found[name].shape, array.shape, name)
            error = np.linalg.norm(found[name] - array) / np.linalg.norm(array)
            print(self.id(), name, array.shape, f"relative L2 error {error:.2e}")
            self.assertLess(error, 1e-4, name)


class Piper(Speech):
    def setUp(self):
        super().setUp()
        path = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        self.model = hf_hub_download("rhasspy/piper-voices", path, revision="787e2bde51f316fdd6727dbe37b765f37c766413")

    def check(self, runnable, *lengths):
        ids = self.random.integers(1, 100, (len(lengths), max(lengths)))
        inputs = {"input": ids, "input_lengths": np.array(lengths), "scales": f32(0, 1, 0)}  # No noise, at usual speed.
        self.assert_close(self.outputs(runnable, inputs), reference(self.model)(inputs))
        return inputs

    def test_as_published(self):
        assert_round_trip(self, self.model, self.check(self.model, 21))

    def test_one_program_for_any_phonemes(self):
        sizes = ("--dim", "batch_size=1..2", "--dim", "phonemes=1..256", "--bound", "/Range_output_0=2000")
        self.ok("compile", self.model, *sizes, "--target", "cpu", "-o", "piper.heddle")
        for lengths in ([60], [3], [9, 14]):
            self.check("piper.heddle", *lengths)


class Kokoro(Speech):
    """No two runtimes give this model's waveform alike, since two of its steps magnify rounding without limit.

    It sums the pitch into an angle of thousands of radians, and takes the sine. Then it takes the phase of that signal's
    spectrum, which in unvoiced sounds is nothing but rounding error. So ONNX Runtime's own waveform changes by 40% when
    its rewrites are turned off, and by more than its own size when the spectrum is computed in f64. Here the graph is
    cut at those steps. ONNX Runtime computes each piece from the values that Heddle had at the cuts, and all must agree.
    """

    def download(self, name):
        repository, revision = "onnx-community/Kokoro-82M-v1.0-ONNX", "1939ad2a8e416c0acfeecc08a694d14ef25f2231"
        return hf_hub_download(repository, f"onnx/{name}.onnx", revision=revision)

    def inputs(self, tokens):
        style = self.random.normal(0, 0.1, (1, 256)).astype(np.float32)
        ids = np.array([[0, *self.random.integers(43, 100, tokens - 2), 0]])
        return {"input_ids": ids, "style": style, "speed": f32(1)}

    def test_as_published(self):
        model, inputs = self.download("model"), self.inputs(8)
        found, expected = self.outputs(model, inputs)["waveform"], reference(model)(inputs)["waveform"]
        self.assertEqual(found.shape, expected.shape)
        self.assertTrue(np.isfinite(found).all())
        assert_round_trip(self, model, inputs)

    def test_the_quantised_model_as_published(self):
        """A phoneme's duration may round the other way, so even the length may differ. The peaks are chaotic too."""
        model, inputs = self.download("model_quantized"), self.inputs(20)
        found, expected = self.outputs(model, inputs)["waveform"], reference(model)(inputs)["waveform"]
        self.assertAlmostEqual(found.size / expected.size, 1, delta=0.1)
        self.assertAlmostEqual(np.median(abs(found)) / np.median(abs(expected)), 1, delta=0.1)
        assert_round_trip(self, model, inputs)

    def test_one_program_agrees_piece_by_piece(self):
        self.check_pieces(onnx.load(self.download("model")), KOKORO_CUTS, "cpu", self.inputs(20), self.inputs(8))

    def check_quantised_pieces(self, device, *samples):
        """A last bit can change a code, and each such change makes more. So it is also cut before each quantisation."""
        model = onnx.load(self.download("model_quantized"))
        quantised = {node.input[0] for node in model.graph.node if node.op_type.startswith("DynamicQuantize")}
        more = {f"cut{n}": value for n, value in enumerate(sorted(quantised - set(KOKORO_CUTS.values())))}
        self.check_pieces(model, KOKORO_CUTS | more, device, *samples)

    def test_the_quantised_model_agrees_piece_by_piece(self):
        self.check_quantised_pieces("cpu", self.inputs(20), self.inputs(8))

    def test_the_quantised_model_on_the_emulator(self):
        """At this speed each phoneme takes one frame."""
        self.check_quantised_pieces("emu", self.inputs(3) | {"speed": f32(100)})

    def check_pieces(self, model, cuts, device, *samples):
        readers = list(model.graph.node)
        for name, value in cuts.items():
            model.graph.node.append(onnx.helper.make_node("Identity", [value], [name]))
            model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
        sizes = ("--dim", "sequence_length=2..128", "--bound", "/encoder/Range_output_0=500")
        self.ok("compile", self.write("cuts.onnx", model), *sizes, "--device", device, "-o", "kokoro.heddle")

        given = {value: f"given_{name}" for name, value in cuts.items()}
        for node in readers:
            node.input[:] = [given.get(value, value) for value in node.input]
        for name in given.values():
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        pieces = reference(model.SerializeToString())
        for inputs in samples:
            found = self.outputs("kokoro.heddle", inputs, "--device", device)
            self.assert_close(found, pieces(inputs | {f"given_{name}": found[name] for name in cuts}))


class Silero(Speech):
    def download(self):
        """The model is in a wheel, which is not installed, since it would bring audio libraries with it."""
        result = self.call(
            sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "silero-vad==6.3"
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        with zipfile.ZipFile(next(self.folder.glob("*.whl"))) as wheel:
            return wheel.extract("silero_vad/data/silero_vad.onnx", self.folder)

    def chunks(self, rate, width):
        """Noise, with a buzz like a voice's in its second half."""
        time = np.arange(40 * width) / rate
        buzz = sum(np.sin(2 * np.pi * n * (120 * time + 20 * time**2)) / n for n in range(1, 20))
        audio = self.random.normal(0, 0.01, time.shape) + 0.2 * buzz * (time > time[-1] / 2)
        return audio.reshape(-1, 1, width).astype(np.float32)

    def test_a_stream_with_its_state_carried(self):
        model = self.download()
        step = reference(model)
        for rate, width in [(16000, 576), (8000, 288)]:
            chunks, state, chances = self.chunks(rate, width), np.zeros((2, 1, 128), np.float32), []
            for chunk in chunks:
                chance, state = step({"input": chunk, "state": state, "sr": np.array(rate)}).values()
                chances.append(chance)
            stream = ("--stream", f"input={self.write('audio.npy', chunks)}", "--steps", str(len(chunks)))
            found = self.outputs(
                model, {"sr": np.array(rate)}, *stream, "--carry", "stateN=state", "--collect", "output"
            )
            self.assert_close(found, {"output": np.stack(chances), "stateN": state})
            assert_round_trip(self, model, {"input": chunks[-1], "state": state, "sr": np.array(rate)})


if __name__ == "__main__":
    main()
