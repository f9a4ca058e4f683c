"""Usage, and the commands run, check, bench, ops and devices."""

import json
import re

import numpy as np
from harness import HEDDLE, TRANSFORMER, Case, f32, main, negation, node
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file, save_file

BLOCK = (TRANSFORMER / "graph.json", "--dim", "batch=1", "--dim", "tokens=4")
SUM = {"inputs": {"a": "f32[n]", "b": "f32[n]"}, "nodes": [node("Add", ["a", "b"], "y")], "outputs": ["y"]}


class Usage(Case):
    def test_version_and_help(self):
        self.assertRegex(self.ok("--version"), r"^heddle \d+\.\d+\.\d+\n$")
        for command in ("run", "compile", "check", "test", "bench", "import", "ops"):
            self.assertIn(f"\n  {command} ", self.ok("--help"))
            self.assertIn(f"Examples:\n  heddle {command}", self.ok(command, "--help"))
            self.assertEqual(self.ok("help", command), self.ok(command, "-h"))

    def test_every_example_in_the_help_parses(self):
        text = "".join(self.ok(command, "-h") for command in ("run", "compile", "check", "test", "bench", "import"))
        for line in re.findall(r"^  (heddle .*)", text, re.MULTILINE):
            self.assertRegex(
                self.call(HEDDLE, *line.split()[1:]).stderr, "^heddle: error: cannot read '.*': No such file"
            )

    def test_bad_usage(self):
        self.assertEqual(self.call(HEDDLE).returncode, 2)
        self.refuses("unknown command 'rnu'; did you mean 'run'?", "rnu")
        self.refuses("unknown flag '--devise'; did you mean '--device'?", "run", "g.json", "--devise=cpu")
        self.refuses("expected GRAPH after 'run'; see 'heddle run --help'", "run")
        self.refuses("unexpected argument 'b'; see 'heddle run --help'", "run", "a", "b")
        self.refuses("--output: expected PATH, found nothing", "run", "g.json", "-o")
        self.refuses("--output: expected PATH, found nothing", "run", "g.json", "-o", "")
        self.refuses("--threads: expected a whole number from 1 to 1024, found '0'", "run", "g.json", "--threads", "0")
        message = f"--seed: expected a whole number from 0 to {2**63 - 1}, found '{2**63}'"
        self.refuses(message, "run", "g.json", "--seed", str(2**63))
        self.refuses("--rtol: expected a number from 0, found 'nan'", "run", "g.json", "--rtol", "nan")
        graph = self.write("g.json", negation("f32[n]"))
        self.refuses("--dim: expected NAME=N, found 'n'", "check", graph, "--dim", "n")
        self.refuses("--dim n: expected a whole number from 0, found '-1'", "check", graph, "--dim", "n=-1")
        self.refuses("expected the precision f32, tf32, f16 or bf16, found 'f8'", "check", graph, "--precision", "f8")

    def test_a_file_may_start_with_a_dash(self):
        self.assertEqual(self.ok("check", "--", self.write("-g.json", negation())), "y: f32[3]\n")

    def test_a_flag_beats_the_environment(self):
        bench = ("bench", self.write("g.json", negation()), "--random", "0", "--json", "--runs", "1", "--warmup", "0")
        self.assertEqual(json.loads(self.ok(*bench, env={"HEDDLE_DEVICE": "ref"}))["device"], "ref")
        self.assertEqual(
            json.loads(self.ok(*bench, "--device", "emu", env={"HEDDLE_DEVICE": "x"}))["device"], "emu:sm_90a"
        )
        message = "HEDDLE_THREADS: expected a whole number from 1 to 1024, found 'many'"
        self.refuses(message, *bench, env={"HEDDLE_THREADS": "many"})


class Run(Case):
    def test_every_form_of_input(self):
        graph, x = self.write("g.json", negation()), f32(1, -2, 0.5)
        np.savez_compressed(self.folder / "x.npz", x=x)
        save_file({"x": x}, self.folder / "x.safetensors")
        self.write("a=b.npy", x)
        self.write("x.pb", numpy_helper.from_array(x))
        self.write("x.json", [1, -2, 0.5])
        for given in ("x=a=b.npy", "x=x.pb", "x=x.json", "x=[1,-2,0.5]", "x.npz", "x.safetensors", "x=x.npz"):
            self.assertEqual(self.ok("run", graph, "-i", given), f"y: f32[3]\n{-x}\n", given)
        self.assertEqual(self.ok("run", "-", "-i", "x=-4", input=json.dumps(negation("i32[]"))), "y: i32[]\n4\n")

    def test_bad_inputs(self):
        graph = self.write("g.json", SUM)
        self.refuses(
            "the input 'b' has no value; give it one with -i NAME=FILE, or use --random SEED",
            "run",
            graph,
            "-i",
            "a=[1]",
        )
        self.refuses("the graph has no input named 'zzz'; its inputs are 'a', 'b'", "run", graph, "-i", "zzz=[1]")
        self.refuses("the input 'a' is given twice", "run", graph, "-i", "a=[1]", "-i", "a=[1]")
        self.refuses(
            "expected NAME=FILE, NAME=VALUES, or a .safetensors or .npz file, found 'a.npy'",
            "run",
            graph,
            "-i",
            "a.npy",
        )
        self.refuses("cannot read 'a.npy': No such file or directory", "run", graph, "-i", "a=a.npy")

    def test_dtypes_must_agree(self):
        run = ("run", self.write("g.json", negation()), "-i", "x=" + self.write("x.npy", np.array([1.0, 2, 3])))
        self.fails(2, "x.npy: error: input 'x': expected f32, found f64[3]; --cast converts it", *run)
        self.assertEqual(self.ok(*run, "--cast"), "y: f32[3]\n[-1. -2. -3.]\n")
        self.write("x.npy", f32(1, 2, 257))
        self.ok("run", self.write("g.json", negation("bf16[3]")), "-i", "x=x.npy", "-o", "out")
        np.testing.assert_array_equal(self.load("out/y.npy"), f32(-1, -2, -256), strict=True)

    def test_random_fills_the_rest_alike_on_every_device(self):
        run = ("run", self.write("g.json", SUM), "-i", "a=[0,0,0,0]", "--random")
        results = {self.ok(*run, "7", "--device", device) for device in ("ref", "cpu", "emu")}
        self.assertEqual(len(results), 1)
        self.assertNotIn(self.ok(*run, "8"), results)

    def test_a_shape_may_depend_on_an_input(self):
        graph = {
            "inputs": {"x": "f32[4]", "s": "i64[2]"},
            "nodes": [node("Reshape", ["x", "s"], "y")],
            "outputs": ["y"],
        }
        self.write("g.json", graph)
        expected = "y: f32[2,2]\n[[1. 2.]\n [3. 4.]]\n"
        self.assertEqual(self.ok("run", "g.json", "-i", "x=[1,2,3,4]", "-i", "s=[2,2]"), expected)
        self.ok("compile", "g.json", "--const", "s=[2,2]", "--target", "cpu", "-o", "p")
        self.assertEqual(self.ok("run", "p", "-i", "x=[1,2,3,4]"), expected)

    def test_output_names_stay_in_their_folder(self):
        run = ("run", self.write("g.json", negation(y="../é %")), "-i", "x=[1,2,3]", "-o")
        self.assertEqual(self.ok(*run, "out/deep"), "")
        self.assertEqual(self.listing("out/deep"), ["..%2F%C3%A9%20%25.npy"])
        self.ok(*run, "y.safetensors")
        np.testing.assert_array_equal(load_file(self.folder / "y.safetensors")["../é %"], f32(-1, -2, -3))

    def test_an_archive_may_also_hold_what_heddle_cannot_read(self):
        x = f32(1, 2, 3)
        np.savez(self.folder / "a.npz", x=x, y=-x, odd=np.array(["text"]))
        save_file({"x": x, "y": -x, "odd": np.ones(3, np.complex64)}, self.folder / "a.safetensors")
        for name in ("a.npz", "a.safetensors"):
            run = ("run", self.write("g.json", negation()), "--expect", name)
            self.ok(*run, "-i", f"x={name}")
            self.assertEqual(self.call(HEDDLE, *run, "-i", "x=[1,2,4]").returncode, 1)
            result = self.call(HEDDLE, "run", self.write("g.json", negation(x="odd")), "-i", f"odd={name}")
            self.assertRegex(result.stderr, f"^{name}: error: .* 'odd.*: unsupported dtype")
        graph = {"constants": {"x": {"file": "a.safetensors"}}, "outputs": ["x"]}
        self.assertEqual(self.ok("run", self.write("g.json", graph)), "x: f32[3]\n[1. 2. 3.]\n")
        graph["constants"]["x"]["key"] = "odd"
        result = self.call(HEDDLE, "run", self.write("g.json", graph))
        self.assertRegex(result.stderr, "^g.json:1:.*: error: tensor 'odd': unsupported dtype 'C64'")

    def test_the_scopes_of_an_included_file(self):
        def scopes(graph, *flags):
            result = self.call(HEDDLE, "compile", self.write("g.json", graph), "--emit", "graph", *flags)
            self.assertEqual(result.returncode, 0, result.stderr)
            return result.stdout, result.stderr.partition("\n")[0].partition(" ")[2]

        self.write("shared.json", {"scopes": {"": {"precision": "f16", "stage": 1}}})
        own = negation() | {"scopes": {"": {"stage": 2}}}
        merged = scopes(negation() | {"scopes": {"": {"precision": "f16", "stage": 2}}})
        self.assertNotEqual(scopes(own), merged)
        self.assertEqual(scopes(own | {"include": ["shared.json"]}), merged)
        self.assertEqual(scopes(own, "--include", "shared.json"), merged)
        warning = (
            "warning: these scopes belong to the included file's own nodes, so they are not applied; "
            "to share them, put them in a file with no nodes"
        )
        self.assertEqual(scopes(negation(), "--include", self.write("h.json", own)), (scopes(negation())[0], warning))

    def test_expect(self):
        run = ("run", self.write("g.json", negation()), "-i", "x=[1,2,3]", "-o", "out", "--expect", "e")
        self.refuses("--expect: expected a folder, or a .safetensors or .npz file, found 'e'", *run)
        self.write("e/z.npy", f32(0))
        self.fails(1, "e: error: output 'y': nothing is expected of it", *run)
        self.write("e/y.npy", f32(-1, -2.5, -3))
        worst = "the worst is at [1]: expected -2.5, found -2.0"
        self.fails(1, f"e: error: output 'y': 1 of 3 elements differs (rtol 0.0001, atol 1e-05); {worst}", *run)
        self.ok(*run, "--atol", "0.5")
        self.ok(*run, "--rtol", "0.2")

    def test_stats_count_what_ran(self):
        def stats(graph, *flags):
            found = json.loads(self.ok("run", self.write("g.json", graph), "--random", "0", "--stats", "-", *flags))
            return found["launches"], found["replayed_steps"]

        body = {"inputs": ["i", "going", "v"], "nodes": [node("Sin", ["v"], "w")], "outputs": ["going", "w"]}
        loop = {"inputs": {"x": "f32[3]", "n": "i64[]"}, "nodes": [node("Loop", ["n", None, "x"], "y", body=body)]}
        for device, replayed in (("cpu", 0), ("emu", 2)):
            for count in (0, 7):
                self.assertEqual(
                    stats(negation() | loop, "-i", f"n={count}", "--steps=3", "--device", device), (count, replayed)
                )
        twice = negation() | {"nodes": [node("Exp", ["x"], "e"), node("Neg", ["e"], "y")]}
        self.assertEqual(stats(twice, "-O0", "--steps=5", "--device", "emu"), (2, 4))
        self.assertEqual(stats(twice, "-O0", "--steps=5", "--device", "cpu"), (2, 0))

    def test_stats(self):
        nodes = [node("Exp", ["x"], "e"), node("Neg", ["e"], "y")]
        run = ("run", self.write("g.json", negation("f32[1024]") | {"nodes": nodes}), "--random", "0", "--stats", "-")
        collectives = {"all_reduce": 0, "all_gather": 0, "reduce_scatter": 0, "all_to_all": 0}
        fused = {"launches": 1, "kernels": 1, "arena_bytes": 0, "replayed_steps": 0, "collectives": collectives}
        self.assertEqual(json.loads(self.ok(*run)), fused)
        self.assertEqual(json.loads(self.ok(*run, "-O0")), fused | {"launches": 2, "kernels": 2, "arena_bytes": 4096})
        counts = {"global_bytes_read": 4096, "global_bytes_written": 4096, "global_sectors": 256}
        counts |= {"global_bytes_by_width": {"1": 0, "2": 0, "4": 0, "8": 0, "16": 8192}, "global_bytes_by_tma": 0}
        counts |= {"bank_conflicts": 0, "tensor_core_flops": 0}
        self.assertEqual(json.loads(self.ok(*run, "--device", "emu")), fused | counts)
        self.refuses(
            "--stats describes a compiled program, and ref has none; choose another --device", *run, "--device", "ref"
        )

    def test_a_failed_run_exits_3(self):
        graph = {"inputs": {"x": "f32[2]", "i": "i64[1]"}, "nodes": [node("Gather", ["x", "i"], "y")], "outputs": ["y"]}
        run = (HEDDLE, "run", self.write("g.json", graph), "-i", "x=[1,2]", "-i", "i=[2]", "--device")
        for device in ("ref", "cpu", "emu"):
            result = self.call(*run, device)
            self.assertEqual(result.returncode, 3)
            self.assertRegex(result.stderr, "Gather 'y'.*out of range")
        if "cuda  unavailable" in self.ok("devices"):
            result = self.call(*run, "cuda")
            self.assertEqual(result.returncode, 3)
            self.assertIn("--device emu", result.stderr)


class Reports(Case):
    def test_json_is_valid_whatever_bytes_a_name_has(self):
        def model(name):
            x, y = (helper.make_tensor_value_info(each, TensorProto.FLOAT, [8, 8]) for each in ("x", name))
            return helper.make_model(helper.make_graph([helper.make_node("MatMul", ["x", "x"], [name])], "g", [x], [y]))

        (self.folder / "m.onnx").write_bytes(model("y?????").SerializeToString().replace(b"y?????", b'y\xff",\n\\'))
        self.assertEqual(json.loads(self.ok("check", "m.onnx", "--json"))["outputs"], {'y\ufffd",\n\\': "f32[8,8]"})
        bench = ("bench", "m.onnx", "--random", "0", "--runs", "1", "--warmup", "0", "--json")
        profile = json.loads(self.ok(*bench, "--profile", "--trace", "trace.json"))["profile"]
        last_event = json.loads(self.read("trace.json"))["traceEvents"][-1]
        self.assertIn(last_event["args"]["nodes"], [row["nodes"] for row in profile])
        self.assertEqual(json.loads(self.ok(*bench, "--tune", "t.json")), json.loads(self.read("t.json")))
        self.ok(*bench, "--tuning", "t.json")


class Check(Case):
    def test_types_and_counts(self):
        self.assertEqual(self.ok("check", *BLOCK), "y: f32[1,4,64]\n")
        self.assertEqual(
            json.loads(self.ok("check", *BLOCK, "--json")), {"outputs": {"y": "f32[1,4,64]"}, "rules": {"rms-norm": 2}}
        )
        self.assertEqual(
            json.loads(self.ok("check", *BLOCK, "--json", "--disable-rule", "rms-norm"))["rules"], {"rms-norm": 0}
        )

    def test_json_holds_any_name(self):
        name = 'a"\\\n\x01é'
        self.assertEqual(
            json.loads(self.ok("check", self.write("g.json", negation(y=name)), "--json"))["outputs"], {name: "f32[3]"}
        )

    def test_explain(self):
        self.assertRegex(
            self.ok("check", *BLOCK, "--explain", "rms-norm"), r"(?s)fired at .*\nrule 'rms-norm' fired 2 times, with"
        )
        self.assertRegex(
            self.ok("check", *BLOCK, "--explain", "fusion"),
            r"(?s)graph.json:\d+:5: .* is not fused into .*\nthe graph became \d+ kernels\n$",
        )

    def test_explain_names_the_statements_of_a_custom_op(self):
        statements = ["hidden[i, j] = sum(k: x[i, k] * x[j, k])", "y[i] = max(j: hidden[i, j])"]
        op = {"acme.Nearest": {"inputs": ["x"], "outputs": ["y"], "compute": statements}}
        nodes = [{"op": "acme.Nearest", "inputs": ["x"], "outputs": ["best"]}]
        self.write(
            "op.json", json.dumps({"ops": op, "inputs": {"x": "f32[32,8]"}, "nodes": nodes, "outputs": ["best"]})
        )
        self.assertIn(
            "'hidden' of acme.Nearest 'best' is not fused into 'y' of acme.Nearest 'best'",
            self.ok("check", "op.json", "--explain", "fusion"),
        )

    def test_verify_rules(self):
        self.assertEqual(self.ok("check", *BLOCK, "--verify-rules"), "y: f32[1,4,64]\nverified 2 rewrites\n")
        wrong = {"name": "wrong", "match": [node("Neg", ["x"], "y")], "replace": [node("Abs", ["x"], "y")]}
        result = self.call(HEDDLE, "check", self.write("g.json", negation() | {"rules": [wrong]}), "--verify-rules")
        self.assertEqual(result.returncode, 1)
        self.assertIn("rule 'wrong'", result.stdout)


class Bench(Case):
    def test_profile_and_trace(self):
        graph = {
            "inputs": {"a": "f32[8,16]", "b": "f32[16,32]"},
            "nodes": [node("MatMul", ["a", "b"], "y")],
            "outputs": ["y"],
        }
        bench = (
            "bench",
            self.write("g.json", graph),
            "--random",
            "0",
            "--device",
            "emu",
            "--runs",
            "3",
            "--warmup",
            "0",
            "--profile",
        )
        result = json.loads(self.ok(*bench, "--json", "--trace", "trace.json"))
        self.assertEqual(result["runs"], 3)
        self.assertTrue(0 < result["min_ms"] <= result["median_ms"] <= result["max_ms"] and result["compile_ms"] > 0)
        self.assertGreater(result["device_ms"], 0)
        [row] = result["profile"]
        self.assertEqual(
            (row["flops"], row["bytes"], row["nodes"]), (2 * 8 * 16 * 32, 4 * (128 + 512 + 256), ["MatMul 'y'"])
        )
        events = json.loads(self.read("trace.json"))["traceEvents"]
        self.assertEqual([event["name"] for event in events if event["ph"] == "X"], [row["kernel"]])
        self.assertEqual((row["global_bytes_written"], row["tensor_core_flops"]), (4 * 256, 0))
        times = rf"^kernel +launches .*\n{row['kernel']} +1 .* {row['config']} +MatMul 'y'\n\n.* tensor cores: .*\n\n"
        counts = rf"kernel +read +written .*\n{row['kernel']} .* {row['global_sectors']} +0 +0.00\n\n"
        self.assertRegex(self.ok(*bench), times + counts + "emu:sm_90a: median ")

    def test_a_product_without_tensor_cores_says_why(self):
        graph = {"inputs": {"a": "f32[32,32]"}, "nodes": [node("MatMul", ["a", "a"], "y")], "outputs": ["y"]}
        self.write("g.json", graph)
        profile = ("--random=0", "--device=emu", "--runs=1", "--warmup=0", "--profile")
        reason = "its operands are f32, and the precision is f32"
        [row] = json.loads(self.ok("bench", "g.json", *profile, "--json"))["profile"]
        self.assertEqual((row["config"][:4], row["why_no_tensor_cores"], row["tensor_core_flops"]), ("fma-", reason, 0))
        line = f"\ncontraction_0 (MatMul 'y') runs as {row['config']}, without tensor cores: {reason}\n"
        self.assertIn(line, self.ok("bench", "g.json", *profile))
        for command in (("compile", "-o", "g.heddle"), ("compile", "--emit=loops"), ("run", *profile[:2])):
            self.assertIn(line, self.call(HEDDLE, *command, "g.json", "-v").stderr)

        # A compiled program doesn't record its configs.
        [row] = json.loads(self.ok("bench", "g.heddle", *profile, "--json"))["profile"]
        self.assertFalse({"config", "why_no_tensor_cores"} & set(row))

        [row] = json.loads(self.ok("bench", "g.json", *profile, "--json", "--precision=tf32"))["profile"]
        self.assertIn("mma-", row["config"])
        self.assertGreater(row["tensor_core_flops"], 0)
        self.assertNotIn("why_no_tensor_cores", row)
        self.assertNotIn(
            "tensor cores", self.call(HEDDLE, "run", "g.json", *profile[:2], "-v", "--precision=tf32").stderr
        )


class Lists(Case):
    def test_ops(self):
        self.assertRegex(self.ok("ops"), r"\nSoftmax +\(input\) -> output\n")
        text = self.ok("ops", "example.RmsNorm", "--include", TRANSFORMER / "graph.json")
        self.assertIn("example.RmsNorm(x, gain) -> y\n", text)
        self.assertIn("Attributes:\n  eps  f32  required\n", text)
        self.refuses("unknown op 'Sofmax'; did you mean 'Softmax'?", "ops", "Sofmax")

    def test_devices(self):
        self.assertEqual([line.split()[0] for line in self.ok("devices").splitlines()][-3:], ["emu", "cpu", "ref"])


if __name__ == "__main__":
    main()
