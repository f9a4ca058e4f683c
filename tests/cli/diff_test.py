"""heddle diff finds planted faults, and writes cases that show them."""

import json

import numpy as np
from harness import HEDDLE, Case, main, node

WEIGHTS = np.sin(np.arange(64, dtype=np.float32)).reshape(8, 8)
X = np.cos(np.arange(24, dtype=np.float32)).reshape(3, 8)


def network(layers=4):
    """Only the third layer has the pattern of `silu_rule`."""
    nodes = []
    for n in range(layers):
        nodes += [
            node("MatMul", [f"x{n}", f"w{n}"], f"wide{n}"),
            node("Sigmoid" if n == 2 else "Cos", [f"wide{n}"], f"gate{n}"),
            node("Mul", [f"wide{n}", f"gate{n}"], f"active{n}"),
            node("Add", [f"active{n}", f"x{n}"], f"x{n + 1}"),
        ]
    constants = {f"w{n}": {"file": "w.npy"} for n in range(layers)}
    return {"inputs": {"x0": "f32[rows,8]"}, "constants": constants, "nodes": nodes, "outputs": [f"x{layers}"]}


def silu_rule(formula):
    match = [node("Sigmoid", ["x"], "s"), node("Mul", ["x", "s"], "y")]
    op = {"inputs": ["x"], "outputs": ["y"], "compute": [f"y[...] = {formula}"]}
    return {
        "ops": {"acme.Silu": op},
        "rules": [{"name": "silu", "match": match, "replace": [node("acme.Silu", ["x"], "y")]}],
    }


class Diff(Case):
    def setUp(self):
        super().setUp()
        self.write("w.npy", WEIGHTS / 4)
        self.write("g.json", network())
        self.write("x.npy", X)

    def diff(self, status, *flags):
        result = self.call(HEDDLE, "diff", "g.json", "-i", "x0=x.npy", *flags)
        self.assertEqual((result.returncode, result.stderr), (status, ""), result.stdout)
        return result.stdout

    def case_fails(self, folder, device, ops):
        self.assertEqual([each["op"] for each in json.loads(self.read(f"{folder}/graph.json"))["nodes"]], ops)
        self.assertEqual(self.call(HEDDLE, "test", folder, "--device", device).returncode, 1)

    def test_a_right_graph_has_no_difference(self):
        self.write("rules.json", silu_rule("x[...] * sigmoid(x[...])"))
        for flags in (["--device=cpu", "--dim=rows=1..9"], ["--device=emu", "--precision=f16"]):
            self.assertRegex(
                self.diff(0, "--include=rules.json", *flags, "-o", "case"), "\nno difference in 16 values\n$"
            )
        report = json.loads(self.diff(0, "--json"))
        self.assertIsNone(report["first"])
        self.assertEqual(list(report["values"]), [each["outputs"][0] for each in network()["nodes"]])
        self.assertNotIn("case", self.listing())

    def test_a_wrong_rule_is_found_though_storing_values_hides_it(self):
        self.write("rules.json", silu_rule("x[...] * sigmoid(1.1 * x[...])"))
        for device in ("cpu", "emu"):
            text = self.diff(
                1, "--include=rules.json", "--dim=rows=1..9", "--device", device, "-o", device, "--depfile=d"
            )
            self.assertIn("'active2' is the first value that differs, and Mul 'active2' makes it", text)
            self.assertIn("From the expected 'wide2' it still differs, in 2 nodes that the rule 'silu' rewrites.", text)
            self.assertIn("Storing every value hides this", text)
            self.case_fails(device, device, ["Sigmoid", "Mul"])
            self.ok("test", device, "--device=ref")
        self.assertIn("rules.json", self.read("d"))

    def test_a_variable_becomes_an_input_of_the_case(self):
        variables = {"v": {"type": "f32[3,8]", "values": 1, "update": "u"}}
        nodes = [node("Mul", ["v", "x0"], "u"), node("Exp", ["v"], "y")]
        rule = {"name": "bad", "match": [node("Exp", ["a"], "b")], "replace": [node("Abs", ["a"], "b")]}
        self.write("g.json", {"inputs": {"x0": "f32[3,8]"}, "variables": variables, "nodes": nodes, "outputs": ["y"]})
        self.diff(1, "--include", self.write("rules.json", {"rules": [rule]}), "-o", "case")
        np.testing.assert_array_equal(self.load("case/inputs/v.npy"), np.ones((3, 8)))
        self.case_fails("case", "cpu", ["Exp"])
        self.ok("test", "case", "--device=ref")

    def test_an_overflow_under_a_lower_precision(self):
        np.savez(self.folder / "large.npz", w3=WEIGHTS * 1e5)
        flags = ("--weights=large.npz", "--device=emu", "--precision=f16")
        text = self.diff(1, *flags, "-o", "case")
        self.assertIn("That node makes the error itself: from the expected 'x3' it still differs.", text)
        self.assertEqual(json.loads(self.diff(1, *flags, "--json"))["first"], "wide3")
        self.case_fails("case", "emu", ["MatMul"])
        self.ok("test", "case", "--device=ref")

    def test_a_weight_that_differs_from_a_frameworks(self):
        saved, x = {}, X.astype(np.float64)
        for n in range(2):
            saved[f"wide{n}"] = wide = x @ (WEIGHTS / 4 + 0.01 * n)
            saved[f"x{n + 1}"] = x = wide * np.cos(wide) + x
        np.savez(self.folder / "saved.npz", **saved, other=X)
        report = json.loads(self.diff(1, "--against=saved.npz", "--json", "-o", "case"))
        self.assertEqual((report["first"], list(report["values"])), ("wide1", list(saved)))
        self.assertAlmostEqual(report["values"]["wide1"]["max_abs"], 0.01 * np.abs(saved["x1"].sum(1)).max(), 5)
        self.case_fails("case", "cpu", ["MatMul"])

    def test_an_error_that_a_node_only_magnifies_is_inherited(self):
        nodes = [node("Add", ["x0", 1000.0], "far"), node("Sub", ["far", 1000.0], "y")]
        self.write("g.json", {"inputs": {"x0": "f32[3,8]"}, "nodes": nodes, "outputs": ["y"]})
        np.savez(self.folder / "saved.npz", far=X + 1000.05, y=X + 1000.05 - 1000)
        self.assertIn(
            "The error may be inherited: it takes the 2 nodes from the expected 'x0'",
            self.diff(1, "--against=saved.npz"),
        )

    def test_what_is_refused(self):
        np.savez(self.folder / "saved.npz", other=X)
        result = self.call(HEDDLE, "diff", "g.json", "-i", "x0=x.npy", "--against=saved.npz")
        message = (
            "saved.npz: error: --against: none of its tensors has the name of a value that a node makes, such as 'x4'\n"
        )
        self.assertEqual((result.returncode, result.stderr), (2, message))
        self.refuses(
            "--against: expected ref, a folder, or a .safetensors or .npz file, found 'cpu'",
            "diff",
            "g.json",
            "--against=cpu",
        )
        self.refuses("-o: expected a new or empty folder, found '.'", "diff", "g.json", "-o", ".")


if __name__ == "__main__":
    main()
