"""The Python module, in one thread and with host memory."""

import array
import copy
import gc
import inspect
import re
from pathlib import Path

import ml_dtypes
import numpy as np
from harness import HEDDLE, ROOT, f32, main, negation, node
from numpy.testing import assert_array_equal
from python_harness import CARRIER, TOTAL, PythonCase, heddle


def cast(source, target):
    return {"inputs": {"x": source}, "nodes": [node("Cast", ["x"], "y", to=target)], "outputs": ["y"]}


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__()


class Loading(PythonCase):
    def test_a_graph_and_a_program_agree_with_numpy_on_each_device(self):
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        graph = Path(self.write("-a b.json", negation("f32[n,k]")))
        for device, target in [("cpu", "cpu"), ("emu", "sm_90a"), ("emu:sm_80", "sm_80")]:
            dims = {"n": (1, 4, 2), "k": np.int64(3)}
            heddle.compile(graph, "p.heddle", target, dims)
            for session in heddle.load(graph, device, dims), heddle.load("p.heddle", device, threads=1):
                self.assertEqual((session.inputs, session.outputs), ({"x": "f32[n,3]"}, {"y": "f32[n,3]"}))
                assert_array_equal(session.run({"x": x})["y"], -x, strict=True)

    def test_it_writes_what_the_command_does_and_fills_the_cache(self):
        self.write("g.json", negation("f32[n]"))
        heddle.load("g.json", dims={"n": 3})
        self.assertTrue(any(self.cache.iterdir()))
        self.assertEqual(self.listing(), ["g.json"])
        heddle.compile("g.json", "a.heddle", dims={"n": (1, 9)}, flags=["--precision", "f16"])
        self.ok("compile", "g.json", "-o", "b.heddle", "--dim", "n=1..9", "--precision", "f16")
        self.assertEqual(Path("a.heddle").read_bytes(), Path("b.heddle").read_bytes())

    def test_errors_have_the_commands_words(self):
        self.write("bad.json", negation() | {"outputs": ["z"]})
        for name in "bad.json", "absent.onnx":
            self.refused(self.call(HEDDLE, "compile", name, "-o", "p").stderr.rstrip(), heddle.load, name)
        self.assertTrue(issubclass(heddle.InputError, ValueError) and issubclass(heddle.RunError, RuntimeError))

    def test_bad_arguments(self):
        graph = self.write("g.json", negation())
        heddle.compile(graph, "p.heddle", "cpu")
        expected = "the dim 'n': expected a number, (low, high) or (low, high, usual), found "
        for dim in 1.5, "3", (), (1, 2, 3, 4), None:
            self.refused(expected + repr(dim), heddle.load, graph, dims={"n": dim})
        for more in (
            {"flags": "-O0"},
            {"flags": ["-O", 0]},
            {"flags": iter(["--no"])},
            {"dims": [1]},
            {"threads": -1},
            {"device": "tpu"},
            {"device": "ref"},
        ):
            self.assertRaises(heddle.InputError, heddle.load, graph, **more)
        message = "p.heddle is already compiled, so it takes no dims, and no flag but --plugin"
        self.refused(message, heddle.load, "p.heddle", dims={"n": 1})
        self.write("cut.heddle", Path("p.heddle").read_bytes()[:100])
        self.assertRaisesRegex(heddle.InputError, "truncated", heddle.load, "cut.heddle")

    def test_no_device_stands_in_for_another(self):
        self.assertRaises(heddle.RunError, self.session, negation(), "cuda:99")

    def test_a_plugins_op(self):
        flags = ["--plugin", Path(HEDDLE).with_name("example_plugin.so")]
        graph = ROOT / "examples/plugin/graph.json"
        heddle.compile(graph, "p.heddle", "cpu", flags=flags)
        x = f32([3, -1, 2, 0], [9, 4, -5, 1])
        self.write("x.npy", x)
        self.ok("run", graph, *flags, "-i", "x=x.npy", "-o", "out")
        for path in graph, "p.heddle":
            for name, value in heddle.load(path, "cpu", flags=flags).run({"x": x}).items():
                assert_array_equal(value, self.load(f"out/{name}.npy"))

    def test_all_that_is_public_has_a_docstring_and_types(self):
        methods = [value for name, value in vars(heddle.Session).items() if not name.startswith("_")]
        for thing in [getattr(heddle, name) for name in heddle.__all__] + methods:
            self.assertTrue(thing.__doc__, thing)
            if inspect.isfunction(thing):
                self.assertIn("return", thing.__annotations__)
        self.assertEqual(f"heddle {heddle.__version__}", " ".join(self.ok("--version").split()[:2]))

    def test_the_manuals_examples(self):
        text = (ROOT / "docs/python.md").read_text()
        for name, content in re.findall(r"`(\w+\.json)`:\n\n```json\n(.*?)```", text, re.DOTALL):
            self.write(name, content)
        pairs = re.findall(r"```python\n([^`]*)```\n\nIt prints:\n\n```\n(.*?)```", text, re.DOTALL)
        self.assertEqual(len(pairs), 2)
        for code, printed in pairs:
            self.assertEqual(self.script(code), printed)


class Values(PythonCase):
    def test_any_strides_by_any_protocol(self):
        session = self.session(negation("f32[n,k]"), dims={"n": (0, 8), "k": (0, 8)})
        whole = np.arange(64, dtype=np.float32).reshape(8, 8)
        views = [whole, whole.T, whole[::-1, ::-2], whole[2:5, 1:4], whole[:0], np.broadcast_to(whole[1], (3, 8))]
        for view in views:
            for value in view, OnlyDLPack(view), *([memoryview(view)] if view.size else []):
                assert_array_equal(session.run({"x": value})["y"], -view, strict=True)
        misaligned = np.frombuffer(b"." + whole.tobytes(), np.float32, offset=1).reshape(8, 8)
        for value in OldDLPack(whole), whole.astype(">f4"), misaligned, np.asfortranarray(whole), np.ma.array(whole):
            assert_array_equal(session.run({"x": value})["y"], -whole, strict=True)

    def test_each_of_numpys_dtypes(self):
        names = {"bool": "?", "f16": "f2", "f32": "f4", "f64": "f8"}
        names |= {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
        graph = {"inputs": {name: f"{name}[3]" for name in names}, "outputs": [f"{name}'" for name in names]}
        session = self.session(graph | {"nodes": [node("Identity", [name], f"{name}'") for name in names]})
        values = {name: np.array([0, 1, 100]).astype(code) for name, code in names.items()}
        for wrap in np.asarray, OnlyDLPack:
            results = session.run({name: wrap(value) for name, value in values.items()})
            self.assertEqual(list(results), graph["outputs"])
            for name, value in values.items():
                assert_array_equal(results[f"{name}'"], value, strict=True)

    def test_scalars_and_buffers(self):
        assert_array_equal(self.session(negation("f32[]")).run({"x": np.float32(2)})["y"], np.float32(-2), strict=True)
        assert_array_equal(self.session(negation("i64[2]")).run({"x": array.array("q", [1, 2])})["y"], [-1, -2])
        assert_array_equal(self.session(cast("u8[2]", "i32")).run({"x": b"ab"})["y"], [97, 98])

    def test_dtypes_that_numpy_lacks(self):
        for name, dtype, wide in [
            ("bf16", ml_dtypes.bfloat16, f32(1.003, -2.7, 300.5)),
            ("f8e4m3", ml_dtypes.float8_e4m3fn, f32(1.1, -2.7, 30.5)),
            ("i4", ml_dtypes.int4, np.array([-8, 7, 3], np.int8)),
        ]:
            rounded = wide.astype(dtype).astype(wide.dtype)
            session = self.session(cast(f"{name}[3]", "f32"))
            for value in wide, wide.astype(dtype), OnlyDLPack(wide):
                assert_array_equal(session.run({"x": value})["y"], rounded)
            result = self.session(cast("f32[3]", name)).run({"x": wide.astype(np.float32)})["y"]
            assert_array_equal(result, rounded, strict=True)
        self.refused(
            "the input 'x': expected values of i4, from -8 to 7, found 8", session.run, {"x": np.int8([0, 8, 1])}
        )

    def test_results_are_the_callers(self):
        for length in 3, 1 << 17:  # The longer is written where it stays.
            for device in ["cpu", "emu"]:
                session = self.session(negation(f"f32[{length}]"), device)
                xs = [np.full(length, i, np.float32) for i in range(3)]
                ys = [session.run({"x": x})["y"] for x in xs]
                self.assertEqual(session.run({"x": ys[2]}, outputs=[]), {})
                assert_array_equal(session.run({"x": ys[1]})["y"], xs[1])
                del session
                gc.collect()
                assert_array_equal(ys, np.negative(xs))
                ys[0][0] = 5

    def test_an_output_that_is_an_input_is_a_copy(self):
        x = np.ones(1 << 17, np.float32)
        result = self.session({"inputs": {"x": f"f32[{x.size}]"}, "nodes": [], "outputs": ["x"]}).run({"x": x})["x"]
        x[:] = 2
        self.assertEqual(set(result), {1})

    def test_a_refused_call_leaves_the_session_working(self):
        graph = {"inputs": {"left": "f32[n]", "right": "f32[n]"}, "outputs": ["total"]}
        session = self.session(graph | {"nodes": [node("Add", ["left", "right"], "total")]}, dims={"n": (1, 4)})
        good = {"left": f32(1, 2), "right": f32(3, 4)}
        for inputs, message in [
            (good | {"rigth": f32(1)}, "no input 'rigth'; did you mean 'right'?"),
            (good | {3: f32(1)}, "expected the name of an input or an output, found 3"),
            (good | {"left\0": f32(1)}, "expected the name"),
            ({"left": f32(1, 2)}, "the input 'right' has no value"),
            (good | {"left": np.ones(2)}, "the input 'left': expected f32[n], found f64[2]"),
            (good | {"left": OnlyDLPack(np.ones(2, np.int32))}, "the input 'left': expected f32[n], found i32[2]"),
            (good | {"left": OnlyDLPack(np.ones(2, np.complex64))}, "the input 'left': expected f32[n], found a"),
            (good | {"left": np.array(["a", "b"])}, "expected f32[n], found <U1[2]"),
            (good | {"left": np.ones((1, 2), np.float32)}, "the input 'left': expected"),
            (good | {"left": np.ones(5, np.float32)}, "its dim 'n' is 5, outside its range 1..4"),
            (good | {"left": np.broadcast_to(np.float32(1), 2**40)}, "outside its range 1..4"),
            (good | {"left": OnlyDLPack(np.broadcast_to(np.float32(1), 2**40))}, "outside its range 1..4"),
            (good | {"left": f32(1)}, "'n'"),
            (good | {"left": [1.0, 2.0]}, "expected an array with DLPack or the buffer protocol, found a list"),
            ([f32(1)], "expected a dict from the inputs' names to arrays, found a list"),
        ]:
            self.assertRaisesRegex(heddle.InputError, re.escape(message), session.run, inputs)
            assert_array_equal(session.run(good)["total"], [4, 6])
        self.assertRaisesRegex(heddle.InputError, "did you mean 'total'", session.run, good, ["totl"])

    def test_a_step_that_fails(self):
        graph = {"inputs": {"x": "f32[3]", "i": "i64[1]"}, "nodes": [node("Gather", ["x", "i"], "y")], "outputs": ["y"]}
        session = self.session(graph)
        self.assertRaisesRegex(heddle.RunError, "index", session.run, {"x": f32(1, 2, 3), "i": np.array([7])})
        assert_array_equal(session.run({"x": f32(1, 2, 3), "i": np.array([2])})["y"], [3])

    def test_names_are_text(self):
        session = self.session(negation(x="größe {0} *", y="出力"))
        assert_array_equal(session.run({"größe {0} *": f32(1, 2, 3)})["出力"], [-1, -2, -3])


class State(PythonCase):
    def carrier(self, device="cpu"):
        session = self.session(CARRIER, device, dims={"n": (0, 3)})
        session.carry("y", "past")
        session.carry("grown", "rows")
        return session

    def check(self, results, y, rows):
        assert_array_equal(results["y"], [[y, y]])
        assert_array_equal(results["grown"][:, 0], rows)

    def test_carrying(self):
        for device in "cpu", "emu":
            session = self.carrier(device)
            x = {value: {"x": f32([value, value])} for value in range(9)}
            self.check(session.run(x[1]), 1, [1])
            self.assertEqual(list(session.run(x[2], outputs=["y"])), ["y"])
            self.assertRaises(heddle.InputError, session.run, {"past": f32([9, 9]), "x": f32(1)})
            session.save_state(Path("s.safetensors"))
            self.check(session.run(x[3] | {"past": f32([10, 10])}), 13, [1, 2, 3])
            self.check(session.run(x[4]), 17, [1, 2, 3, 4])
            self.assertRaisesRegex(heddle.RunError, "outside its range", session.run, x[5])
            session.reset()
            self.check(session.run(x[6]), 6, [6])
            session.load_state("s.safetensors")
            self.check(session.run(x[7]), 10, [1, 2, 7])

    def test_a_carry_forgets_the_value_that_a_past_call_gave(self):
        session = self.session(CARRIER, dims={"n": (0, 3)})
        session.run({"x": f32([1, 1]), "past": f32([5, 5]), "rows": f32([2, 2])})
        session.carry("y", "past")
        self.check(session.run({"x": f32([1, 1]), "rows": f32([2, 2])}), 1, [2, 1])

    def test_a_refused_call_changes_no_carried_value(self):
        graph = {"inputs": dict.fromkeys("xpq", "f32[n]"), "outputs": ["y", "z"]}
        graph["nodes"] = [node("Add", ["x", "p"], "y"), node("Add", ["x", "q"], "z")]
        session = self.session(graph, dims={"n": (1, 4)})
        session.carry("y", "p")
        session.carry("z", "q")
        x, fifty = {"x": f32(1, 1)}, f32(50, 50)
        wrong = [{"p": fifty, "q": f32(*range(9))}, {"p": f32(5, 5, 5)}, {"x": f32(1, 1, 1), "p": fifty, "q": fifty}]
        session.run(x)
        for total, inputs in enumerate(wrong, 2):
            self.assertRaises(heddle.InputError, session.run, x | inputs)
            assert_array_equal(list(session.run(x).values()), np.full((2, 2), total))

    def test_a_refused_pattern_carries_nothing(self):
        graph = {"inputs": {"p0": "f32[1]", "p1": "f32[2]"}, "outputs": ["n0", "n1"]}
        session = self.session(graph | {"nodes": [node("Neg", ["p0"], "n0"), node("Abs", ["p0"], "n1")]})
        self.assertRaisesRegex(heddle.InputError, "can't be carried", session.carry, "n*", "p*")
        self.assertRaises(heddle.InputError, session.carry, 1, 2)
        session.run({"p0": f32(1), "p1": f32(1, 2)})
        self.refused("the input 'p0' has no value", session.run, {"p1": f32(1, 2)})
        session.save_state("s")
        self.assertNotIn(b"carried", Path("s").read_bytes())

    def test_a_state_replaces_only_a_state(self):
        session = self.session(TOTAL)
        before = self.read("graph.json")
        self.assertRaisesRegex(heddle.InputError, "not a state", session.save_state, "graph.json")
        self.assertEqual(self.read("graph.json"), before)
        self.write("s", "")
        for _ in range(2):
            session.save_state("s")

    def test_random_ops_go_on_after_a_failed_step(self):
        nodes = [node("RandomUniform", [], "r", shape=[3]), node("Gather", ["r", "i"], "y")]
        failed, fresh = (self.session({"inputs": {"i": "i64[3]"}, "nodes": nodes, "outputs": ["y"]}) for _ in range(2))
        self.assertRaises(heddle.RunError, failed.run, {"i": np.array([0, 1, 7])})
        fresh.run({"i": np.arange(3)})  # The failed step counts.
        for _ in range(2):
            assert_array_equal(*(session.run({"i": np.arange(3)})["y"] for session in (failed, fresh)))

    def test_patterns(self):
        names = ["0.key", "0.value", "1.key"]
        graph = {"inputs": {f"past.{name}": "f32[1]" for name in names} | {"one": "f32[1]"}}
        graph["nodes"] = [node("Add", [f"past.{name}", "one"], f"now.{name}") for name in names]
        session = self.session(graph | {"outputs": [f"now.{name}" for name in names]})
        for output, input_, message in [
            ("now.*", "past.0.key", "expected a * on both sides or on neither"),
            ("then.*", "past.*", "no output 'then.*'"),
            ("now.*", "old.*", "no input 'old.0.key'"),
        ]:
            self.assertRaisesRegex(heddle.InputError, re.escape(message), session.carry, output, input_)
        session.carry("now.*.*", "past.*.*")
        session.run({"one": f32(1)})
        assert_array_equal(list(session.run({"one": f32(1)}).values()), [[2], [2], [2]])

    def test_the_command_and_the_module_share_states(self):
        session = self.session(TOTAL)
        self.ok("run", "graph.json", "-i", "x=[1,2]", "--steps", "10", "--save-state", "a.safetensors")
        session.load_state("a.safetensors")
        assert_array_equal(session.run({"x": f32(1, 2)})["sum"], [11, 22])
        session.save_state("b.safetensors")
        printed = self.ok("run", "graph.json", "-i", "x=[1,2]", "--load-state", "b.safetensors")
        self.assertEqual(printed, "sum: f32[2]\n[12. 24.]\n")
        self.assertRaises(heddle.InputError, session.load_state, "graph.json")

    def test_the_seed_is_the_commands(self):
        session = self.session({"inputs": {}, "nodes": [node("RandomUniform", [], "y", shape=[4])], "outputs": ["y"]})
        session.set_seed(np.int64(7))
        self.ok("run", "graph.json", "--seed", "7", "-o", "out")
        assert_array_equal(session.run()["y"], self.load("out/y.npy"))
        self.assertRaises(heddle.InputError, session.set_seed, -1)

    def test_closing_frees_the_program_even_while_a_traceback_holds_it(self):
        graph = {"inputs": dict.fromkeys("xw", "f32[4096]"), "nodes": [node("Add", ["x", "w"], "y")], "outputs": ["y"]}
        weights = ["--const", "w=" + self.write("w.npy", np.arange(4096, dtype=np.float32))]
        heddle.compile(self.write("g.json", graph), "unique.heddle", "cpu", flags=weights)
        session, maps = heddle.load("unique.heddle"), Path("/proc/self/maps")
        try:
            session.run({})
        except heddle.InputError:
            self.assertIn("unique.heddle", maps.read_text())
            session.close()
            self.assertNotIn("unique.heddle", maps.read_text())

    def test_closing(self):
        with self.session(negation()) as session:
            y = session.run({"x": f32(1, 2, 3)})["y"]
            self.assertRaises(TypeError, copy.copy, session)
        self.refused("the session is closed", session.run, {"x": y})
        assert_array_equal(y, [-1, -2, -3])


if __name__ == "__main__":
    main()
