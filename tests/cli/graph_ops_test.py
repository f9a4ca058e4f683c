"""Ops that are other graph files."""

import json

import numpy as np
import onnx
from harness import HEDDLE, Case, f32, main, node, run_onnx_runtime
from onnx import TensorProto, helper, numpy_helper

W = np.arange(24, dtype=np.float32).reshape(4, 6) / 8 - 1
X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


def encode(x, w=W):
    return np.maximum(x @ w, 0)


class GraphOps(Case):
    def setUp(self):
        super().setUp()
        nodes = [
            helper.make_node("MatMul", ["in", "w"], ["z"], name="/dense/MatMul"),
            helper.make_node("Relu", ["z"], ["out"]),
            helper.make_node("ReduceSum", ["out"], ["total"], axes=[1]),
        ]
        types = {"in": ["batch", 4], "out": ["batch", 6], "total": ["batch", 1]}
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in types.items()]
        graph = helper.make_graph(nodes, "g", ports[:1], ports[1:], [numpy_helper.from_array(W, "w")])
        self.write(
            "parts/encoder.onnx", helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
        )
        self.write("x.npy", X)

    def graph(self, nodes, outputs="y", **more):
        ops = {"acme.Encoder": {"graph": "parts/encoder.onnx"}} | more.pop("ops", {})
        graph = {"inputs": {"x": "f32[n,4]"}, "ops": ops, "nodes": nodes, "outputs": outputs.split()}
        return self.write("graph.json", graph | more)

    def gives(self, graph, *flags, **expected):
        self.ok("run", graph, "-i", "x=x.npy", "-o", "results", *flags)
        for name, value in expected.items():
            np.testing.assert_allclose(self.load(f"results/{name}.npy"), value, rtol=1e-5, atol=1e-6)

    def complains(self, message, graph):
        result = self.call(HEDDLE, "check", graph, "--dim=n=2")
        self.assertEqual((result.returncode, result.stderr.splitlines()[0].split("error: ")[1]), (2, message))

    def test_it_fuses_with_its_neighbours_on_every_device_and_size(self):
        graph = self.graph([node("acme.Encoder", ["x"], "h"), node("Neg", ["h"], "y")])
        for device in ("ref", "cpu", "emu"):
            self.gives(graph, "--device", device, "--dim=n=1..8", y=-encode(X))
        self.ok("run", graph, "-i", "x=x.npy", "--stats=stats.json", "-o", "results")
        self.assertEqual(json.loads(self.read("stats.json"))["launches"], 1)

    def test_its_nodes_share_weights_that_keep_their_names_unless_those_are_taken(self):
        nodes = [
            node("acme.Encoder", ["x"], "a"),
            {"op": "acme.Encoder", "inputs": [X.tolist()], "outputs": [None, "b"]},
        ]
        np.savez(self.folder / "own.npz", w=2 * W)
        self.gives(
            self.graph(nodes, "a b"), "--weights=own.npz", a=2 * encode(X), b=2 * encode(X).sum(1, keepdims=True)
        )
        np.savez(self.folder / "other.npz", **{"acme.Encoder/w": 3 * W})
        graph = self.graph(nodes, "a w", constants={"w": {"type": "f32[1]", "values": 5}})
        self.gives(graph, "--weights=other.npz", a=3 * encode(X), w=f32(5))

    def test_flags_reach_inside(self):
        graph = self.graph([node("acme.Encoder", ["x"], "y") | {"scope": "student"}])
        self.assertIn("h: ", self.ok("run", graph, "-i", "x=x.npy", "--dump=y/z").replace("y/z", "h"))
        self.assertIn(
            "in 'student/dense'", self.ok("compile", graph, "--dim=n=1", "--emit=ir", "--scope=*/dense:precision=f16")
        )
        self.ok("extract", graph, "--to=y/z", "-o", "elsewhere.json")
        self.ok("run", "elsewhere.json", "-i", "x=x.npy", "-o", "z.safetensors")
        self.assertIn("y/z: f32[2,6]", self.ok("check", "elsewhere.json", "--dim=n=2"))

    def test_it_nests_and_stands_in_loops_bodies_and_rules(self):
        twice = {"inputs": ["x"], "outputs": ["y"], "compute": ["y[...] = 2 * x[...]"]}
        nodes = [node("Inner", ["v"], "h"), node("Twice", ["h"], "t"), node("Slice", ["t", [0], [4], [1]], "u")]
        ops = {"Inner": {"graph": "encoder.onnx"}, "Twice": twice}
        self.write("parts/block.json", {"inputs": {"v": "f32[...]"}, "ops": ops, "nodes": nodes, "outputs": ["u"]})
        ops = {
            "Block": {"graph": "parts/block.json"},
            "Wrap": {"inputs": ["x"], "outputs": ["y"], "body": [node("Block", ["x"], "y")]},
        }
        body = {"inputs": ["i", "go", "v"], "nodes": [node("Block", ["v"], "next")], "outputs": ["go", "next"]}
        nodes = [
            node("Loop", [2, True, "x"], "looped", body=body),
            node("Wrap", ["x"], "wrapped"),
            node("Abs", ["x"], "ruled"),
        ]
        rules = [{"name": "swap", "match": [node("Abs", ["x"], "y")], "replace": [node("Block", ["x"], "y")]}]
        graph = self.graph(nodes, "looped wrapped ruled", ops=ops, rules=rules)
        once = 2 * encode(X)[:, :4]
        self.gives(graph, looped=2 * encode(once)[:, :4], wrapped=once, ruled=once)

    def test_grad_trains_its_weights_and_export_writes_them(self):
        nodes = [node("acme.Encoder", ["x"], "y"), node("Mul", ["y", 0.5], "loss")]
        (self.folder / "out").mkdir()
        made = self.call(HEDDLE, "grad", self.graph(nodes), "--loss=loss", "--lr=1", "-o", "out/train.json")
        self.assertEqual(made.stderr, "training 1 weight with 24 values\n  trained: 'w'\n")
        self.gives("out/train.json", "--save-state=state.safetensors", y=encode(X))
        trained = W - X.T @ (0.5 * (X @ W > 0))
        self.gives("graph.json", "--weights=state.safetensors", y=encode(X, trained))
        self.ok("export", "graph.json", "--weights=state.safetensors", "-o", "tuned.onnx", "--depfile=tuned.d")
        self.assertIn("parts/encoder.onnx", self.read("tuned.d"))
        onnx.checker.check_model(self.folder / "tuned.onnx", full_check=True)
        np.testing.assert_allclose(
            run_onnx_runtime(self.folder / "tuned.onnx", {"x": X})[0], encode(X, trained), rtol=1e-5
        )

    def test_a_use_that_does_not_fit_the_file_is_refused(self):
        use = node("acme.Encoder", ["x"], "y")
        self.complains("acme.Encoder 'y': expected 1 input (in), found 2", self.graph([use | {"inputs": ["x", "x"]}]))
        self.complains(
            "acme.Encoder 'y': it has 2 outputs, and the node names 3", self.graph([use | {"outputs": list("yzv")}])
        )
        for wrong in ("f32[n,5]", "f16[n,4]", "f32[n,4,1]"):
            message = f"the input 'in' of acme.Encoder 'y': expected f32[batch,4], found {wrong.replace('n', '2')}"
            self.complains(message, self.graph([use], inputs={"x": wrong}))

    def test_a_file_that_cannot_be_an_op_is_refused(self):
        self.complains(
            "an op can't be the graph 'graph.json', which uses that op",
            self.graph([], "", ops={"Me": {"graph": "graph.json"}}),
        )
        self.write("count.json", {"variables": {"n": {"type": "i64[]", "values": 0, "update": "n"}}})
        self.complains(
            "a graph that has variables can't be an op", self.graph([], "", ops={"Count": {"graph": "count.json"}})
        )

    def test_files_that_multiply_their_nodes_are_refused_quickly(self):
        self.write("0.json", {"inputs": {"x": "f32[1]"}, "outputs": ["x"]})
        for n in range(1, 9):
            nodes = [node(f"Op{n}", ["x"], f"y{i}") for i in range(10)]
            self.write(
                f"{n}.json",
                {
                    "inputs": {"x": "f32[1]"},
                    "ops": {f"Op{n}": {"graph": f"{n - 1}.json"}},
                    "nodes": nodes,
                    "outputs": ["y0"],
                },
            )
        self.complains("the ops that are graph files expand to more than 250000 nodes", "8.json")


if __name__ == "__main__":
    main()
