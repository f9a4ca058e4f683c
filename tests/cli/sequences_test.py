"""Sequences and optionals: in control flow, with ranged dims, through `import`, and where they are refused. ONNX's own
tests, in tests/ops/onnx_suite_test.py, cover each op by itself."""

import numpy as np
from harness import HEDDLE, Case, f32, main, negation, node, run_onnx_runtime
from onnx import helper, parser

RANDOM = np.random.default_rng(5)
NUMBERS = """zero = Constant<value_int=0>() one = Constant<value_int=1>() two = Constant<value_int=2>()
             last = Constant<value_int=-1>() yes = Constant<value=bool {1}>()"""


def reals(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def model(inputs, nodes):
    """Values named y, y1 and so on are the outputs."""
    result = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => () {{ {NUMBERS} {nodes} }}')
    names = [name for each in result.graph.node for name in each.output if name.rstrip("0123456789") == "y"]
    result.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return result


def loop(operands, nodes, carried="seq(float[]) s", results="seq(float[]) next"):
    body = f"b (int64 i, bool going, {carried}) => (bool on, {results}) {{ on = Identity(going) {nodes} }}"
    return f"Loop({operands}) <body = {body}>"


def choice(condition, kind, then, otherwise):
    """The branches define `a` and `b`."""
    branches = f"then_branch = t () => ({kind} a) {{ {then} }}, else_branch = e () => ({kind} b) {{ {otherwise} }}"
    return f"If({condition}) <{branches}>"


class Sequences(Case):
    def agrees(self, proto, feeds, *flags):
        """The model and its import are each compiled once, with no inputs, and give what ONNX Runtime does."""
        self.ok("import", self.write("m.onnx", proto), "-o", "m.json")
        for graph, device, target in [("m.onnx", "cpu", "cpu"), ("m.json", "emu", "sm_90a")]:
            self.ok("compile", graph, "--target", target, "-o", "m.heddle", *flags)
            for feed in feeds:
                results = run_onnx_runtime(self.folder / "m.onnx", feed)
                np.savez(self.folder / "in.npz", **feed)
                np.savez(self.folder / "out.npz", **{y.name: v for y, v in zip(proto.graph.output, results, strict=True)})
                self.ok("run", "m.heddle", "--device", device, "-i", "in.npz", "--expect", "out.npz")

    def rejects(self, proto, message, *flags):
        self.fails(2, f"m.onnx: error: {message}", "check", self.write("m.onnx", proto), *flags)

    def test_chunks_and_rows_of_a_ranged_tensor(self):
        nodes = """chunks = SplitToSequence<axis=-1>(x, two) a = SequenceAt(chunks, zero) b = SequenceAt(chunks, one)
                   y = Mul(a, b) y1 = SequenceAt(chunks, last) y2 = SequenceLength(chunks)
                   rows = SplitToSequence<axis=1, keepdims=0>(x) fewer = SequenceErase(rows, one)
                   first = SequenceAt(rows, zero) turned = Neg(first) more = SequenceInsert(fewer, turned, last)
                   same = Identity(more) y3 = ConcatFromSequence<axis=-1, new_axis=1>(same)"""
        self.agrees(model("float[n,5] x", nodes), [{"x": reals(n, 5)} for n in (1, 7)], "--dim", "n=1..8")

    def test_a_ranged_axis_in_listed_lengths(self):
        nodes = """n = Shape<end=1>(x) head = Constant<value_ints=[1]>() tail = Sub(n, head)
                   lengths = Concat<axis=0>(head, tail) s = SplitToSequence(x, lengths) y = SequenceAt(s, one)"""
        self.agrees(model("float[n,2] x", nodes), [{"x": reals(n, 2)} for n in (2, 6)], "--dim", "n=1..8")

    def test_a_loop_that_appends_is_unrolled(self):
        step = "row = SequenceAt(rows, i) top = SequenceAt(s, last) sum = Add(row, top) next = SequenceInsert(s, sum)"
        nodes = f"""rows = SplitToSequence(x) count = SequenceLength(rows) start = SequenceErase(rows)
                    sums = {loop("count, yes, start", step)} y = ConcatFromSequence<axis=0>(sums)
                    kept = {loop("zero, yes, start", step)} y1 = SequenceLength(kept)"""
        self.agrees(model("float[3,n] x", nodes), [{"x": reals(3, n)} for n in (1, 5)], "--dim", "n=1..5")

    def test_a_loop_that_appends_in_some_iterations(self):
        maybe = choice("is_odd", "seq(float[])", "a = SequenceInsert(s, x, zero)", "b = Identity(s)")
        step = f"rest = Mod(i, two) is_odd = Equal(rest, one) next = {maybe}"
        nodes = f"""five = Constant<value_int=5>() start = SequenceEmpty() end = {loop("five, yes, start", step)}
                    y = ConcatFromSequence<axis=0>(end)"""
        self.agrees(model("float[3] x", nodes), [{"x": reals(3)}])

    def test_a_list_is_several_carried_tensors_if_the_body_has_an_input_for_each(self):
        body = {"inputs": ["i", "on", "a", "b"], "nodes": [node("Add", ["a", "b"], "c")], "outputs": ["on", "b", "c"]}
        nodes = [node("SplitToSequence", ["x"], "pair"), node("Loop", [3, None, "pair"], "y", body=body)]
        graph = self.write("g.json", {"inputs": {"x": "f32[2]"}, "nodes": nodes, "outputs": ["y"]})
        self.ok("run", graph, "-i", "x=[1, 2]", "-o", "out")
        np.testing.assert_array_equal(self.load("out/y.npy"), f32(5))

    def test_a_loop_that_keeps_the_length_stays_a_loop(self):
        step = "a = SequenceAt(s, zero) b = SequenceAt(s, one) sum = Add(a, b) next = SequenceConstruct(b, sum)"
        nodes = f"""start = SplitToSequence(x) end = {loop("count, yes, start", step)}
                    y = ConcatFromSequence<axis=0>(end)"""
        feeds = [{"x": reals(2, 3), "count": np.array(count)} for count in (0, 1, 9)]
        self.agrees(model("float[2,3] x, int64 count", nodes), feeds)

    def test_branches_give_sequences_and_optionals(self):
        pair = choice("c", "seq(float[])", "a = SplitToSequence(x, two)", "r = Relu(x) b = SequenceConstruct(r, x)")
        maybe = choice("has", "float[]", "a = OptionalGetElement(none)", "b = Neg(x)")
        held = choice("c", "optional(float[])", "a = Optional(x)", "b = Optional(y1)")
        proto = model(
            "float[3] x, bool c",
            f"""s = {pair} y = ConcatFromSequence<axis=0>(s) none = Optional() same = Identity(none)
                has = OptionalHasElement(same) y1 = {maybe} o = {held} y2 = OptionalGetElement(o)""",
        )
        [empty] = [each for each in proto.graph.node if each.op_type == "Optional"]
        empty.attribute.append(helper.make_attribute("type", proto.graph.input[0].type))
        self.agrees(proto, [{"x": reals(3), "c": np.array(c)} for c in (True, False)])

    def test_each_item_of_a_map_draws_its_own_numbers(self):
        nodes = """s = SequenceConstruct(x, x)
                   drawn = SequenceMap(s) <body = b (float[8] v) => (float[8] r) { r = RandomUniformLike(v) }>
                   y = ConcatFromSequence<axis=0>(drawn)"""
        self.ok("run", self.write("m.onnx", model("float[8] x", nodes)), "--random", "0", "-o", "out")
        self.assertEqual(len(set(self.load("out/y.npy"))), 16)

    def test_gradients_pass_through(self):
        nodes = [
            node("SplitToSequence", ["x"], "s"),
            node("SequenceAt", ["s", 0], "a"),
            node("SequenceAt", ["s", 2], "b"),
            node("Mul", ["a", "b"], "loss"),
            node("heddle.Grad", ["loss", "x"], "y"),
        ]
        graph = self.write("g.json", {"inputs": {"x": "f32[3]"}, "nodes": nodes, "outputs": ["y"]})
        self.ok("run", graph, "-i", "x=[2, 3, 5]", "-o", "out")
        np.testing.assert_array_equal(self.load("out/y.npy"), f32(5, 0, 2))

    def test_what_must_be_known_when_compiling(self):
        def fix(name):
            return f"it needs the contents of the input '{name}' when compiling; fix them with --const {name}=FILE"

        self.rejects(
            model("float[3] x, int64 at", "s = SplitToSequence(x) y = SequenceAt(s, at)"),
            f"SequenceAt 'y': a position in a sequence can't wait for the run, so {fix('at')}",
        )
        self.rejects(
            model("float[n] x", "s = SplitToSequence(x) y = SequenceLength(s)"),
            "SplitToSequence 's': the length of a sequence must be fixed, and is n; fix it with --dim n=N",
            "--dim=n=1..4",
        )
        self.rejects(
            model("float[4] x, int64 size", "s = SplitToSequence(x, size) y = SequenceLength(s)"),
            "SplitToSequence 's': the length of a sequence must be known when compiling, but 'split' depends on data",
        )
        uneven = choice("c", "seq(float[])", "a = SplitToSequence(x)", "b = SequenceConstruct(x)")
        self.rejects(
            model("float[3] x, bool c", f"s = {uneven} y = SequenceLength(s)"),
            f"If 's': its branches give a sequence of 3 tensors and a sequence of 1 tensor, so {fix('c')}",
        )
        self.assertEqual(self.ok("run", "m.onnx", "-i", "x=[1, 2, 3]", "-i", "c=false").split(), ["y:", "i64[]", "1"])
        growing = loop("count, yes, start", "next = SequenceInsert(s, x)")
        self.rejects(
            model("float[3] x, int64 count", f"start = SequenceEmpty() end = {growing} y = SequenceLength(end)"),
            "Loop 'end': 's' starts as a sequence of 0 tensors and becomes a sequence of 1 tensor, so the loop must be "
            f"unrolled\nm.onnx: note: the loop can't be unrolled: its trip count decides a shape, so {fix('count')}",
        )

    def test_no_rule_can_match_them(self):
        rule = {"name": "r", "match": [node("SplitToSequence", ["x"], "y")], "replace": [node("Neg", ["x"], "y")]}
        result = self.call(HEDDLE, "check", self.write("g.json", negation() | {"rules": [rule]}))
        self.assertEqual(result.returncode, 2)
        self.assertIn("an op on sequences or optionals leaves no node for a rule to match", result.stderr)

    def test_mistakes(self):
        for nodes, message in [
            ("y = SequenceAt(s, two)", "SequenceAt 'y': a sequence of 2 tensors has no position 2"),
            ("e = SequenceEmpty() y = SequenceErase(e)", "SequenceErase 'y': a sequence of 0 tensors has no position -1"),
            ("y = SequenceLength(x)", "SequenceLength 'y': the input 'input_sequence' must be a sequence, found a tensor"),
            ("y = SequenceInsert(s, two)", "SequenceInsert 'y': the dtypes differ: 'input_sequence' is f32[1] and 'tensor' is i64[]"),
            ("y = Relu(s)", "Relu 'y': the input 'X' takes one value, not a list"),
            ("y = SplitToSequence(x, zero)", "SplitToSequence 'y': expected 'split' to be at least 1, found 0"),
            ("o = Optional() y = OptionalGetElement(o)", "OptionalGetElement 'y': the optional is empty"),
            (
                "e = SequenceEmpty() y = ConcatFromSequence<axis=0>(e)",
                "ConcatFromSequence 'y': the sequence is empty, so the result has no shape",
            ),
            (
                "t = SequenceErase(s) y = SequenceMap(s, t) <body = b (a, b) => (c) { c = Add(a, b) }>",
                "SequenceMap 'y': its sequences differ in length: 2 and 1",
            ),
        ]:
            with self.subTest(nodes):
                self.rejects(model("float[2] x", f"s = SplitToSequence(x) {nodes}"), message)
        self.rejects(
            model("float[2] x", "y = SplitToSequence(x)"),
            "the output 'y' is a sequence, but a graph's outputs are tensors; give its items with SequenceAt, or join them "
            "with ConcatFromSequence",
        )


if __name__ == "__main__":
    main()
