"""What the GPU race can show without a GPU: ptxas takes each workload, and small ones are right on the emulator."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from harness import HEDDLE, ROOT, Case, main
from round_trip import assert_round_trip

os.environ["HEDDLE"] = HEDDLE
sys.path.append(str(ROOT / "bench"))
from racing import kinds, workloads

# Python runs this as it starts. It plants a fault in some of the race's processes, by peer and workload.
FAULTS = """
import os, sys, time

def never():
    time.sleep(1000)
    yield

def noisy(lines):
    for line in lines:
        os.write(1, b"a library's remark")
        yield line

match sys.orig_argv[2:6]:
    case ["racing.peers", "heddle", "emu", "softmax"]:
        os.abort()
    case ["racing.peers", "xla", "emu", "swiglu"]:
        time.sleep(1000)
    case ["racing.peers", "xla", "emu", "softmax"]:
        sys.stdin = never()
    case ["racing.peers", "eager", "emu", _]:
        sys.stdin = noisy(sys.stdin)
"""


class GpuWorkloads(Case):
    def test_none_spills_or_serialises_wgmma(self):
        for name, workload in workloads.SUITES["cuda"].items():
            if workload.kind == "train" or name.startswith("smollm2"):
                continue  # They take minutes to export, and half_llama_test.py has SmolLM2's kernels.
            workloads.export("cuda", name, self.folder)
            graph = kinds.step_of("cuda", workload.kind, self.folder)
            for target in ("sm_75", "sm_80", "sm_90a"):
                with self.subTest(name, target=target):
                    self.ok("compile", *graph, "--target", target, "-o", "model.cubin", "--check-spills")

    def test_the_small_forms_survive_import_and_export(self):
        for name, workload in workloads.SUITES["emu"].items():
            source = kinds.source_of(workload.kind, self.folder)
            if source.suffix == ".onnx":
                with self.subTest(name):
                    workloads.export("emu", name, self.folder)
                    assert_round_trip(self, source)


class Race(Case):
    def setUp(self):
        super().setUp()
        packed = self.call(ROOT / "scripts/gpu-bundle", "--binary", HEDDLE, "--stage", ".")
        self.assertEqual(packed.returncode, 0, packed.stderr)
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"

    def race(self, *arguments, **more):
        """What it printed, its exit status, and each contestant's."""
        result = self.call("heddle-gpu/race", "--device=emu", "--rounds=1", "--out=out", *arguments, **more)
        self.assertEqual(self.listing("out"), ["race.json", "race.log"], result.stderr)
        statuses = {
            name: {who: cell["status"] for who, cell in workload["contestants"].items()}
            for name, workload in json.loads(self.read("out/race.json"))["workloads"].items()
        }
        return result.stdout, result.returncode, statuses

    def test_small_workloads_match_pytorch_and_xla(self):
        output, status, statuses = self.race("--seconds=850")
        self.assertEqual(status, 0, output)
        self.assertEqual(list(statuses), list(workloads.SUITES["emu"]))
        self.assertEqual(statuses["attention"], dict.fromkeys(["heddle", "eager", "flash", "xla"], "ok"))

    def test_a_crash_and_a_hang_cost_one_cell_each(self):
        self.write("faults/sitecustomize.py", FAULTS)
        start, seconds = time.monotonic(), 120
        arguments = (f"--seconds={seconds}", "--peers=eager,xla", "softmax", "swiglu")
        output, status, statuses = self.race(*arguments, env={"PYTHONPATH": str(self.folder / "faults")})
        self.assertLess(time.monotonic() - start, seconds)
        self.assertEqual(status, 1)
        self.assertEqual(
            statuses,
            {
                "softmax": {
                    "heddle": f"killed by {signal.SIGABRT.name}",
                    "eager": "ok",
                    "xla": "it hung while it was timed",
                },
                "swiglu": {"heddle": "ok", "eager": "ok", "xla": "no time"},
            },
        )
        flags = f"--device=emu --out={self.folder.resolve()}/out-more --rounds=1 --seconds=120 --peers=eager,xla"
        self.assertIn(f"To go on: race {flags} swiglu\n", output)


if __name__ == "__main__":
    main()
