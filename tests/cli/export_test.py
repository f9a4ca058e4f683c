"""`heddle export`. ONNX's checker must pass each model, and ONNX Runtime must get the results that NumPy gives."""

import sys

import numpy as np
import onnx
from harness import HEDDLE, ROOT, Case, f32, main, negation, node, run_onnx_runtime
from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 4), np.float32)
SWISH = {
    "name": "swish",
    "match": [node("Sigmoid", ["x"], "s"), node("Mul", ["x", "s"], "y")],
    "replace": [node("acme.Swish", ["x"], "y")],
}
SWISH_OP = {
    "inputs": ["x"],
    "outputs": ["y"],
    "body": [
        node("Neg", ["x"], "n"),
        node("Exp", ["n"], "e"),
        node("Add", ["e", 1], "d"),
        node("Div", ["x", "d"], "y"),
    ],
}
WITH_SWISH = {"ops": {"acme.Swish": SWISH_OP}, "rules": [SWISH]}
ABS = {"name": "abs", "match": [node("Abs", ["x"], "y")]}
TWICE = {"inputs": ["x"], "outputs": ["y"], "attrs": {"by": "f64"}, "compute": ["y[...] = x[...] * by"]}
NEEDS_RANGE = (
    "what a rule, a body or a branch makes of this graph depends on how large 'n' may be; "
    "give its range, as in --dim n=1..1024"
)


def swish(x):
    return x / (1 + np.exp(-x))


def graph_of(nodes, outputs="y", x="f32[n,4]", **more):
    return {"inputs": {"x": x}, "nodes": nodes, "outputs": outputs.split(), **more}


def body_of(inputs, nodes, outputs):
    return {"inputs": inputs.split(), "nodes": nodes, "outputs": outputs.split()}


def several(op, inputs, outputs, **attrs):
    return node(op, inputs, "", **attrs) | {"outputs": outputs}


def rule_of(match, replace, **more):
    return {"name": "r", "match": match, "replace": replace, **more}


def model_of(nodes, opset, initializers=(), shape=("n", 4)):
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy"]
    tensors = [numpy_helper.from_array(value, name) for name, value in initializers]
    graph = helper.make_graph(nodes, "g", *ports, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def ops_of(graph):
    return [each.op_type for each in graph.node]


def dims_of(port):
    return [dim.dim_param or dim.dim_value or None for dim in port.type.tensor_type.shape.dim]


class Exporting(Case):
    def exported(self, graph, *flags):
        name = self.write("graph.json" if isinstance(graph, dict) else "graph.onnx", graph)
        self.ok("export", name, "-o", "out.onnx", *flags)
        onnx.checker.check_model(self.folder / "out.onnx", full_check=True)
        return onnx.load(self.folder / "out.onnx")

    def gives(self, *expected, x=X, **more):
        actual = run_onnx_runtime(self.folder / "out.onnx", {"x": x, **more})
        for one, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(one, wanted, rtol=1e-5, atol=1e-6)
            self.assertEqual(one.shape, np.shape(wanted))

    def cannot(self, message, graph, *flags):
        result = self.call(HEDDLE, "export", self.write("graph.json", graph), "-o", "out.onnx", *flags)
        self.assertEqual((result.returncode, result.stderr.splitlines()[0].split("error: ")[1]), (2, message))
        self.assertNotIn("out.onnx", self.listing())


class Graphs(Exporting):
    def test_literals_lists_and_attributes_take_the_forms_of_onnx(self):
        nodes = [
            node("Cast", ["h"], "y", to="f64"),
            node("Mul", ["x", 2], "twice"),
            node("Concat", [["twice", "x"]], "both", axis=1),
            {"op": "Split", "inputs": ["both"], "attrs": {"axis": 1}, "outputs": [["a", "b"]]},
            node("ReduceSum", ["a", 1], "s"),
            node("LeakyRelu", ["s"], "h", alpha=2),
        ]
        model = self.exported(graph_of(nodes))
        total = 2 * X.sum(1, keepdims=True)
        self.gives(np.where(total < 0, 2 * total, total))
        self.assertEqual([dims_of(model.graph.input[0]), dims_of(model.graph.output[0])], [["n", 4], ["n", 1]])

    def test_a_dim_that_is_given_is_fixed_and_one_with_a_range_keeps_its_name(self):
        self.assertEqual(
            dims_of(self.exported(negation("f32[a,b]"), "--dim=a=2", "--dim=b=1..9").graph.output[0]), [2, "b"]
        )

    def test_outputs_may_be_inputs_constants_and_each_other(self):
        constants = {"c": {"type": "f32[2]", "values": [1, 2]}}
        self.exported(graph_of([node("Identity", ["x"], "y")], "y c x", constants=constants))
        self.gives(X, f32(1, 2), X)

    def test_control_flow_stays_whole(self):
        body = {"inputs": ["i", "go", "v"], "nodes": [node("Mul", ["v", 0.5], "half")], "outputs": ["go", "half"]}
        sides = {
            f"{side}_branch": {"nodes": [node("Add", ["w", n], side)], "outputs": [side]}
            for side, n in [("then", 1), ("else", 2)]
        }
        nodes = [node("Loop", [3, None, "x"], "w", body=body), node("If", [False], "y", **sides)]
        self.assertEqual(ops_of(self.exported(graph_of(nodes)).graph), ["Loop", "If"])
        self.gives(X / 8 + 2)

    def test_a_list_becomes_a_sequence_and_back(self):
        nodes = [
            node("ConcatFromSequence", [["x", "x"]], "both", axis=1),
            node("SplitToSequence", ["both", 4], "parts", axis=1),
            node("Sum", ["parts"], "y"),
        ]
        self.exported(graph_of(nodes))
        self.gives(2 * X)

    def test_variables_become_initializers_and_to_picks_the_outputs(self):
        graph = graph_of([node("Mul", ["x", "w"], "y"), node("ReduceSumSquare", ["y"], "loss")], "loss")
        self.write("forward.json", graph | {"constants": {"w": {"type": "f32[4]", "values": 1}}})
        self.call(HEDDLE, "grad", "forward.json", "--loss=loss", "--lr=0.25", "-o", "train.json")
        self.ok("run", "train.json", "-i", "x=[[1, 0, 1, 0]]", "--save-state=state.safetensors", "-o", "outputs")
        for flags, w in [([], f32(1, 1, 1, 1)), (["--load-state=state.safetensors"], f32(0.5, 1, 0.5, 1))]:
            self.ok("export", "train.json", "--to=y", "-o", "out.onnx", *flags)
            self.assertEqual(ops_of(onnx.load(self.folder / "out.onnx").graph), ["Mul"])
            self.gives(X * w)
        self.ok("export", "forward.json", "--to=y,loss", "--weights=state.safetensors", "-o", "out.onnx")
        self.gives(X * w, [[np.square(X * w).sum()]])

    def test_names_scopes_and_metadata_are_kept(self):
        name = 'a "b"\n/\\ é'
        self.exported(graph_of([node("Neg", ["x"], name) | {"scope": "outer/inner"}]) | {"outputs": [name]})
        self.ok("import", "out.onnx", "-o", "back.json")
        self.assertIn('"outputs": ["a \\"b\\"\\n/\\\\ é"], "scope": "outer/inner"}', self.read("back.json"))
        model = model_of([helper.make_node("Neg", ["x"], ["y"], name="/head/Neg")], 13)
        helper.set_model_props(model, {"classes": "cat,dog"})
        result = self.exported(model)
        self.assertEqual((result.graph.node[0].name, result.metadata_props[0].value), ("/head/Neg", "cat,dog"))

    def test_the_same_graph_gives_the_same_bytes_and_a_depfile(self):
        self.write("ops.json", {"ops": {"acme.Swish": SWISH_OP}})
        graph = graph_of([node("acme.Swish", ["x"], "y")], include=["ops.json"])
        first = self.exported(graph, "--depfile=out.d")
        self.assertEqual(first, self.exported(graph))
        self.assertEqual(self.read("out.d").replace("\\", "").split()[:3], ["out.onnx:", "graph.json", "ops.json"])


class ControlFlow(Exporting):
    STEP = node("Add", ["v", 1], "w")

    def test_a_body_may_give_back_its_inputs(self):
        loop = several(
            "Loop", [2, True, "x", "x"], ["y", "same", "steps"], body=body_of("i c v u", [self.STEP], "c w u i")
        )
        self.exported(graph_of([loop], "y same steps"))
        self.gives(X + 2, X, [0, 1])
        body = body_of("s row", [node("Add", ["s", "row"], "t")], "t s")
        self.exported(graph_of([several("Scan", [[0.0] * 4, "x"], ["y", "z"], num_scan_inputs=1, body=body)], "y z"))
        self.gives(X.sum(0), X.cumsum(0) - X)

    def test_a_loop_with_no_condition_ignores_its_bodys(self):
        body = body_of("i c v", [self.STEP, node("Less", ["i", 1], "go")], "go w")
        self.exported(graph_of([node("Loop", [4, None, "x"], "y", body=body)]))
        self.gives(X + 4)

    def test_a_condition_keeps_its_shape_and_a_loop_that_never_runs_its_stacks(self):
        loop = several("Loop", [3, "go", "x"], ["y", "z"], body=body_of("i c v", [self.STEP], "c w w"))
        self.exported(graph_of([loop], "y z") | {"inputs": {"x": "f32[3,4]", "go": "bool[1]"}})
        self.gives(X + 3, [X + 1, X + 2, X + 3], go=np.array([True]))
        self.gives(X, np.zeros((0, 3, 4)), go=np.array([False]))

    def test_results_may_go_unnamed(self):
        body = body_of("i c v", [self.STEP], "c w w")
        sides = {"then_branch": body_of("", [node("Neg", ["x"], "a")], "a a"), "else_branch": body_of("", [], "x x")}
        nodes = [
            node("Loop", [2, True, "x"], "last", body=body),
            several("Loop", [2, True, "x"], [None, "all"], body=body),
            node("If", ["go"], "side", **sides),
        ]
        self.exported(graph_of(nodes, "last all side") | {"inputs": {"x": "f32[n,4]", "go": "bool[]"}})
        self.gives(X + 2, [X + 1, X + 2], -X, go=np.array(True))

    def test_a_branch_that_is_never_taken_may_have_another_type(self):
        sides = {
            f"{side}_branch": body_of("", [node(op, ["x"], "a")], "a")
            for side, op in [("then", "Neg"), ("else", "Shape")]
        }
        self.exported(graph_of([node("If", [True], "y", **sides)]))
        self.gives(-X)

    def test_a_branch_that_a_dim_chooses_needs_its_range(self):
        for condition in (node("Equal", ["size", 0], "c"), node("Greater", ["size", 10**6], "c")):
            sides = {
                f"{side}_branch": body_of("", [node("Mul", ["x", n], "a")], "a")
                for side, n in [("then", 2), ("else", 3)]
            }
            graph = graph_of([node("Size", ["x"], "size"), condition, node("If", ["c"], "y", **sides)])
            self.cannot(NEEDS_RANGE, graph)
        self.exported(graph, "--dim=n=0..1000000")
        self.gives(3 * X)
        self.gives(np.full((250001, 4), 2), x=np.ones((250001, 4), np.float32))

    def test_a_body_in_a_loop_whose_shapes_change(self):
        body = body_of("i c v", [node("acme.Swish", ["v"], "a"), node("Concat", ["a", "a"], "w", axis=0)], "c w")
        self.exported(
            graph_of([node("Loop", [2, True, "x"], "y", body=body)], x="f32[3,4]", ops={"acme.Swish": SWISH_OP})
        )
        self.gives(np.tile(swish(swish(X)), (4, 1)))

    def test_a_map_over_two_lists(self):
        body = body_of("v u", [node("Mul", ["v", "u"], "w")], "w")
        self.exported(
            graph_of(
                [node("SequenceMap", [["x", "x"]] * 2, "s", body=body), node("ConcatFromSequence", ["s"], "y", axis=0)]
            )
        )
        self.gives(np.tile(X * X, (2, 1)))


class Spellings(Exporting):
    """Heddle takes more than ONNX does."""

    def test_numbers_vectors_and_axes(self):
        nodes = [
            node("Neg", [1], "last"),
            node("ReduceSum", ["x", "last"], "sums"),
            node("ConstantOfShape", [3], "twos", value={"type": "f32[]", "values": 2}),
            node("Range", [[0.0], [3.0], [1.0]], "range"),
            node("Split", ["x", 4], "whole", axis=1),
            node("Transpose", ["x"], "turned", perm=[-1, 0]),
        ]
        self.exported(graph_of(nodes, "sums twos range whole turned"))
        self.gives(X.sum(1, keepdims=True), [2, 2, 2], [0, 1, 2], X, X.T)

    def test_a_real_signal_needs_no_last_axis(self):
        self.exported(graph_of([node("STFT", ["x", 2, None, 2], "y")]))
        spectra = np.fft.rfft(X.reshape(3, 2, 2))
        self.gives(np.stack([spectra.real, spectra.imag], -1))

    def test_results_that_are_left_out(self):
        norm = several(
            "BatchNormalization",
            ["x", *([value] * 4 for value in (2.0, 0.0, 0.0, 1.0))],
            ["norm", None, None],
            epsilon=0,
        )
        self.exported(graph_of([node("TopK", ["x", 2], "top"), norm], "top norm"))
        self.gives(-np.sort(-X)[:, :2], 2 * X)

    def test_a_piece_of_a_split_with_no_name_keeps_its_place(self):
        self.write("x.npy", X)
        for names, piece in [([None, "y"], X[:, 2:]), (["y", None], X[:, :2]), ([None, None, "y", None], X[:, 2:3])]:
            split = several("Split", ["x"], names, axis=1)
            op = {"inputs": ["x"], "outputs": ["y"], "body": [split]}
            rule = rule_of([node("Neg", ["x"], "n"), node("Slice", ["n", [0], [piece.shape[1]], [1]], "y")], [split])
            for graph in (
                graph_of([split]),
                graph_of([node("Piece", ["x"], "y")], ops={"Piece": op}),
                graph_of(rule["match"], rules=[rule]),
            ):
                self.exported(graph)
                self.gives(piece)
                self.ok("run", "graph.json", "-i", "x=x.npy", "-o", "results")
                np.testing.assert_array_equal(self.load("results/y.npy"), piece)
        self.write("g.json", graph_of([split], rules=[rule_of([split], [node("Neg", ["x"], "y")])]))
        self.assertIn(
            "in match, each result in a list needs a name", self.call(HEDDLE, "check", "g.json", "--dim=n=3").stderr
        )


class Opsets(Exporting):
    def rewritten(self, opset, replace, *nodes):
        self.write("rules.json", {"rules": [ABS | {"replace": replace}]})
        model = self.exported(model_of(list(nodes), opset), "--include=rules.json")
        return model.opset_import[0].version

    def test_it_stays_if_the_new_nodes_allow(self):
        replace = [node("Neg", ["x"], "n"), node("Max", ["x", "n"], "y")]
        self.assertEqual(self.rewritten(13, replace, helper.make_node("Abs", ["x"], ["y"])), 13)
        self.gives(abs(X))

    def test_it_rises_no_further_than_they_need_and_older_nodes_follow(self):
        nodes = [
            helper.make_node("Abs", ["x"], ["a"]),
            helper.make_node("Clip", ["a"], ["c"], max=0.5),
            helper.make_node("Softmax", ["c"], ["s"], axis=0),
            helper.make_node("ReduceMax", ["s"], ["m"], axes=[1]),
            helper.make_node("Sub", ["s", "m"], ["y"]),
        ]
        replace = [node("Unsqueeze", ["x", [0]], "u"), node("ReduceL1", ["u", [0]], "y", keepdims=0)]
        self.assertEqual(self.rewritten(9, replace, *nodes), 18)
        powers = np.exp(np.minimum(abs(X), 0.5))
        self.gives((powers - powers.max(1, keepdims=True)) / powers.sum())

    def test_old_nodes_that_take_several_new_ones(self):
        nodes = [
            node("Softmax", ["x"], "all", axis=0) | {"opset": 11},
            node("Softmax", ["x"], "rows", axis=1) | {"opset": 11},
            node("Softmax", ["x"], "columns", axis=0),
            node("Add", ["x", [1.0, 2.0, 3.0]], "down", broadcast=1, axis=0) | {"opset": 6},
            node("Add", ["x", [1.0, 2.0, 3.0, 4.0]], "across", broadcast=1) | {"opset": 6},
        ]
        for each in nodes[3:]:
            each["inputs"][1] = {"type": f"f32[{len(each['inputs'][1])}]", "values": each["inputs"][1]}
        model = self.exported(graph_of(nodes, "all rows columns down across"))
        self.assertEqual([ops_of(model.graph).count(op) for op in ("Flatten", "Unsqueeze")], [1, 1])
        softmaxes = (np.exp(X) / np.exp(X).sum(axis, keepdims=True) for axis in (None, 1, 0))
        self.gives(*softmaxes, X + f32(1, 2, 3)[:, None], X + f32(1, 2, 3, 4))

    def test_old_nodes_stay_as_they_are_in_their_own_opset(self):
        model = self.exported(model_of([helper.make_node("Softmax", ["x"], ["y"], axis=0)], 11))
        self.assertEqual((ops_of(model.graph), model.opset_import[0].version), (["Softmax"], 11))
        self.gives(np.exp(X) / np.exp(X).sum())

    def test_an_old_resize_keeps_its_rounding(self):
        replace = [node("Gelu", ["x"], "g"), node("Neg", ["x"], "n"), node("Max", ["g", "n", "x"], "y")]
        self.write("rules.json", {"rules": [ABS | {"replace": replace}]})
        nodes = [helper.make_node("Resize", ["x", "scales"], ["r"]), helper.make_node("Abs", ["r"], ["y"])]
        for scale in (0.6, 1.7):
            model = model_of(nodes, 10, [("scales", f32(1, scale))], (3, 4))
            model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = int(4 * scale)
            self.assertEqual(self.exported(model, "--include=rules.json").opset_import[0].version, 20)
            self.gives(*run_onnx_runtime(self.folder / "graph.onnx", {"x": X}))

    def test_a_dtype_may_need_a_later_one(self):
        model = self.exported(graph_of([node("Relu", ["x"], "y")], x="i32[2]", opset=11))
        self.assertEqual(model.opset_import[0].version, 14)

    def test_the_table_of_schemas_is_the_onnx_packages(self):
        made = self.call(sys.executable, ROOT / "scripts/onnx_schemas.py").stdout
        self.assertEqual(made, (ROOT / "compiler/library/onnx_schemas.txt").read_text())


class CustomOps(Exporting):
    def test_a_body_is_a_function_and_equal_ones_are_shared(self):
        scale = {"inputs": ["x", "b?"], "attrs": {"by": "f32"}, "outputs": ["y"]}
        scale["body"] = [node("acme.Swish", ["x"], "s"), node("Mul", ["s", "$by"], "y")]
        scale["body"].append({"when": "present(b)", "then": [node("Add", ["y", "b"], "y")]})
        nodes = [
            node("Scale", ["x"], "a", by=2),
            node("Scale", ["a", None], "b", by=2),
            node("Scale", ["b", "x"], "y", by=3),
        ]
        model = self.exported(graph_of(nodes, ops={"acme.Swish": SWISH_OP, "Scale": scale}))
        names = [(function.domain, function.name) for function in model.functions]
        self.assertEqual(names, [("acme", "Swish"), ("heddle.local", "Scale"), ("heddle.local", "Scale_2")])
        expected = 3 * swish(2 * swish(2 * swish(X))) + X
        self.gives(expected)
        self.ok("run", "out.onnx", "-i", "x=" + self.write("x.npy", X), "-o", "back")
        np.testing.assert_allclose(self.load("back/y.npy"), expected, rtol=1e-5)

    def test_expressions_of_dims_hold_at_every_size(self):
        body = [
            node("Reshape", ["x", "$[dim(x, 0) // 2, 2] + shape(x)[1:]"], "pairs"),
            node("Div", ["pairs", "$size(x) / 8"], "y"),
        ]
        nodes = [node("Concat", ["x", "x"], "both", axis=0), node("Pairs", ["both"], "y")]
        self.exported(graph_of(nodes, ops={"Pairs": {"inputs": ["x"], "outputs": ["y"], "body": body}}))
        for rows in (1, 3, 70000):
            x = RANDOM.standard_normal((rows, 4), np.float32)
            self.gives(np.concatenate([x, x]).reshape(rows, 2, 4) / rows, x=x)

    def test_sums_and_products_of_dims_need_no_ranges(self):
        x = RANDOM.standard_normal((2, 3, 5, 7), np.float32)
        for text, value in [
            ("size(x)", 210),
            ("dim(x, 2) * dim(x, 3)", 35),
            ("dim(x, 0) + dim(x, 2) * dim(x, 3) - dim(x, 3)", 30),
        ]:
            op = {"inputs": ["x"], "outputs": ["y"], "body": [node("Div", ["x", f"${text}"], "y")]}
            self.exported(graph_of([node("F", ["x"], "y")], x="f32[b,3,h,w]", ops={"F": op}))
            self.gives(x / value, x=x)

    def test_a_choice_by_a_dim_needs_its_range(self):
        choice = {"when": "dim(x, 0) <= 100000", "then": [node("Neg", ["x"], "y")], "else": [node("Abs", ["x"], "y")]}
        graph = graph_of([node("F", ["x"], "y")], ops={"F": {"inputs": ["x"], "outputs": ["y"], "body": [choice]}})
        self.cannot(NEEDS_RANGE, graph)
        self.exported(graph, "--dim=n=1..9")
        self.gives(-X)

    def test_another_ops_definition_travels_in_the_model(self):
        outer = {
            "inputs": ["x"],
            "outputs": ["y"],
            "body": [node("acme.Times", ["x"], "t", by=0.1), "y[...] = -t[...]"],
        }
        graph = graph_of([node("acme.Outer", ["x"], "y")], x="f64[1]", ops={"acme.Times": TWICE, "acme.Outer": outer})
        graph["nodes"].append(node("acme.Times", ["x"], "z", by=0.1))
        result = self.call(
            HEDDLE, "export", self.write("graph.json", graph | {"outputs": ["y", "z"]}), "-o", "out.onnx"
        )
        listed = "custom ops, which another runtime must be given: 'acme.Outer' (1 node), 'acme.Times' (1 node)\n"
        self.assertEqual((result.returncode, result.stderr), (0, listed))
        onnx.checker.check_model(self.folder / "out.onnx", full_check=True)
        self.ok("import", "out.onnx", "-o", "back.json")
        self.write("ops.json", {"ops": {"acme.Times": TWICE}})
        for name, flags in [("out.onnx", []), ("back.json", []), ("back.json", ["--include=ops.json"])]:
            self.ok("run", name, "-i", "x=[3]", "-o", "results", *flags)
            self.assertEqual([self.load("results/y.npy")[0], self.load("results/z.npy")[0]], [-3 * 0.1, 3 * 0.1])
        self.write("ops.json", {"ops": {"acme.Times": TWICE | {"compute": ["y[...] = x[...]"]}}})
        self.assertIn("z: f64[1]\n[3.]", self.ok("run", "out.onnx", "-i", "x=[3]", "--include=ops.json"))

    def test_a_kernel_travels_with_its_ptx(self):
        case = ROOT / "testdata/cases/kernel-in-place"
        self.assertEqual(self.call(HEDDLE, "export", case / "graph.json", "-o", "out.onnx").returncode, 0)
        self.ok("import", "out.onnx", "-o", "back.json")
        for name in (case / "graph.json", "out.onnx", "back.json"):
            self.ok(
                "run", name, "--random=0", "--device=emu", *(["--expect=a"] if "a" in self.listing() else ["-o", "a"])
            )

    def test_a_models_own_op_cannot_read_a_file(self):
        model = model_of([helper.make_node("Neg", ["x"], ["y"])], 13)
        text = '{"A": {"outputs": ["y"], "body": [{"op": "Neg", "inputs": [{"file": "x.npy"}], "outputs": ["y"]}]}}'
        helper.set_model_props(model, {"heddle.ops": text})
        self.write("x.npy", X)
        result = self.call(HEDDLE, "check", self.write("m.onnx", model), "--dim=n=1")
        self.assertEqual(result.returncode, 2)
        self.assertIn("error: an op that a model defines can't name a file", result.stderr)

    def test_the_ops_of_onnx_runtime_stay_its_own(self):
        model = self.exported(graph_of([node("com.microsoft.QuickGelu", ["x"], "y", alpha=1)]))
        self.assertEqual(
            (model.graph.node[0].domain, len(model.functions), len(model.metadata_props)), ("com.microsoft", 0, 0)
        )
        self.gives(swish(X))


class Rules(Exporting):
    def test_they_fire_in_graphs_duplicates_and_loops(self):
        pair = lambda x, y: [node("Sigmoid", [x], f"{y}_s"), node("Mul", [f"{y}_s", x], y)]
        body = {"inputs": ["i", "go", "v"], "nodes": pair("v", "next"), "outputs": ["go", "next"]}
        nodes = [
            *pair("x", "a"),
            *pair("x", "b"),
            node("Add", ["a", "b"], "c"),
            node("Loop", [2, True, "c"], "y", body=body),
        ]
        graph = self.exported(graph_of(nodes, "y b", **WITH_SWISH)).graph
        self.assertEqual(ops_of(graph), ["Swish", "Add", "Loop"])
        self.assertEqual(ops_of(graph.node[-1].attribute[0].g), ["Swish", "Identity"])
        self.gives(swish(swish(2 * swish(X))), swish(X))
        self.assertIn("Sigmoid", ops_of(self.exported(graph_of(nodes, **WITH_SWISH), "--disable-rule=swish").graph))
        self.assertIn(
            "Sigmoid", ops_of(self.exported(graph_of(nodes, **WITH_SWISH), "--scope=*:exclude_rules=swish").graph)
        )

    def test_one_may_match_what_another_made_or_leave_no_node(self):
        rules = [
            {
                "name": "sub",
                "match": [node("Sub", ["a", "b"], "y")],
                "replace": [node("Neg", ["b"], "n"), node("Add", ["a", "n"], "y")],
            },
            {
                "name": "neg",
                "match": [node("Neg", ["a"], "n"), node("Neg", ["n"], "y")],
                "replace": [node("Identity", ["a"], "y")],
            },
        ]
        nodes = [node("Neg", ["x"], "m"), node("Sub", ["x", "m"], "y"), node("Neg", ["m"], "z")]
        graph = self.exported(graph_of(nodes, "y z", rules=rules)).graph
        self.assertEqual([port.name for port in [*graph.input, *graph.output]], ["x", "y", "z"])
        self.assertNotIn("Sub", ops_of(graph))
        self.gives(2 * X, X)

    def test_what_a_rule_removed_is_not_computed_for_its_shape(self):
        nodes = [node("Sigmoid", ["x"], "s"), node("Mul", ["x", "s"], "y"), node("Shape", ["s"], "dims")]
        self.assertNotIn("Sigmoid", ops_of(self.exported(graph_of(nodes, "y dims", **WITH_SWISH)).graph))
        self.gives(swish(X), [3, 4])

    def test_one_that_depends_on_a_range_needs_the_users(self):
        graph = graph_of([node("Sigmoid", ["x"], "s"), node("Mul", ["x", "s"], "y")], **WITH_SWISH)
        graph["rules"] = [SWISH | {"where": ["dim(x, 0) < 1000000"]}]
        self.cannot(NEEDS_RANGE, graph)
        self.assertEqual(ops_of(self.exported(graph, "--dim=n=1..8").graph), ["Swish"])

    def test_one_that_holds_only_for_small_images_needs_a_range_too(self):
        match = [node("Slice", ["x", "from", "to", "axes"], "y")]
        rule = rule_of(match, [node("Identity", ["x"], "y")], where=["shape(x) == shape(y)"])
        self.cannot(
            NEEDS_RANGE, graph_of([node("Slice", ["x", [0], [4096], [3]], "y")], x="f32[b,3,h,n]", rules=[rule])
        )

    def test_one_may_empty_a_loops_body(self):
        pair = [node("Neg", ["v"], "a"), node("Neg", ["a"], "w")]
        rule = rule_of(pair, [node("Identity", ["v"], "w")])
        self.exported(graph_of([node("Loop", [3, True, "x"], "y", body=body_of("i c v", pair, "c w"))], rules=[rule]))
        self.gives(X)

    def test_one_iteration_of_an_unrolled_loop_does_not_stand_for_all(self):
        body = body_of("i c v", [node("Neg", ["v"], "a"), node("Concat", ["a", "a"], "w", axis=0)], "c w")
        nodes = [node("Neg", ["x"], "z"), node("Loop", [2, True, "x"], "y", body=body)]
        rule = rule_of([node("Neg", ["a"], "b")], [node("Mul", ["a", -1], "b")])
        self.write("g.json", graph_of(nodes, "y z", x="f32[3,4]", rules=[rule]))
        self.assertIn(
            "warning: the rule 'r' is left out here", self.call(HEDDLE, "export", "g.json", "-o", "out.onnx").stderr
        )
        self.gives(np.tile(X, (4, 1)), -X)

    def test_a_match_across_a_branch_that_is_always_taken_is_left_out_with_a_warning(self):
        side = {"nodes": [node("Abs", ["x"], "a"), node("Neg", ["a"], "b")], "outputs": ["b"]}
        nodes = [node("If", [True], "n", then_branch=side, else_branch=side), node("Neg", ["n"], "y")]
        rule = {
            "name": "neg",
            "match": [node("Neg", ["a"], "n"), node("Neg", ["n"], "y")],
            "replace": [node("Relu", ["a"], "y")],
        }
        result = self.call(HEDDLE, "export", self.write("g.json", graph_of(nodes, rules=[rule])), "-o", "out.onnx")
        self.assertIn("warning: the rule 'neg' is left out here", result.stderr)
        self.gives(abs(X))


class Refusals(Exporting):
    def test_what_onnx_cannot_express_is_named(self):
        printing = graph_of([node("Neg", ["x"], "y"), {"op": "heddle.Print", "inputs": ["x"], "outputs": []}])
        self.cannot("ONNX can't express heddle.Print; to leave out side effects, name the outputs with --to", printing)
        gradient = graph_of([node("Neg", ["x"], "n"), node("heddle.Grad", ["n", ["x"]], "y")])
        self.cannot("ONNX can't express heddle.Grad 'y': there is no such op", gradient)
        self.cannot("ONNX can't express Neg 'y': its input 1 can't be u8", negation("u8[2]"))
        empty = graph_of([node("SequenceInsert", [[], "x"], "s"), node("ConcatFromSequence", ["s"], "y", axis=0)])
        self.cannot(
            "ONNX can't express SequenceConstruct: an empty sequence needs a dtype, as SequenceEmpty has", empty
        )
        self.cannot("--to: the graph has no value named 'nope'", printing, "--to=nope")
        self.assertEqual(ops_of(self.exported(printing, "--to=y").graph), ["Neg"])

    def test_no_input_is_replaced(self):
        self.write("m.onnx", model_of([helper.make_node("Neg", ["x"], ["y"])], 13))
        self.refuses("writing 'm.onnx' would replace the input 'm.onnx'", "export", "m.onnx", "-o", "m.onnx")
        self.refuses("name the model's file with -o", "export", "m.onnx")


if __name__ == "__main__":
    main()
