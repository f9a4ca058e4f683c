"""Looking inside a graph: --dump, --check-finite, --weights and extract."""

import json

import numpy as np
import onnx
from harness import HEDDLE, Case, f32, main, node, run_onnx_runtime
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

DEVICES = ("ref", "cpu", "emu")
WEIGHTS = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)


def layers(x="f32[batch,4]"):
    nodes = [
        node("MatMul", ["x", "w"], "layer.0/wide"),
        node("Relu", ["layer.0/wide"], "layer.0/active"),
        node("Mul", ["layer.0/active", "gain"], "scaled"),
        node("ReduceSum", ["scaled", [1]], "y", keepdims=0),
    ]
    constants = {"w": {"type": "f32[4,6]", "values": WEIGHTS.tolist()}}
    return {"inputs": {"x": x, "gain": "f32[6]"}, "constants": constants, "nodes": nodes, "outputs": ["y"]}


class WithLayers(Case):
    def setUp(self):
        super().setUp()
        self.x, self.gain = np.arange(12, dtype=np.float32).reshape(3, 4) - 5, f32(1, 2, 3, 4, 5, 6)
        self.write("g.json", layers())
        self.inputs = ("-i", f"x={self.write('x.npy', self.x)}", "-i", f"gain={self.write('gain.npy', self.gain)}")
        self.active = np.maximum(self.x @ WEIGHTS, 0)

    def has(self, path, expected):
        np.testing.assert_allclose(self.load(path), expected, rtol=1e-5, atol=1e-5)


class Dump(WithLayers):
    def test_values_become_outputs(self):
        for device in DEVICES:
            flags = ("--dump", "layer.0/*", "--dump=y", "--dump=w", "--dim=batch=1..8", "--device", device)
            self.ok("run", "g.json", *self.inputs, *flags, "-o", device)
            self.assertEqual(self.listing(device), ["layer.0%2Factive.npy", "layer.0%2Fwide.npy", "w.npy", "y.npy"])
            self.has(f"{device}/layer.0%2Fwide.npy", self.x @ WEIGHTS)
            self.has(f"{device}/y.npy", self.active @ self.gain)

    def test_a_star_passes_over_sequences(self):
        nodes = [node("SequenceConstruct", ["x", "x"], "both"), node("ConcatFromSequence", ["both"], "y", axis=0)]
        self.write("s.json", {"inputs": {"x": "f32[1]"}, "nodes": nodes, "outputs": ["y"]})
        self.assertEqual(self.ok("run", "s.json", "-i", "x=[2]", "--dump=*"), "y: f32[2]\n[2. 2.]\n")
        self.refuses("--dump: 'both' is a list, not one value", "run", "s.json", "-i", "x=[2]", "--dump=both")

    def test_what_is_refused(self):
        self.refuses(
            "--dump: no value matches 'scalde'; did you mean 'scaled'?", "run", "g.json", *self.inputs, "--dump=scalde"
        )
        self.ok("compile", "g.json", "--dim=batch=3", "--target=cpu", "-o", "g.heddle")
        message = "--dump needs a graph, since a compiled program names only its outputs"
        self.refuses(message, "run", "g.heddle", *self.inputs, "--dump=scaled")


class Weights(WithLayers):
    def test_a_file_replaces_constants(self):
        np.savez(self.folder / "new.npz", w=-WEIGHTS, other=f32(1))
        self.ok("run", "g.json", *self.inputs, "--weights=new.npz", "-o", "out")
        self.has("out/y.npy", np.maximum(self.x @ -WEIGHTS, 0) @ self.gain)
        self.ok("compile", "g.json", "--dim=batch=3", "--weights=new.npz", "--target=cpu", "-o", "p", "--depfile=p.d")
        self.assertIn("new.npz", self.read("p.d"))
        self.ok("run", "p", *self.inputs, "--expect=out")
        message = "--weights can't change a compiled program; give it to 'heddle compile'"
        self.refuses(message, "run", "p", *self.inputs, "--weights=new.npz")

    def test_a_saved_state_gives_the_trained_weights(self):
        made = self.call(HEDDLE, "grad", "g.json", "--loss=y", "--lr=0.01", "-o", "train.json")
        self.assertEqual(made.returncode, 0, made.stderr)
        self.ok("run", "train.json", *self.inputs, "--save-state=state.safetensors")
        self.ok("run", "g.json", *self.inputs, "--weights=state.safetensors", "-o", "out")
        trained = WEIGHTS - 0.01 * self.x.T @ ((self.active > 0) * self.gain)
        self.has("out/y.npy", np.maximum(self.x @ trained, 0) @ self.gain)

    def test_what_is_refused(self):
        for tensors, message in (
            ({"w": WEIGHTS.T.copy()}, "the constant 'w' is f32[4,6], and this file's is f32[6,4]"),
            ({"W": WEIGHTS}, "none of its tensors has the name of a constant; the graph has constants such as 'w'"),
        ):
            save_file(tensors, self.folder / "new.safetensors")
            result = self.call(HEDDLE, "run", "g.json", *self.inputs, "--weights=new.safetensors")
            self.assertEqual((result.returncode, result.stderr), (2, f"new.safetensors: error: --weights: {message}\n"))


class Extract(WithLayers):
    def test_two_parts_give_the_whole(self):
        (self.folder / "parts").mkdir()
        self.ok("extract", "g.json", "--to=layer.0/active", "-o", "parts/front.json", "--depfile=front.d")
        self.ok("extract", "g.json", "--from=layer.0/active,gain", "--dim=batch=1..8@2", "-o", "parts/back.json")
        self.assertEqual(self.read("front.d").split()[:3], ["parts/front.json:", "\\", "g.json"])
        back = json.loads(self.read("parts/back.json"))
        self.assertEqual(back["inputs"], {"layer.0/active": "f32[batch,6]", "gain": "f32[6]"})
        self.assertEqual((back["dims"], back["nodes"]), ({"batch": "1..8@2"}, layers()["nodes"][2:]))
        self.assertNotIn("constants", back)
        self.ok("run", "parts/front.json", "-i", "x=x.npy", "-o", "middle.safetensors")
        self.ok("run", "parts/back.json", "-i", "middle.safetensors", "-i", "gain=gain.npy", "-o", "out")
        self.has("out/y.npy", self.active @ self.gain)

    def test_dims_apply_to_the_graphs_own_inputs(self):
        for dim, x, dims in [("3", "f32[3,4]", None), ("1..8@2", "f32[batch,4]", {"batch": "1..8@2"})]:
            self.ok("extract", "g.json", "--to=layer.0/active", f"--dim=batch={dim}", "-o", "part.json")
            part = json.loads(self.read("part.json"))
            self.assertEqual((part["inputs"], part.get("dims")), ({"x": x}, dims))

    def test_a_part_is_json_and_its_outputs_are_tensors(self):
        message = "expected a .json file after -o, found 'part.onnx'; 'heddle export' writes ONNX"
        self.refuses(message, "extract", "g.json", "-o", "part.onnx")
        nodes = [node("SplitToSequence", ["x"], "s"), node("ConcatFromSequence", ["s"], "y", axis=0)]
        self.write("s.json", {"inputs": {"x": "f32[2]"}, "nodes": nodes, "outputs": ["y"]})
        message = "--to: 's' is a sequence, but a graph's outputs are tensors"
        self.refuses(message, "extract", "s.json", "--to=s", "-o", "part.json")

    def test_files_and_variables(self):
        self.write("w.npy", WEIGHTS)
        graph = layers("f32[batch,tokens,2]") | {"constants": {}, "variables": {"w": {"file": "w.npy", "update": "w"}}}
        graph["nodes"][0]["inputs"][0] = "rows"
        graph["nodes"].append(node("Reshape", ["x", [-1, 4]], "rows"))
        self.write("v.json", graph | {"dims": {"batch": "1..4", "tokens": 2}})
        (self.folder / "parts").mkdir()
        self.ok("extract", "v.json", "--from=rows", "--to=layer.0/wide", "-o", "parts/p.json")
        self.assertEqual(json.loads(self.read("parts/p.json"))["constants"], {"w": {"file": "../w.npy"}})
        self.ok("run", "parts/p.json", "-i", "rows=x.npy", "-o", "out")
        self.has("out/layer.0%2Fwide.npy", self.x @ WEIGHTS)

    def test_a_part_of_an_onnx_model_is_onnx_runtimes(self):
        nodes = [
            helper.make_node("Flatten", ["x"], ["rows"], axis=2),
            helper.make_node("MatMul", ["rows", "w"], ["wide"]),
            helper.make_node("Tanh", ["wide"], ["y"]),
        ]
        ports = [
            helper.make_tensor_value_info(*each)
            for each in (("x", TensorProto.FLOAT, ["b", "t", 4]), ("y", TensorProto.FLOAT, None))
        ]
        graph = helper.make_graph(nodes, "m", ports[:1], ports[1:], [numpy_helper.from_array(WEIGHTS, "w")])
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), self.folder / "m.onnx"
        )
        self.ok("extract", "m.onnx", "--from=rows", "--dim=b=1..2", "--dim=t=1..5", "-o", "part.json")
        self.ok("run", "part.json", "-i", "rows=x.npy", "-o", "out")
        self.has("out/y.npy", run_onnx_runtime(self.folder / "m.onnx", {"x": self.x[None]})[0])

    def test_what_is_refused(self):
        for flags, message in (
            (["--to=scalde"], "--to: the graph has no value named 'scalde'; did you mean 'scaled'?"),
            (
                ["--from=layer.0/wide"],
                "--from doesn't separate: 'y' also depends on the input 'gain'; name that too, or a value between the two",
            ),
            (["--from=scaled,x"], "--from: the values of --to don't depend on 'x', or only through others of --from"),
        ):
            self.refuses(message, "extract", "g.json", *flags, "--dim=batch=3", "-o", "part.json")
        self.assertEqual(self.call(HEDDLE, "extract", "g.json", "--to=scaled", "-o", "g.json").returncode, 2)
        self.assertEqual(json.loads(self.read("g.json")), layers())
        self.assertEqual(self.listing(), ["g.json", "gain.npy", "x.npy"])


class CheckFinite(Case):
    def report(self, graph, *flags, devices=DEVICES):
        """The error and its note, without their places. They are the same on every device."""
        reports = set()
        for device in devices:
            result = self.call(HEDDLE, "run", self.write("g.json", graph), "--check-finite", "--device", device, *flags)
            self.assertEqual((result.returncode, result.stdout), (3, ""), result.stderr)
            reports.add(
                tuple(
                    line.partition(kind)[2]
                    for line in result.stderr.splitlines()
                    for kind in ("error: ", "note: ")
                    if kind in line
                )
            )
        (report,) = reports
        return report

    def attention(self):
        nodes = [
            node("Sqrt", ["x"], "scores"),
            node("Where", ["keep", "scores", {"type": "f32[]", "values": "-inf"}], "masked"),
            node("Softmax", ["masked"], "y"),
        ]
        return {"inputs": {"x": "f32[n,2]", "keep": "bool[n,2]"}, "nodes": nodes, "outputs": ["y"]}

    def test_a_mask_that_does_no_harm_is_passed_over(self):
        keep = ("-i", "keep=[[true,false],[true,true]]", "--dim=n=1..4")
        self.ok("run", self.write("g.json", self.attention()), "--check-finite", "-i", "x=[[1,-1],[4,9]]", *keep)
        self.assertEqual(
            self.report(self.attention(), "-i", "x=[[1,1],[4,-9]]", *keep),
            (
                "in step 1, Sqrt 'scores' makes NaN at [1,1] of 'scores' from finite operands",
                "in step 1, the output 'y' holds NaN at [1,0]",
            ),
        )
        report = self.report(self.attention(), "-i", "x=[[1,1]]", "-i", "keep=[[false,false]]")
        self.assertEqual(report[0], "in step 1, Softmax 'y' makes NaN at [0,0] of 'y' from the infinities in 'masked'")

    def test_an_overflow_under_a_lower_precision(self):
        nodes = [node("MatMul", ["x", "x"], "square"), node("Softmax", ["square"], "y")]
        graph = {"inputs": {"x": "f32[8,8]"}, "nodes": nodes, "outputs": ["y"]}
        flags = ("-i", f"x={self.write('x.npy', np.full((8, 8), 1e5, np.float32))}", "--precision=f16")
        report = self.report(graph, *flags, devices=["emu"])
        self.assertEqual(report[0], "in step 1, MatMul 'square' makes inf at [0,0] of 'square' from finite operands")

    def test_a_state_leads_back_to_the_step_that_spoiled_it(self):
        nodes = [node("Log", ["x"], "change"), node("Add", ["w", "change"], "next"), node("Identity", ["w"], "later")]
        nodes.append(node("Neg", ["slow"], "y"))
        zeros = {"type": "f32[2]", "values": 0}
        variables = {"w": zeros | {"update": "next"}, "slow": zeros | {"update": "later"}}
        batches = np.ones((9, 2), np.float32)
        batches[4, 1] = -1
        expected = (
            "in step 5, Log 'change' makes NaN at [1] of 'change' from finite operands",
            "in step 7, the output 'y' holds NaN at [1]",
        )
        graph = {"inputs": {"x": "f32[2]"}, "variables": variables, "nodes": nodes, "outputs": ["y"]}
        stream = ("--stream", f"x={self.write('x.npy', batches)}")
        self.assertEqual(self.report(graph, *stream, "--steps=9"), expected)
        self.ok("run", "g.json", *stream, "--steps=3", "--save-state=s.safetensors")
        self.assertEqual(self.report(graph, *stream, "--steps=6", "--load-state=s.safetensors"), expected)

        (self.folder / "files").mkdir()
        for step, batch in enumerate(batches):
            np.savez(self.folder / f"files/{step}.npz", x=batch)
        carried = {
            "inputs": dict.fromkeys(["x", "w", "slow"], "f32[2]"),
            "nodes": nodes,
            "outputs": ["y", "next", "later"],
        }
        flags = ("--carry=next=w", "--carry=later=slow", "-o", "out", "--each", "files")
        self.assertEqual(self.report(carried, *flags), expected)

    def test_an_input_and_a_compiled_program(self):
        graph = {"inputs": {"x": "f32[2]"}, "nodes": [node("Neg", ["x"], "y")], "outputs": ["y"]}
        x = ("-i", f"x={self.write('x.npy', f32(1, np.nan))}")
        self.assertEqual(self.report(graph, *x)[0], "in step 1, 'x' holds NaN at [1] from the start")
        self.ok("compile", "g.json", "--target=cpu", "-o", "p")
        result = self.call(HEDDLE, "run", "p", *x, "--check-finite")
        self.assertEqual(
            (result.returncode, result.stderr),
            (
                3,
                "heddle: error: in step 1, the output 'y' holds NaN at [1]\nheddle: note: run the graph itself to find the node where that began\n",
            ),
        )


if __name__ == "__main__":
    main()
