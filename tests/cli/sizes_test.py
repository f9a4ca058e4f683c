"""Sizes at run time: ranged dims, --each, --carry and bounds."""

import json
import os
import pty
import shutil
import subprocess

import numpy as np
from harness import HEDDLE, ROOT, Case, f32, main, negation, node
from onnx import TensorProto, helper
from safetensors.numpy import load_file, save_file

DEVICES = ["ref", "cpu", "emu"]

SUM = {
    "inputs": {"x": "f32[n]", "y": "f32[n]"},
    "nodes": [node("Add", ["x", "y"], "z")],
    "outputs": ["z"],
}
# It appends its input to all that came before.
APPEND = {
    "inputs": {"x": "f32[n]", "past.k": "f32[p]"},
    "nodes": [
        node("Concat", ["past.k", "x"], "present.k", axis=0),
        node("ReduceSum", ["present.k"], "total", keepdims=0),
        node("Greater", ["total", 10], "done"),
    ],
    "outputs": ["present.k", "total", "done"],
}
# It adds up 0, 1, ..., n - 1, in a variable and in a value to carry.
COUNT = {
    "inputs": {"n": "i64[]", "before": "i64[]"},
    "variables": {"steps": {"type": "i64[]", "values": 0, "update": "step"}},
    "nodes": [
        node("Add", ["steps", 1], "step"),
        {"op": "heddle.Print", "inputs": ["step"], "attrs": {"message": "step"}, "outputs": []},
        node("Range", [0, "n", 1], "r"),
        node("ReduceSum", ["r"], "sum", keepdims=0),
        node("Add", ["before", "sum"], "after"),
    ],
    "outputs": ["step", "sum", "after"],
}
RANGE = {"inputs": {"n": "i64[]"}, "nodes": [node("Range", [0, "n", 1], "r")], "outputs": ["r"]}
ROWS = {"a": f32(1, 2), "b": f32(3, 4, 5, 6, 7), "c": f32(8)}


def model(nodes, inputs, outputs):
    def declare(shapes):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    graph = helper.make_graph(nodes, "g", declare(inputs), declare(dict.fromkeys(outputs)))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


class SizesCase(Case):
    def setUp(self):
        super().setUp()
        self.write("neg.json", negation("f32[n]"))
        self.write("sum.json", SUM)
        self.write("append.json", APPEND)
        self.save("in/a.npz", x=ROWS["a"])
        self.save("in/b.safetensors", x=ROWS["b"])
        self.save("in/c.npz", x=ROWS["c"])

    def save(self, name, **tensors):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        if name.endswith(".npz"):
            np.savez_compressed(path, **tensors)
        else:
            save_file(tensors, path)

    def results(self, name):
        return {key: value.tolist() for key, value in load_file(self.folder / f"{name}.safetensors").items()}

    def says(self, code, *arguments):
        """The lines of the errors and notes of a command that must end with this code, less the source they quote."""
        result = self.call(HEDDLE, *arguments)
        self.assertEqual(result.returncode, code, result.stderr)
        return [line for line in result.stderr.splitlines() if not line.startswith(" ")]


class Ranges(SizesCase):
    def test_one_program_serves_a_range_and_refuses_the_rest(self):
        for target, device in [("cpu", "cpu"), ("sm_90a", "emu")]:
            self.ok("compile", "neg.json", "--dim", "n=0..4@2", "--target", target, "-o", "p")
            for x in [[], [1], [1, 2, 3, 4]]:
                self.ok("run", "p", "--device", device, "-i", f"x={x}", "-o", "out")
                np.testing.assert_array_equal(self.load("out/y.npy"), -f32(*x))
            message = "the input 'x': its dim 'n' is 5, outside its range 0..4"
            self.refuses(message, "run", "p", "--device", device, "-i", "x=[1,2,3,4,5]")
        self.refuses("--dim can't change a compiled program; give it to 'heddle compile'", "run", "p", "--dim", "n=1")

    def test_a_graph_refuses_an_input_outside_its_range(self):
        (line,) = self.says(2, "run", "neg.json", "--dim", "n=2..4", "-i", "x=[1]")
        self.assertIn("input 'x': expected f32[n], found f32[1]; 'n' is 1, which is outside its range 2..4", line)

    def test_inputs_must_agree(self):
        message = "the dim 'n' is 2 in axis 0 of the input 'x', and 1 in axis 0 of the input 'y'"
        self.refuses(message, "run", "sum.json", "--dim", "n=1..4", "-i", "x=[1,2]", "-i", "y=[1]")

    def test_a_malformed_range_is_refused(self):
        for text in ["4..1", "1..4@9", "1..", "-1..4", "1..4@", "1-4"]:
            (line,) = self.says(2, "check", "neg.json", "--dim", f"n={text}")
            self.assertRegex(line, "^heddle: error: --dim n: ")
        self.assertIn("LOW..HIGH", line)

    def test_check_prints_sizes_by_name_and_the_flag_wins_over_the_file(self):
        self.write("g.json", APPEND | {"dims": {"n": "1..4", "p": "0..9"}})
        self.assertEqual(self.ok("check", "g.json"), "present.k: f32[p+n]\ntotal: f32[]\ndone: bool[]\n")
        report = json.loads(self.ok("check", "g.json", "--dim", "n=2", "--json"))
        self.assertEqual(report["outputs"]["present.k"], "f32[p+2]")

    def test_random_inputs_have_the_usual_sizes_unless_an_input_binds_them(self):
        self.write("g.json", SUM | {"dims": {"n": "1..9@3"}})
        self.ok("compile", "g.json", "--target", "cpu", "-o", "p")
        for source in ["g.json", "p"]:
            for given, length in [([], 3), (["-i", "x=[1,2,3,4,5]"], 5)]:
                self.ok("run", source, "--random", "0", *given, "-o", "out")
                self.assertEqual(self.load("out/z.npy").shape, (length,))

    def test_every_stage_can_be_emitted(self):
        def emit(stage):
            return self.ok("compile", "neg.json", "--dim", "n=1..9@3", "--emit", stage)

        for stage in ["graph", "ir", "kernels", "plan", "dot"]:
            self.assertIn("f32[n]", emit(stage))
        self.assertIn("size n: 1..9@3", emit("plan"))
        for stage in ["loops", "llvm", "ptx"]:
            self.assertIn("pointwise_0", emit(stage))

    def test_the_cache_keeps_ranges_apart(self):
        for top in [2, 40, 2]:
            x = list(range(top))
            self.ok("run", "neg.json", "--dim", f"n=1..{top}", "-i", f"x={x}", "-o", "out")
            np.testing.assert_array_equal(self.load("out/y.npy"), -f32(*x))

    def test_each_variant_is_tuned_where_it_runs(self):
        weights = {"w": {"type": "f32[8,16]", "values": 1}}
        graph = {"inputs": {"x": "f32[m,8]"}, "constants": weights, "nodes": [node("MatMul", ["x", "w"], "y")]}
        self.write("g.json", graph | {"outputs": ["y"], "dims": {"m": "1..64@20"}})
        self.ok("bench", "g.json", "--tune", "t.json", "--runs", "1")
        sizes = [kernel["sizes"].split(" at ")[1] for kernel in json.loads(self.read("t.json"))["kernels"]]
        self.assertEqual((sizes[0], sizes[-1]), ("m=1", "m=20"))
        self.ok("run", "g.json", "--tuning", "t.json", "-i", f"x={[[1] * 8] * 3}", "-o", "out")
        np.testing.assert_array_equal(self.load("out/y.npy"), np.full((3, 16), 8))


class Each(SizesCase):
    def test_each_file_gets_its_result(self):
        self.write("in/notes.txt", "not a tensor")
        (self.folder / "in/c.npz").rename(self.folder / "in/c.NPZ")
        for device in DEVICES:
            self.ok("run", "neg.json", "--each", "in", "-o", device, "--device", device)
            self.assertEqual(self.listing(device), [f"{stem}.safetensors" for stem in ROWS])
            for stem, x in ROWS.items():
                self.assertEqual(self.results(f"{device}/{stem}"), {"y": (-x).tolist()})

    def test_files_run_in_the_order_given_and_flags_give_the_other_inputs(self):
        self.write("g.json", SUM | {"inputs": {"x": "f32[n]", "y": "f32[]"}})
        self.save("d.npz", x=f32(1), y=np.float32(5))
        self.assertEqual(
            self.ok("run", "g.json", "--each", "in/c.npz", "d.npz", "--each", "in/a.npz", "-i", "y=10"),
            "==> in/c.npz <==\nz: f32[1]\n[18.]\n==> d.npz <==\nz: f32[1]\n[11.]\n"
            "==> in/a.npz <==\nz: f32[2]\n[11. 12.]\n",
        )

    def test_random_inputs_follow_each_file(self):
        self.ok("run", "sum.json", "--each", "in", "--random", "0", "-o", "out")
        self.assertEqual([len(self.results(f"out/{stem}")["z"]) for stem in ROWS], [2, 5, 1])

    def test_axes_that_an_exporter_named_alike_get_ranges_of_their_own(self):
        join = helper.make_node("Concat", ["x", "y"], ["z"], axis=0)
        self.write("m.onnx", model([join], {"x": ["n"], "y": ["n"]}, ["z"]))
        self.save("two/a.npz", x=f32(1), y=f32(2, 3))
        self.save("two/b.npz", x=f32(4, 5, 6), y=f32(7))
        self.ok("run", "m.onnx", "--each", "two", "-o", "out")
        self.assertEqual([self.results("out/a"), self.results("out/b")], [{"z": [1, 2, 3]}, {"z": [4, 5, 6, 7]}])

    def test_an_input_with_no_rank_takes_that_of_the_files(self):
        self.write("g.json", negation("f32[...]"))
        self.save("two/a.npz", x=np.ones((2, 1), np.float32))
        self.save("two/b.npz", x=np.ones((2, 3), np.float32))
        self.ok("run", "g.json", "--each", "two", "-o", "out")
        self.assertEqual(self.results("out/b"), {"y": [[-1] * 3] * 2})

    def test_expect_reads_what_output_wrote(self):
        self.ok("run", "neg.json", "--each", "in", "-o", "good", "--device", "ref")
        self.ok("run", "neg.json", "--each", "in", "--expect", "good")
        self.save("good/a.safetensors", y=f32(-1, 2))
        (line, *_) = self.says(1, "run", "neg.json", "--each", "in", "--expect", "good", "-o", "out")
        self.assertRegex(line, "^good/a.safetensors: error: output 'y': ")
        self.assertEqual(len(self.listing("out")), 3)
        (self.folder / "good/c.safetensors").unlink()
        message = "cannot read 'good/c.safetensors': No such file or directory"
        self.refuses(message, "run", "neg.json", "--each", "in", "--expect", "good")

    def test_every_header_is_checked_before_the_first_step(self):
        self.ok("compile", "neg.json", "--dim", "n=1..5", "--target", "cpu", "-o", "p")
        for tensors, message in [
            ({"x": np.ones(6, np.float32)}, "the input 'x': its dim 'n' is 6, outside its range 1..5"),
            ({"x": np.ones((1, 2), np.float32)}, "the input 'x': expected f32[n], found f32[1,2]"),
            ({"x": np.ones(2)}, "input 'x': expected f32, found f64[2]; --cast converts it"),
            ({"x": f32(1), "label": f32(1)}, "the graph has no input named 'label'; its inputs are 'x'"),
            ({}, "the input 'x' has no value; put it in this file, or give it with -i"),
        ]:
            self.save("in/z.npz", **tensors)
            for source in [["p"], ["neg.json", "--dim", "n=1..5"]]:
                self.fails(2, f"in/z.npz: error: {message}", "run", *source, "--each", "in", "-o", "out")
        self.assertNotIn("out", self.listing())

    def test_the_first_file_is_named_too(self):
        message = "input 'x': expected f32[n], found f32[2]; 'n' is 2, which is outside its range 3..5"
        self.fails(2, f"in/a.npz: error: {message}", "run", "neg.json", "--dim", "n=3..5", "--each", "in")

    def test_a_large_compressed_file_is_cast(self):
        x = np.random.default_rng(0).random(50_000)
        self.save("big.npz", x=x)
        self.ok("run", "neg.json", "--each", "big.npz", "--cast", "-o", "out")
        self.assertEqual(self.results("out/big"), {"y": (-x.astype(np.float32)).tolist()})

    def test_what_does_not_make_sense_is_refused(self):
        self.save("more/a.safetensors", x=f32(1))
        self.write("empty/x.npy", f32(1))
        twins = "'in/a.npz' and 'more/a.safetensors'"
        for words, message in [
            (["in", "--steps", "2"], "--steps can't go with --each, which runs one step for each file"),
            (["in", "--collect", "y"], "--collect can't go with --each, which gives the outputs of every step"),
            (["in", "-o", "o.safetensors"], "-o: with --each, expected a folder, found 'o.safetensors'"),
            (["in", "--expect", "in/a.npz"], "--expect: with --each, expected a folder, found 'in/a.npz'"),
            (["in", "-o", "in/"], "writing 'in/b.safetensors' would replace the input 'in/b.safetensors'"),
            (
                ["in", "more", "-o", "out"],
                f"--each: the outputs of both {twins} would be named 'a.safetensors'; rename one",
            ),
            (["empty"], "--each: the folder 'empty' has no .npz or .safetensors files"),
            (["empty/x.npy"], "--each: expected a folder, or a .npz or .safetensors file, found 'empty/x.npy'"),
            (["gone"], "cannot read 'gone': No such file or directory"),
            ([], "--each: expected PATH..., found nothing"),
        ]:
            self.refuses(message, "run", "neg.json", "--each", *words)
        self.assertEqual(self.listing("in"), ["a.npz", "b.safetensors", "c.npz"])

    def test_a_failed_step_names_its_file_and_keeps_the_results_before_it(self):
        table = {"t": {"type": "f32[2]", "values": [5, 6]}}
        nodes = [node("Gather", ["t", "i"], "y")]
        self.write("g.json", {"inputs": {"i": "i64[n]"}, "constants": table, "nodes": nodes, "outputs": ["y"]})
        for stem, indices in [("a", [1]), ("b", [0, 2]), ("c", [0])]:
            self.save(f"ids/{stem}.npz", i=np.array(indices))
        notes = self.says(3, "run", "g.json", "--each", "ids", "-o", "out")[1:]
        self.assertEqual(notes, ["heddle: note: in step 2", "heddle: note: for the inputs in 'ids/b.npz'"])
        self.assertEqual(self.listing("out"), ["a.safetensors"])

    def test_a_terminal_shows_progress(self):
        spin = {"inputs": ["i", "go", "v"], "nodes": [node("Neg", ["v"], "w")], "outputs": ["go", "w"]}
        loop = node("Loop", [3000, True, "x"], "y", body=spin)
        self.write("g.json", {"inputs": {"x": "f32[2]"}, "nodes": [loop], "outputs": ["y"]})
        reader, writer = pty.openpty()
        self.addCleanup(os.close, reader)
        command = [HEDDLE, "run", "g.json", "--device", "ref", "--each", *["in/a.npz"] * 5000]
        settings = {"cwd": self.folder, "env": self.env | {"TERM": "xterm"}, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(command, stderr=writer, **settings) as process:
            os.close(writer)
            shown = b""
            while b"running [" not in shown or not shown.split(b"running [")[1].count(b"/5000"):
                shown += os.read(reader, 4096)
            process.kill()
        self.assertRegex(shown, rb"running \[[= ]+\] \d+/5000")

    def test_bench_times_passes(self):
        words = ["bench", "neg.json", "--each", "in", "--runs", "2", "--warmup", "0"]
        self.assertIn(" over 2 passes of 3 files;", self.ok(*words))
        report = json.loads(self.ok(*words, "--json", "--profile", "--trace", "trace.json", "--device", "emu"))
        self.assertEqual((report["runs"], report["files"]), (2, 3))
        totals = [sum(row[key] for row in report["profile"]) for key in ["launches", "bytes"]]
        self.assertEqual(totals, [3, 2 * sum(x.nbytes for x in ROWS.values())])
        self.assertEqual(json.loads(self.read("trace.json"))["traceEvents"][-1]["args"]["bytes"], 8)

    def test_training_takes_batches_of_any_size(self):
        nodes = [node("Mul", ["x", "w"], "h"), node("ReduceMean", ["h"], "loss", keepdims=0)]
        graph = {"inputs": {"x": "f32[n]"}, "constants": {"w": {"type": "f32[1]", "values": [2]}}, "nodes": nodes}
        self.write("g.json", graph | {"outputs": ["loss"]})
        self.says(0, "grad", "g.json", "--loss", "loss", "--wrt", "w", "--lr", "0.5", "-o", "train.json")
        for device in DEVICES:
            self.ok("run", "train.json", "--each", "in", "--device", device, "--save-state", "s.safetensors")
            self.assertAlmostEqual(self.results("s")["w"][0], 2 - 0.5 * sum(x.mean() for x in ROWS.values()), 5)


class Carry(SizesCase):
    GROW = ("append.json", "--carry", "present.*=past.*", "--dim", "p=0..8")

    def test_a_value_grows_and_is_written_for_the_last_step(self):
        for device in DEVICES:
            self.ok("run", *self.GROW, "--each", "in", "-o", device, "--device", device)
            self.assertEqual(self.results(f"{device}/a"), {"total": 3, "done": False})
            self.assertEqual(self.results(f"{device}/c"), {"present.k": list(range(1, 9)), "total": 36, "done": True})

    def test_a_file_starts_a_value_anew_after_a_flag_or_a_state(self):
        self.save("anew.npz", x=f32(1), **{"past.k": f32(20)})
        self.ok("run", *self.GROW, "-i", "x=[1,2]", "--save-state", "s")
        for start in (["-i", "past.k=[1,2]"], ["--load-state", "s"]):
            self.ok("run", *self.GROW, *start, "--each", "in/c.npz", "anew.npz", "-o", "out")
            self.assertEqual(self.results("out/c")["total"], 11)
            self.assertEqual(self.results("out/anew")["present.k"], [20, 1])
        words = ["append.json", "--carry", "present.k=past.k", "--dim", "p=0..1", "--load-state", "s"]
        self.ok("run", *words, "--each", "anew.npz", "-o", "first")
        self.assertEqual(self.results("first/anew")["present.k"], [20, 1])

    def test_until_makes_an_earlier_step_the_last(self):
        self.ok("run", *self.GROW, "--each", "in", "--until", "done", "-o", "out")
        self.assertEqual(self.listing("out"), ["a.safetensors", "b.safetensors"])
        self.assertEqual(self.results("out/b")["present.k"], list(range(1, 8)))

    def test_a_program_streams_and_collects(self):
        self.ok("compile", "append.json", "--dim", "n=1..2", "--dim", "p=0..8", "--target", "cpu", "-o", "p")
        words = ["run", "p", "--carry", "present.k=past.k", "--stream", "x=[[1],[2]]", "--until", "done"]
        self.ok(*words, "-i", "past.k=[5]", "--collect", "total", "-o", "o.safetensors")
        self.assertEqual(self.results("o"), {"present.k": [5, 1, 2, 1, 2], "total": [6, 8, 9, 11], "done": True})
        message = "--collect can't stack the output 'present.k': it is f32[2] in step 2, and was f32[1] until then"
        self.fails(3, f"heddle: error: {message}", *words, "--collect", "present.k")

    def test_a_state_holds_carried_values(self):
        for device in DEVICES:
            self.ok("run", *self.GROW, "-i", "x=[1,2]", "--steps", "2", "--save-state", "s", "--device", device)
            self.ok("run", *self.GROW, "-i", "x=[3]", "--load-state", "s", "-o", "o.safetensors")
            self.assertEqual(self.results("o")["present.k"], [1, 2, 1, 2, 3])
        message = "the state has a carried value for the input 'past.k', to which nothing is carried"
        words = ["--dim", "p=0..8", "-i", "x=[3]", "-i", "past.k=[]", "--load-state", "s"]
        self.fails(2, f"s: error: {message}", "run", "append.json", *words)

    def test_a_state_of_format_2_still_loads(self):
        fixture = ROOT / "testdata/formats/state-2.safetensors"
        self.ok("run", *self.GROW, "-i", "x=[3]", "--load-state", fixture, "-o", "o.safetensors")
        self.assertEqual(self.results("o")["present.k"], [1, 2, 1, 2, 3])

    def test_passing_a_range_in_the_middle_of_a_run_fails(self):
        message = (
            "the output 'present.k' can't be carried to the input 'past.k': its dim 'p' is 9, outside its range 0..8"
        )
        for device in DEVICES:
            words = ["-i", "x=[1,2,3]", "--steps", "9", "--device", device]
            self.fails(3, f"heddle: error: {message}\nheddle: note: in step 4", "run", *self.GROW, *words)

    def test_outgrowing_another_input_in_the_middle_of_a_run_fails(self):
        nodes = [*APPEND["nodes"], node("Mul", ["present.k", "mask"], "masked")]
        inputs = APPEND["inputs"] | {"mask": "f32[m]"}
        self.write("append.json", {"inputs": inputs, "nodes": nodes, "outputs": ["present.k", "masked"]})
        words = ["--dim", "m=1..9", "-i", "x=[1]", "-i", "past.k=[]", "-i", "mask=[1]", "--steps", "3"]
        error, note = self.says(3, "run", *self.GROW, *words)
        self.assertIn("the input 'mask': its dim 'p+1' is 1, and must be 2", error)
        self.assertEqual(note, "heddle: note: in step 2")

    def test_a_value_that_grows_needs_a_range(self):
        message = (
            "the output 'present.k' is carried to the input 'past.k', so the dim 'p' changes from step to step; "
            "give it a range, such as --dim p=0..1024"
        )
        for given in [[], ["-i", "past.k=[1]"], ["--dim", "p=2"]]:
            self.refuses(message, "run", "append.json", "--carry", "present.k=past.k", "-i", "x=[1]", *given)

    def test_an_unnamed_dim_follows_the_carried_output_or_is_1(self):
        add = helper.make_node("Add", ["state", "x"], ["next"])
        self.write("m.onnx", model([add], {"x": [None, 2], "state": [None, 2]}, ["next"]))
        for x, dims in [([[1, 2]], []), ([[1, 2], [3, 4]], []), ([[1, 2], [3, 4]], ["--dim", "x.0=1..4"])]:
            self.ok("run", "m.onnx", "--carry", "next=state", "-i", f"x={x}", *dims, "--steps", "3", "-o", "out")
            np.testing.assert_array_equal(self.load("out/next.npy"), 3 * np.array(x))

    def test_no_shape_is_taken_from_a_carried_input(self):
        self.write("g.json", RANGE | {"nodes": [*RANGE["nodes"], node("Add", ["n", 1], "m")], "outputs": ["r", "m"]})
        self.ok("run", "g.json", "--carry", "m=n", "-i", "n=1", "--steps", "3", "-o", "o.safetensors")
        self.assertEqual(self.results("o"), {"r": [0, 1, 2], "m": 4})

    def test_a_bad_pair_is_refused(self):
        for words, message in [
            (["total"], "--carry: expected OUT=IN, found 'total'"),
            (["present.*=past.k"], "--carry: expected a * on both sides or on neither, found 'present.*=past.k'"),
            (["totel=x"], "--carry: the graph has no output named 'totel'; did you mean 'total'?"),
            (["present.*=pest.*"], "--carry: the graph has no input named 'pest.k'; did you mean 'past.k'?"),
            (
                ["total=past.k"],
                "the output 'total' can't be carried to the input 'past.k': expected f32[p], found f32[]",
            ),
            (
                ["present.k=past.k", "--carry", "total=past.k"],
                "the input 'past.k' is carried from both 'present.k' and 'total'",
            ),
            (["present.k=past.k", "--stream", "past.k=[[1]]"], "the input 'past.k' can't be both carried and streamed"),
            (["present.k=past.k", "--const", "past.k=[1]"], "the input 'past.k' can't be both carried and constant"),
        ]:
            self.refuses(message, "run", "append.json", "--dim", "p=0..8", "-i", "x=[1]", "--carry", *words)

    def test_bench_starts_again_when_the_range_is_used_up(self):
        for words in [["-i", "x=[1,2,3]"], ["--each", "in"]]:
            report = json.loads(self.ok("bench", *self.GROW, *words, "--runs", "10", "--warmup", "0", "--json"))
            self.assertEqual(report["runs"], 10)


class Bounds(SizesCase):
    def setUp(self):
        super().setUp()
        self.write("range.json", RANGE)

    def test_a_graph_needs_no_bound_and_repeats_a_step_unseen(self):
        self.write("g.json", COUNT)
        lengths = [3, 1500, 5, 4000]
        sums = [sum(range(n)) for n in lengths]
        words = ["--stream", f"n={lengths}", "--steps", "4", "--carry", "after=before", "--collect", "sum"]
        for device in DEVICES:
            printed = self.says(0, "run", "g.json", *words, "--device", device, "-o", "o.safetensors")
            self.assertEqual(printed, ["step 1", "step 2", "step 3", "step 4"])
            self.assertEqual(self.results("o"), {"step": 4, "sum": sums, "after": sum(sums)})

    def test_each_and_bench_raise_bounds_too(self):
        for n in [2, 2000]:
            self.save(f"ns/{n}.npz", n=np.array(n))
        self.ok("run", "range.json", "--each", "ns", "-o", "out")
        self.assertEqual([self.results(f"out/{n}")["r"] for n in [2, 2000]], [[0, 1], list(range(2000))])
        self.assertIn(
            "1 pass of 2 files", self.ok("bench", "range.json", "--each", "ns", "--runs", "1", "--warmup", "0")
        )

    def test_a_shape_of_many_computed_dims_starts_with_a_small_bound(self):
        for shape in [[2, 1, 3, 2], [2, 1, 9, 2, 1, 2]]:
            nodes = [node("Expand", [1.5, "s"], "y")]
            self.write("g.json", {"inputs": {"s": f"i64[{len(shape)}]"}, "nodes": nodes, "outputs": ["y"]})
            self.ok("run", "g.json", "--stream", f"s={[shape]}", "-o", "out")
            np.testing.assert_array_equal(self.load("out/y.npy"), np.full(shape, 1.5))

    def test_compile_asks_for_a_bound_and_a_given_one_is_kept(self):
        (line,) = self.says(2, "compile", "range.json", "--target", "cpu", "-o", "p")
        self.assertIn("a length of 'r' depends on data; give the most that it may be with --bound r=N", line)
        self.ok("compile", "range.json", "--bound", "r=4", "--target", "cpu", "-o", "p")
        graphs = [["range.json", "--bound", "r=4", "--device", device] for device in DEVICES]
        for source in [["p"], *graphs]:
            error, note = self.says(3, "run", *source, "--stream", "n=[4,5]", "--steps", "2")
            self.assertIn("error: Range 'r': a length of 5 passes its bound of 4; raise it with --bound r=N", error)
            self.assertEqual(note, "heddle: note: in step 2")

    def test_a_length_that_nothing_could_hold_fails_the_run(self):
        (line,) = self.says(3, "run", "range.json", "--stream", f"n=[{2**60}]")
        self.assertRegex(line, f"^heddle: error: there is no room for a length of {2**60} in 'r': ")

    def test_an_op_that_selects_needs_no_bound(self):
        self.write("g.json", {"inputs": {"x": "f32[4]"}, "nodes": [node("NonZero", ["x"], "y")], "outputs": ["y"]})
        self.ok("compile", "g.json", "--target", "cpu", "-o", "p")
        self.assertEqual(self.ok("run", "p", "-i", "x=[0,5,0,7]"), "y: i64[1,2]\n[[1 3]]\n")


class Golden(SizesCase):
    def test_a_case_may_carry_through_files_and_pass_a_bound(self):
        self.write("cases/grow/graph.json", APPEND | {"dims": {"p": "0..8"}})
        self.write("cases/grow/case.json", {"flags": ["--each", "inputs", "--carry", "present.*=past.*"]})
        self.write("cases/grow/expected.ir", "")
        shutil.copytree(self.folder / "in", self.folder / "cases/grow/inputs")
        self.write("cases/long/graph.json", RANGE)
        self.write("cases/long/case.json", {"flags": ["--stream", "n=[2000]"]})
        self.ok("test", "cases", "--update", "--device", "ref")
        self.assertEqual(self.results("cases/grow/expected/b"), {"total": 28, "done": True})
        np.testing.assert_array_equal(self.load("cases/long/expected/r.npy"), np.arange(2000))
        self.assertEqual(self.ok("test", "cases", "--device", "cpu,emu"), "4 passed, 0 failed, 0 skipped\n")

        self.save("cases/grow/expected/a.safetensors", total=np.array(4, np.float32), done=np.array(False))
        self.save("cases/grow/expected/d.safetensors", total=f32(1))
        result = self.call(HEDDLE, "test", "cases/grow")
        self.assertEqual(result.returncode, 1)
        self.assertIn("expected/a.safetensors: output 'total': ", result.stdout)
        self.assertIn("expected/d.safetensors: no step has these outputs", result.stdout)


if __name__ == "__main__":
    main()
