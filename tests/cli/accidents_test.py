"""What a run keeps when something goes wrong around it: signals, closed pipes, full disks and rewritten files."""

import ctypes
import errno
import os
import resource
import signal
import struct
import subprocess
import time

import numpy as np
from harness import HEDDLE, Case, f32, main, negation, node
from onnx import numpy_helper, parser
from safetensors import safe_open

ENDLESS = ("--steps", str(10**15))
PRINT = {"op": "heddle.Print", "inputs": ["counted"], "attrs": {"message": "step"}, "outputs": []}


def counting(*more, outputs=("counted",), **sections):
    return {
        "variables": {"count": {"type": "i64[]", "values": 0, "update": "counted"}},
        "nodes": [node("Add", ["count", 1], "counted"), *more],
        "outputs": list(outputs),
    } | sections


def failing_at(step):
    """A subscript is out of range in that step alone."""
    nodes = [node("Equal", ["counted", step], "is_due"), node("Where", ["is_due", 9, 0], "at")]
    return counting(*nodes, node("Gather", [[1.5, 2.5], "at"], "item"), outputs=["item"])


def limit(which, value):
    return lambda: resource.setrlimit(which, (value, value))


def fail_every_fsync():
    """Makes the system answer this process's fsync and fdatasync as a broken disk would."""
    load_number, jump_if_equal, answer, fsync, fdatasync, allow, fail = 0x20, 0x15, 0x06, 74, 75, 0x7FFF0000, 0x50000
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 2, 0, fsync), (jump_if_equal, 1, 0, fdatasync)]
    steps += [(answer, 0, 0, allow), (answer, 0, 0, fail | errno.EIO)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, with_filter, prctl = 38, 22, 2, ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, with_filter, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


class Accident(Case):
    def start(self, *arguments, **more):
        settings = {"cwd": self.folder, "env": self.env, "stderr": subprocess.PIPE, "encoding": "utf-8"} | more
        process = self.enterContext(subprocess.Popen((HEDDLE, *arguments), **settings))
        self.addCleanup(process.kill)
        return process

    def wait_for(self, process, name):
        while not (self.folder / name).exists():
            self.assertIsNone(process.poll())
            time.sleep(0.01)

    def steps_in(self, name):
        """The count of steps in a state, with which its variable must agree."""
        with safe_open(self.folder / name, "numpy") as file:
            self.assertEqual(int(file.metadata()["steps"]), file.get_tensor("count"))
            return int(file.metadata()["steps"])


class Pipes(Accident):
    def setUp(self):
        super().setUp()
        self.run_flags = ("run", self.write("g.json", counting(PRINT)), *ENDLESS, "--save-state", "s")

    def test_ctrl_c_saves_although_it_ends_tee_too(self):
        process = self.start(*self.run_flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0)
        settings = {"stdin": process.stdout, "stdout": subprocess.PIPE, "process_group": process.pid}
        with subprocess.Popen(["tee", "log"], cwd=self.folder, **settings) as tee:
            process.stdout.close()
            self.assertEqual(tee.stdout.readline(), b"step 1\n")
            # It is stopped so that tee is certain to be gone by the time that it next writes.
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            os.killpg(process.pid, signal.SIGINT)
            self.assertEqual(tee.wait(), -signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        self.assertEqual(process.wait(), -signal.SIGINT)
        self.assertGreater(self.steps_in("s"), 0)

    def test_a_reader_that_leaves_ends_the_run_after_it_has_saved(self):
        process = self.start(*self.run_flags)
        self.assertEqual(process.stderr.readline(), "step 1\n")
        process.stderr.close()
        self.assertEqual(process.wait(), -signal.SIGPIPE)
        self.assertGreater(self.steps_in("s"), 0)


class Checkpoints(Accident):
    def test_a_killed_run_resumes_from_its_checkpoint(self):
        run = ("run", self.write("g.json", counting()), "--save-state", "s")
        self.ok(*run, "--steps", "3")
        self.write("s.checkpoint", "an earlier run's")
        process = self.start(*run, *ENDLESS, "--load-state", "s")
        warning = "heddle: warning: 's.checkpoint' was left by an earlier run, and is now 's.checkpoint.1'\n"
        self.assertEqual(process.stderr.readline(), warning)
        self.wait_for(process, "s.checkpoint")
        process.kill()
        process.wait()
        self.assertEqual((self.steps_in("s"), self.read("s.checkpoint.1")), (3, "an earlier run's"))
        reached = self.steps_in("s.checkpoint")
        self.assertGreater(reached, 3)
        self.ok(*run, "--load-state", "s.checkpoint")
        self.assertEqual((self.steps_in("s"), self.listing()), (reached + 1, ["g.json", "s", "s.checkpoint.1"]))

    def test_a_failure_says_where_the_checkpoint_is(self):
        graph = counting(node("Add", ["counted", "x"], "y"), outputs=["y"], inputs={"x": "i64[1]"})
        flags = ("-i", "x=" + self.write("x.npy", np.array([1])), *ENDLESS, "--save-state", "s")
        process = self.start("run", self.write("g.json", graph), *flags)
        self.wait_for(process, "s.checkpoint")
        os.truncate(self.folder / "x.npy", 0)
        self.assertEqual(process.wait(), 3)
        note = f"heddle: note: 's.checkpoint' has the state after {self.steps_in('s.checkpoint')} steps"
        self.assertEqual(process.stderr.read().splitlines()[1:], [note])

    def test_save_every_keeps_the_last_multiple_before_a_failure(self):
        run = ("run", self.write("g.json", failing_at(38)), "--save-state", "s", "--save-every", "10")
        for device in ("ref", "cpu", "emu"):
            self.ok(*run, "--steps", "13", "--device", device)
            self.assertEqual(self.steps_in("s"), 13)
            result = self.call(HEDDLE, *run, "--steps", "50", "--load-state", "s", "--device", device)
            notes = ["heddle: note: in step 38", "heddle: note: 's' has the state after 30 steps"]
            self.assertEqual((result.returncode, result.stderr.splitlines()[-2:]), (3, notes))
            self.assertEqual((self.steps_in("s"), self.listing()), (30, ["g.json", "s"]))
        self.refuses("--save-every requires --save-state", "run", "g.json", "--save-every", "2")

    def test_the_step_that_failed_is_named_however_many_were_queued(self):
        check = {"op": "heddle.Assert", "inputs": ["is_early"], "outputs": []}
        for step in (1, 2, 274, 530, 531, 1000):
            for graph in (failing_at(step), counting(node("Less", ["counted", step], "is_early"), check)):
                for device in ("cpu", "emu"):
                    result = self.call(HEDDLE, "run", self.write("g.json", graph), "--steps=1000", "--device", device)
                    self.assertEqual(result.stderr.splitlines()[-1], f"heddle: note: in step {step}", device)

    def test_a_state_is_on_the_disk_before_it_replaces_the_old_one(self):
        run = ("run", self.write("g.json", counting()), "--save-state", self.write("s", "old"))
        self.fails(3, "heddle: error: cannot write 's': Input/output error", *run, preexec_fn=fail_every_fsync)
        self.assertEqual((self.read("s"), self.listing()), ("old", ["g.json", "s"]))


class Outputs(Accident):
    def test_a_path_that_cannot_be_written_is_found_before_the_run(self):
        run = ("run", self.write("g.json", counting(PRINT)))
        self.write("file", "")
        self.write("out/counted.npy/inside", "")
        self.write("folder.safetensors/inside", "")
        for flags, message in (
            ("-o file", "cannot make the folder 'file': Not a directory"),
            ("-o file/deep/er", "cannot make the folder 'file/deep/er': Not a directory"),
            ("-o out", "cannot write 'out/counted.npy': Is a directory"),
            ("-o /proc/self/new", "cannot write into '/proc/self/new': No such file or directory"),
            ("-o folder.safetensors", "cannot write 'folder.safetensors': Is a directory"),
            ("--stats no/stats.json", "cannot write 'no/stats.json': No such file or directory"),
        ):
            self.fails(3, "heddle: error: " + message, *run, *flags.split())
        self.write("g.json", counting(PRINT, node("Neg", ["count"], "y" * 300), outputs=["y" * 300]))
        self.fails(3, "heddle: error: cannot write into 'new': File name too long", *run, "-o", "new")
        self.assertEqual(self.listing(), ["file", "folder.safetensors", "g.json", "out"])

    def test_a_full_disk_leaves_all_of_the_old_outputs(self):
        # There are more of them than the process may have open files.
        names = [f"y{i:02}" for i in range(40)]
        nodes = [*(node("Neg", ["x"], name) for name in names), node("Expand", ["x", [1 << 16]], "z")]
        graph = self.write("g.json", {"inputs": {"x": "f32[1]"}, "nodes": nodes, "outputs": [*names, "z"]})
        run = ("run", graph, "--device", "ref", "-o", "out")
        few_files, little_room = limit(resource.RLIMIT_NOFILE, 32), limit(resource.RLIMIT_FSIZE, 1 << 16)
        self.ok(*run, "-i", "x=[1]", preexec_fn=few_files)
        message = "heddle: error: cannot write 'out/z.npy': File too large"
        for limits in (little_room, lambda: (little_room(), few_files())):
            self.fails(3, message, *run, "-i", "x=[2]", preexec_fn=limits)
            self.assertEqual(self.listing("out"), [f"{name}.npy" for name in (*names, "z")])
            self.assertEqual({self.load(f"out/{name}.npy")[0] for name in names}, {-1})

    def test_a_folder_of_outputs_does_not_replace_weights(self):
        graph = {"constants": {"w": {"file": self.write("y.npy", f32(1))}}, "nodes": [node("Neg", ["w"], "y")]}
        run = ("run", self.write("g.json", graph | {"outputs": ["y"]}))
        self.refuses("writing './y.npy' would replace the input 'y.npy'", *run, "-o", ".")

    def test_a_model_is_not_replaced_by_another_kind_of_file(self):
        model = parser.parse_model('<ir_version: 10, opset_import: ["": 18]> g (float x) => (float y) { y = Neg(x) }')
        files = {"other.onnx": (model, "an ONNX model"), "h.json": (negation(), "a JSON file")}
        files |= {"w.npy": (f32(1), "tensors"), "O.ONNX": (model, "an ONNX model")}
        files |= dict.fromkeys(("other.onnx.data", "other.onnx_data"), (b"weights", "an ONNX model's weights"))
        message = "writing '{}' would replace {} with another kind of file; remove it, or choose another name"
        compile_to = ("compile", self.write("m.onnx", model), "--target", "cpu", "-o")
        for name, (content, kind) in files.items():
            before = (self.folder / self.write(name, content)).read_bytes()
            self.refuses(message.format(name, kind), *compile_to, name)
            self.assertEqual((self.folder / name).read_bytes(), before)
        self.refuses(
            message.format("other.onnx", "an ONNX model"), "run", "m.onnx", "-i", "x=1", "--save-state", "other.onnx"
        )
        not_json = "expected a .json file after -o, found 'other.onnx'; 'heddle export' writes ONNX"
        self.refuses(not_json, "import", "m.onnx", "-o", "other.onnx")
        (self.folder / "link").symlink_to("other.onnx")
        self.refuses(message.format("link", "an ONNX model"), *compile_to, "link")
        for _ in range(2):
            self.ok(*compile_to, "program.onnx")

    def test_a_report_replaces_only_a_report_of_its_own_kind(self):
        graph = self.write("case/graph.json", negation())
        self.write("case/inputs/x.npy", f32(1, 2, 3))
        self.write("case/expected/y.npy", f32(-1, -2, -3))
        run = ("run", graph, "--random", "0")
        self.ok(*run, "-o", "o.safetensors")
        self.ok("compile", graph, "--target", "cpu", "-o", "program")
        files = {self.write("w.npy", f32(1)): "tensors", "o.safetensors": "tensors", "program": "a compiled program"}
        files[self.write("state", (self.folder / "o.safetensors").read_bytes())] = "tensors"
        files |= {self.write("h.json", negation()): "a JSON file", self.write("notes", "mine"): "what is there"}
        writers = {
            "stats.json": ("a report of --stats", (*run, "--stats")),
            "trace.json": ("a trace", ("bench", graph, "--random=0", "--runs=1", "--warmup=0", "--trace")),
            "junit.xml": ("a JUnit report", ("test", "case", "--device", "ref", "--junit")),
        }
        for name, (kind, command) in writers.items():
            for _ in range(2):
                self.ok(*command, name)
            files[name] = kind
        before = {name: (self.folder / name).read_bytes() for name in files}
        message = "writing '{}' would replace {} with another kind of file; remove it, or choose another name"
        for own, (_, command) in writers.items():
            for name in files.keys() - {own}:
                self.refuses(message.format(name, files[name]), *command, name)
        for name in ("w.npy", "h.json", "program", "stats.json"):
            self.refuses(message.format(name, files[name]), *run, "--save-state", name)
        self.refuses(message.format("state", "tensors"), "compile", graph, "--target", "cpu", "-o", "state")
        self.assertEqual({name: (self.folder / name).read_bytes() for name in files}, before)
        with (self.folder / "notes").open("a") as log:
            self.ok(*run, "-o", "out", "--stats", "/dev/stdout", stdout=log)

    def test_no_two_destinations_are_one_file(self):
        run = ("run", self.write("g.json", negation()), "--random", "0")
        model = parser.parse_model('<ir_version: 10, opset_import: ["": 18]> g () => (float[100] w) {}')
        model.graph.initializer.append(numpy_helper.from_array(np.ones(100, np.float32), "w"))
        importing = ("import", self.write("m.onnx", model), "-o", "h.json", "--depfile")
        (self.folder / "link").symlink_to("o.safetensors")
        before = self.listing()
        for writers, *command in [
            ("-o and --stats", *run, "-o", "o.safetensors", "--stats", "o.safetensors"),
            ("-o and --stats", *run, "-o", "o.safetensors", "--stats", "link"),
            ("-o and --stats", *run, "-o", "o/", "--stats", "o"),
            ("-o and --stats", *run, "-o", ".", "--stats", "y.npy"),
            ("-o and --save-state", *run, "-o", ".", "--save-state", "y.npy"),
            ("--stats and --save-state", *run, "--stats", "s", "--save-state", "./s"),
            ("-o and --depfile", "compile", "g.json", "-o", "p", "--depfile", "./p"),
            ("-o and --depfile", *importing, "./h.json"),
            ("the graph's weights and --depfile", *importing, "h.safetensors"),
        ]:
            self.refuses(f"{writers} both write '{command[-1]}'", *command)
        message = "--stats and --save-state both write 's.checkpoint'"
        self.refuses(message, *run, "--stats", "s.checkpoint", "--save-state", "s")
        self.assertEqual(self.listing(), before)
        self.ok(*run, "-o", ".", "--stats", "stats.json")


class MappedFiles(Accident):
    def start_reading(self, device):
        """A run that reads all of x.npy in each step, and has taken one."""
        graph = counting(PRINT, node("Neg", ["x"], "y"), outputs=["y"], inputs={"x": "f32[65536]"})
        self.write("x.npy", np.ones(1 << 16, np.float32))
        os.utime(self.folder / "x.npy", (1e9, 1e9))
        flags = ("-i", "x=x.npy", *ENDLESS, "--device", device, "--threads", "2", "--save-state", "s")
        process = self.start("run", self.write("g.json", graph), *flags)
        self.assertEqual(process.stderr.readline(), "step 1\n")
        return process

    def assert_names_the_file(self, process):
        error = (
            "heddle: error: 'x.npy' was rewritten while it was in use; write a new file and rename it over the old one"
        )
        self.assertIn(error, process.stderr.read().splitlines())
        self.assertEqual(process.wait(), 3)
        self.assertNotIn("s", self.listing())

    def test_one_that_is_cut_short(self):
        for device in ("ref", "cpu"):
            process = self.start_reading(device)
            os.truncate(self.folder / "x.npy", 0)
            self.assert_names_the_file(process)

    def test_one_that_is_written_over(self):
        process = self.start_reading("cpu")
        with open(self.folder / "x.npy", "r+b") as file:
            np.save(file, np.zeros(1 << 16, np.float32))
        self.assert_names_the_file(process)

    def test_one_that_is_replaced_does_no_harm(self):
        process = self.start_reading("cpu")
        os.replace(self.folder / self.write("new.npy", f32(0)), self.folder / "x.npy")
        process.terminate()
        self.assertIn("heddle: interrupted; 's' has the state", process.stderr.read())


if __name__ == "__main__":
    main()
