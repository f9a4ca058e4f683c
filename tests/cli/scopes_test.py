"""Scopes from ONNX models, --scope, and the reports that are grouped by scope."""

import json
import re

import numpy as np
from harness import HEDDLE, Case, main, node
from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(0)


def layers(count, large=None):
    """Each layer has two products. The weights of the one named `large` overflow an f16."""
    nodes, weights = [], []
    for n in range(count):
        for part in ("up", "down"):
            path = f"/net/layer.{n}/{part}"
            scale = {f"{n}/up": 1e6, f"{n}/down": 1e-6}.get(f"{large}/{part}", 1) / 6
            weights.append(
                numpy_helper.from_array((scale * RANDOM.standard_normal((32, 32))).astype(np.float32), f"{path}.w")
            )
            operands = [nodes[-1].output[0] if nodes else "x", weights[-1].name]
            nodes.append(helper.make_node("MatMul", operands, [f"{path}/z"], name=f"{path}/MatMul"))
        nodes.append(helper.make_node("Tanh", nodes[-1].output, [f"h{n}"], name=f"/net/layer.{n}/Tanh"))
    return model_of(nodes, weights)


def model_of(nodes, weights=()):
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [16, 32])] for name in ("x", nodes[-1].output[0])]
    return helper.make_model(
        helper.make_graph(nodes, "g", *ports, weights), opset_imports=[helper.make_opsetid("", 18)]
    )


class FromOnnx(Case):
    def test_names_and_module_paths_give_scopes_which_import_keeps(self):
        names = ["/a/b.0/Neg_1", "model/dense/Neg", "tf/x/Neg;tf/y/Neg", "/Neg", "Neg_4", "node_neg"]
        nodes = [
            helper.make_node("Neg", [f"v{n - 1}" if n else "x"], [f"v{n}"], name=name) for n, name in enumerate(names)
        ]
        path = ": m.Net/encoder: m.Encoder/encoder.layer.0: m.Layer/encoder.layer.0.act: torch.nn.ReLU/neg: aten.neg.default"
        nodes[-1].metadata_props.add(key="namespace", value=path)
        self.ok("import", self.write("m.onnx", model_of(nodes)), "-o", "m.json")
        scopes = [each.get("scope") for each in json.loads(self.read("m.json"))["nodes"]]
        self.assertEqual(scopes, ["a/b.0", "model/dense", "tf/x", None, None, "encoder/layer.0/act"])

    def test_duplicates_merge_across_scopes_whose_settings_agree(self):
        nodes = [helper.make_node("Exp", ["x"], [name], name=f"/{name}/Exp") for name in "ab"]
        self.write("m.onnx", model_of([*nodes, helper.make_node("Add", ["a", "b"], ["y"])]))
        for flags, count in [([], 1), (["--scope=*:precision=f16"], 1), (["--scope=b:precision=f16"], 2)]:
            self.assertEqual(self.ok("compile", "m.onnx", "--emit=ir", *flags).count("Exp("), count)

    def test_a_neighbour_of_a_declared_scope_is_no_misspelling(self):
        self.write("scopes.json", {"scopes": {"net/layer.0/up": {"precision": "f16"}}})
        nodes = [helper.make_node("Neg", ["x"], ["y"], name="/net/layer.0/qk/Neg")]
        self.ok("check", self.write("m.onnx", model_of(nodes)), "--include=scopes.json")


class Flag(Case):
    def settings(self, *flags, scopes=None):
        nodes = [node("Neg", ["x"], f"y{n}") | {"scope": scope} for n, scope in enumerate(["a/b/c", "a/d", "e:f=g"])]
        graph = {"inputs": {"x": "f32[2]"}, "nodes": nodes, "outputs": ["y0", "y1", "y2"], "scopes": scopes or {}}
        flags = [f"--scope={flag}" for flag in [":phase=0", *flags]]
        text = self.ok("compile", self.write("g.json", graph), "--emit=ir", *flags)
        return re.findall(r"^scope '(.+)' \{(.*)\}", text, re.MULTILINE)

    def test_the_outermost_scopes_that_match_get_the_setting(self):
        for pattern, scopes in [
            ("*/b/*", ["a/b"]),
            ("/a/d", ["a/d"]),
            ("*/a/*", ["a"]),
            ("*c", ["a/b/c"]),
            ("e:f=g", ["e:f=g"]),
        ]:
            self.assertEqual(self.settings(f"{pattern}:precision=f16"), [(scope, "precision=f16") for scope in scopes])

    def test_it_wins_over_files_and_earlier_flags(self):
        scopes = {"a/d": {"precision": "f16", "stage": 1}}
        self.assertEqual(
            self.settings("a/*:precision=bf16", scopes=scopes), [("a", "precision=bf16"), ("a/d", "stage=1")]
        )
        self.assertEqual(self.settings("a:precision=f16", "a:precision=tf32"), [("a", "precision=tf32")])

    def test_each_kind_of_value(self):
        flags = [
            "a:devices=gpu:0-3",
            "a:mesh=2,2",
            "a:recompute=true",
            "a:exclude_rules=heddle.winograd,heddle.pad-into-conv",
        ]
        text = "devices=gpu:0-3, mesh=[2,2], exclude_rules=['heddle.pad-into-conv', 'heddle.winograd'], recompute=true"
        self.assertEqual(self.settings(*flags), [("a", text)])

    def test_mistakes_are_named(self):
        self.write("m.onnx", layers(1))
        for flag, message in [
            ("net", "expected PATTERN:KEY=VALUE, found 'net'"),
            ("nett:precision=f32", "no scope matches 'nett'; did you mean 'net'?"),
            (
                "*/layer.7/*:precision=f32",
                "no scope matches '*/layer.7/*'; the graph has some such as 'net/layer.0/up'",
            ),
            ("net:precison=f32", "unknown key 'precison' in a scope; did you mean 'precision'?"),
            ("net:recompute=1", "expected true or false, found 1"),
        ]:
            self.refuses("--scope: " + message, "compile", "m.onnx", "-o", "m.heddle", "--scope", flag)
        self.ok("compile", "m.onnx", "-o", "m.heddle", "--target=cpu")
        message = "--scope can't change a compiled program; give it to 'heddle compile'"
        self.refuses(message, "run", "m.heddle", "--random=0", "--scope=net:precision=f32")


class Reports(Case):
    def test_diff_prints_the_flags_that_end_an_overflow(self):
        command = ["diff", self.write("m.onnx", layers(3, large=1)), "--random=0", "--precision=f16", "--device=emu"]
        result = self.call(HEDDLE, *command, "-o", "case")
        flags = re.findall(r"--scope '(.*)'", result.stdout)
        self.assertEqual(
            (result.returncode, flags), (1, ["net/layer.1/down:precision=f32", "net/layer.1/up:precision=f32"])
        )
        self.assertIn("no difference in 9 values", self.ok(*command, *(f"--scope={flag}" for flag in flags)))
        scopes = json.loads(self.call(HEDDLE, *command, "--json").stdout)["scopes"]
        self.assertEqual([name for name in scopes if scopes[name]["keep_wide"]], ["net/layer.1/down", "net/layer.1/up"])
        self.assertTrue(1e-4 < scopes["net/layer.0/up"]["relative"] < 1e-3)  # An f16 has 11 bits.

    def test_a_case_keeps_the_scope_flags_that_bear_on_it(self):
        flags = ["--scope=*/layer.1/*:precision=f16", "--scope=*/layer.2/*:precision=tf32"]
        self.call(
            HEDDLE, "diff", self.write("m.onnx", layers(3, large=1)), "--random=0", "--device=emu", "-o", "case", *flags
        )
        self.assertEqual(json.loads(self.read("case/case.json"))["flags"], flags[:1])
        self.assertEqual(self.call(HEDDLE, "test", "case", "--device=emu").returncode, 1)

    def test_a_profile_adds_up_by_scope_even_for_a_program(self):
        self.ok("compile", self.write("m.onnx", layers(3)), "--target=cpu", "-o", "m.heddle")
        command = ["bench", "m.heddle", "--random=0", "--profile", "--runs=3"]
        times = json.loads(self.ok(*command, "--json"))["scope_ms"]
        self.assertAlmostEqual(times["net"], sum(times[f"net/layer.{n}"] for n in range(3)), delta=1e-3)
        self.assertEqual(len(times), 1 + 3 + 6)
        rows = re.findall(r"^( *\S+) +[\d.]+ +[\d.]+%$", self.ok(*command), re.MULTILINE)
        self.assertEqual([rows[:2], sorted(rows[2:])], [["net", "  layer.*"], ["    down", "    up"]])

    def test_a_large_picture_is_folded(self):
        small, large = (self.ok("compile", self.write("m.onnx", layers(count)), "--emit=dot") for count in (3, 60))
        self.assertEqual((small.count("MatMul"), small.count("box3d")), (6, 0))
        self.assertEqual((large.count("MatMul"), large.count("3 ops, 2 kernels"), large.count(" -> ")), (0, 60, 61))


if __name__ == "__main__":
    main()
