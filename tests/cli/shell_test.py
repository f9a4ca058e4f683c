"""Heddle among other tools: make, ninja, signals, full devices, pipes, terminals, bash and man."""

import contextlib
import os
import pty
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
from harness import HEDDLE, ROOT, Case, f32, main, negation, node


def with_weights(path):
    return {
        "inputs": {"x": "f32[1]"},
        "constants": {"w": {"file": path}},
        "nodes": [node("Add", ["x", "w"], "y")],
        "outputs": ["y"],
    }


class Make(Case):
    def make(self, *arguments):
        result = self.call("make", f"HEDDLE={HEDDLE}", *arguments)
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        return result.stdout

    def change(self, name):
        """Makes every other file older, rather than wait for the clock."""
        for path in self.folder.rglob("*"):
            os.utime(path, (1e9, 1e9))
        os.utime(self.folder / name)

    def test_the_example_rebuilds_only_what_changed(self):
        shutil.copytree(ROOT / "examples/make", self.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("build"))
        self.assertEqual(self.make("-j2").count(" compile "), 2)
        self.assertEqual(self.make().count(" compile "), 0)
        for name, count in (("models/gate/w.npy", 2), ("rules.json", 2), ("models/gate/inputs/x.npy", 0)):
            self.change(name)
            self.assertEqual(self.make().count(" compile "), count, name)
        self.assertIn("2 passed, 0 failed", self.make("check"))

    def test_awkward_names(self):
        self.write("Makefile", "out.ir:\n\t$(HEDDLE) compile g.json -o $@ --depfile out.d\n-include out.d\n")
        for name in (
            "a b.npy",
            "#$x.npy",
            "c:é.npy",
            "lr=0.1/w.npy",
            "back\\ slash.npy",
            "$(error no).npy",
            "w[0].npy",
            "5%.npy",
        ):
            self.write("g.json", with_weights(self.write(name, f32(1))))
            self.make("-B")
            self.assertNotIn(" compile ", self.make(), name)
            self.change(name)
            self.assertIn(" compile ", self.make(), name)

    def test_a_source_may_go_away(self):
        self.write("Makefile", "out.ir:\n\t$(HEDDLE) compile g.json -o $@ --depfile out.d\n-include out.d\n")
        self.write("g.json", with_weights(self.write("old w.npy", f32(1))))
        self.make()
        self.assertEqual(self.read("out.d"), "out.ir: \\\n  g.json \\\n  old\\ w.npy\n\ng.json:\n\nold\\ w.npy:\n")
        (self.folder / "old w.npy").unlink()
        self.write("g.json", negation())
        self.assertIn(" compile ", self.make())

    def test_a_name_that_would_be_a_recipe_is_refused(self):
        self.write("g.json", with_weights(self.write("a;b.npy", f32(1))))
        message = "a depfile can't name 'a;b.npy', because Make has no way to spell it"
        self.refuses(message, "compile", "g.json", "-o", "out.ir", "--depfile", "out.d")

    def test_ninja(self):
        rule = f"rule heddle\n  command = {HEDDLE} compile $in -o $out --depfile $out.d\n  depfile = $out.d\n"
        self.write("build.ninja", rule + "build out.ir: heddle g.json\n")
        self.write("g.json", with_weights(self.write("a #$:b.npy", f32(1))))
        self.assertIn("[1/1]", self.call("ninja").stdout)
        self.assertIn("no work to do", self.call("ninja").stdout)
        self.change("a #$:b.npy")
        self.assertIn("[1/1]", self.call("ninja").stdout)


class Writes(Case):
    def setUp(self):
        super().setUp()
        self.write("g.json", with_weights(self.write("w.npy", np.ones(1 << 23, np.float32))))
        self.compile = ("compile", "g.json", "--target", "cpu", "-o", self.write("out/p", "old"))

    def assert_untouched(self):
        self.assertEqual((self.listing("out"), self.read("out/p")), (["p"], "old"))

    def stop_in_mid_write(self, process):
        """Whether the process is now stopped with part of its output written."""
        while process.poll() is None:
            with contextlib.suppress(OSError):
                for link in Path(f"/proc/{process.pid}/fd").iterdir():
                    if link.readlink().parent == self.folder.resolve() / "out" and link.stat().st_size > 0:
                        process.send_signal(signal.SIGSTOP)
                        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                        return link.exists() and (self.folder / "out/p").stat().st_size == len("old")
        return False

    def test_a_kill_in_mid_write(self):
        for number in (signal.SIGKILL, signal.SIGTERM):
            for _ in range(100):
                self.write("out/p", "old")
                with subprocess.Popen((HEDDLE, *self.compile), cwd=self.folder, env=self.env) as process:
                    caught = self.stop_in_mid_write(process) and self.listing("out") == ["p"]
                    if caught:
                        process.send_signal(number)
                    process.send_signal(signal.SIGCONT)
                if caught:
                    break
            self.assertEqual(process.returncode, -number)
            self.assert_untouched()

    def test_no_room(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

        self.fails(3, "heddle: error: cannot write 'out/p': File too large", *self.compile, preexec_fn=limit)
        self.assert_untouched()
        self.fails(
            3, "heddle: error: cannot write '/dev/full': No space left on device", *self.compile, "-o", "/dev/full"
        )
        with open("/dev/full", "wb") as full:
            self.fails(3, "heddle: error: cannot write standard output: No space left on device", "ops", stdout=full)

    def test_an_error_in_the_graph(self):
        self.write("g.json", "{")
        self.assertEqual(self.call(HEDDLE, *self.compile, "--depfile", "out/p.d").returncode, 2)
        self.assert_untouched()

    def test_a_closed_pipe(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        result = self.call(HEDDLE, "ops", stdout=writer)
        self.assertEqual((result.returncode, result.stderr), (-signal.SIGPIPE, ""))
        self.fails(
            3, "heddle: error: cannot write standard output: Broken pipe", "ops", stdout=writer, restore_signals=False
        )


class Terminal(Case):
    def on_terminal(self, *arguments, **env):
        screen, device = pty.openpty()
        self.call(HEDDLE, *arguments, stdout=device, stderr=device, env={"TERM": "xterm"} | env)
        text = os.read(screen, 1 << 16).decode()
        os.close(device)
        os.close(screen)
        return text

    def test_colour(self):
        self.assertIn("\033[1;31merror:\033[0m", self.on_terminal("rnu"))
        self.assertNotIn("\033", self.on_terminal("rnu", NO_COLOR="1"))
        self.assertNotIn("\033", self.on_terminal("rnu", TERM="dumb"))

    def test_no_program_is_written_to_it(self):
        self.assertIn("the output is binary", self.on_terminal("compile", self.write("g.json", negation()), "-o", "-"))

    def test_names_cannot_steer_it(self):
        self.assertEqual(self.ok("check", self.write("g.json", negation(y="\033[2J"))), "\\x1b[2J: f32[3]\n")


class Manuals(Case):
    def complete(self, *words):
        script = 'source <("$0" help --bash); COMP_WORDS=("$0" "$@") COMP_CWORD=$#; _heddle "$0" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        return self.call("bash", "-c", script, HEDDLE, *words).stdout.split()

    def test_completion(self):
        self.assertEqual(self.complete("c"), ["compile", "check"])
        self.assertEqual(self.complete("compile", "--de"), ["--depfile", "--device"])
        self.assertEqual(self.complete("compile", "--emit", "p"), ["ptx", "plan", "program"])
        self.assertEqual(self.complete("ops", "Softm"), ["Softmax", "SoftmaxCrossEntropyLoss"])
        self.assertEqual(self.complete("run", "g"), [])

    def test_the_manual_and_the_docs_name_every_flag(self):
        result = self.call("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", input=self.ok("help", "--man"))
        self.assertEqual(result.stderr, "")
        docs = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
        for command in self.complete("help", ""):
            for flag in self.complete(command, "-"):
                self.assertIn(flag, result.stdout)
                self.assertTrue(flag in docs, flag)


if __name__ == "__main__":
    main()
