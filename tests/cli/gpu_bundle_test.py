"""The GPU bundle's `run`, from the packed archive. Faults are planted by a script that stands in for the binary."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from harness import HEDDLE, ROOT, Case, main

PACKED = Path()

# It shows the emulator as one H100, so that `run` takes the paths that it takes on a GPU.
AS_GPU = """
[[ $1 == devices ]] && echo 'cuda:0  NVIDIA H100, sm_90a, 132 multiprocessors, 80 GB' && exit
set -- "${@/#cuda/emu}"
"""
CLEAN = "ERROR SUMMARY: 0 errors"


def setUpModule():
    global PACKED
    folder = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    archive = folder / "heddle-gpu.tar.xz"
    subprocess.run([ROOT / "scripts/gpu-bundle", "--binary", HEDDLE, "--archive", archive], check=True)
    subprocess.run(["tar", "-C", folder, "-xf", archive], check=True)
    PACKED = folder / "heddle-gpu"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


class Bundle(Case):
    def setUp(self):
        super().setUp()
        self.bundle = PACKED
        self.env["HEDDLE_CACHE_DIR"] = str(PACKED / "cache")

    def script(self, name, text):
        (self.folder / self.write(name, "#!/usr/bin/env bash\n" + text)).chmod(0o755)

    def plant(self, text):
        """Makes a bundle whose binary first runs these lines of bash."""
        self.bundle = self.folder / "planted"
        shutil.copytree(PACKED, self.bundle, ignore=shutil.ignore_patterns("heddle", "cache"), dirs_exist_ok=True)
        self.script("planted/heddle", f'heddle={PACKED}/heddle\n{text}\nexec $heddle "$@"\n')

    def command(self, *arguments):
        # -S hides every package but the standard library.
        return [sys.executable, "-S", self.bundle / "run", "--out", "out", *arguments]

    def run_bundle(self, status, *arguments):
        result = self.call(*self.command(*arguments))
        self.assertEqual((result.returncode, result.stderr), (status, ""), result.stdout)
        self.assertEqual(self.listing("out"), ["run.json", "run.log"])
        self.printed = result.stdout
        return self.report()

    def report(self):
        return json.loads(self.read("out/run.json"))

    def verdicts(self):
        return {name: case["result"] for name, case in self.report()["cases"].items()}


class Everything(Bundle):
    def test_every_config_is_ok_on_the_emulator(self):
        report = self.run_bundle(0, "--device", "emu", "--seconds", "850")
        sources = "".join(path.read_text() for path in (ROOT / "codegen/gpu").rglob("*.cpp"))
        table = re.findall(r'\{"([a-z0-9-]+)", ', sources)
        self.assertIn("plain", table)
        self.assertEqual(report["configs"], dict.fromkeys(table, "ok"))
        others = {name.partition("/")[0] for name, verdict in self.verdicts().items() if verdict != "ok"}
        self.assertEqual(others, {"pytorch", "memcheck", "racecheck", "synccheck"})
        self.assertIn("Skipped memcheck racecheck synccheck: compute-sanitizer needs a GPU", self.printed)

    def test_an_older_gpu_skips_hoppers_configs(self):
        report = self.run_bundle(0, "emu:sm_80", "configs/gather-*", "configs/vectors")
        self.assertEqual(report["configs"].pop("vectors"), "ok")
        self.assertEqual(set(report["configs"].values()), {"skipped: it needs sm_90a"})

    def test_an_unknown_name_is_refused(self):
        result = self.call(*self.command("emu", "config"))
        message = "run: error: no case or group is named 'config'; --list prints the names\n"
        self.assertEqual((result.returncode, result.stderr), (2, message))


class Faults(Bundle):
    def test_a_new_config_that_nothing_reaches_fails(self):
        self.plant("""
            [[ $* == *--schedule=?* ]] && $heddle "$@" 2>&1 | sed 's/$/, novel-8, transpose-never/' && exit
            set -- "${@/#transpose-never/gather-64x64}"
        """)
        configs = self.run_bundle(1, "emu", "configs/novel-8", "configs/transpose-never")["configs"]
        self.assertRegex(configs["novel-8"], "^not reached: no family")
        self.assertRegex(configs["transpose-never"], "^not reached: the kernels took transpose")

    def test_the_tolerances_notice_one_wrong_term(self):
        # The device gets graphs that lack the last term of a sum, or attention's last key.
        self.plant(r"""
            if [[ $1 == run && $* == *'--device emu'* ]]; then
              sed -e 's/sum(k: a\[i, k\]/sum(k < 583: a[i, k]/; s/sum(k: w\[j, k\]/sum(k < 2055: w[j, k]/' \
                  -e 's/"wide.v"]/"wide.v", null, null, null, [269, 269]]/' "$2" >"$2.$$.json"
              set -- run "$2.$$.json" "${@:3}"
            fi
        """)
        parts = {"wgmma-64x64/ragged": "biased", "row-32/ragged": "vector", "attention-mma-64x64/ragged-bf16": "wide"}
        cases = self.run_bundle(1, "emu", *(f"configs/{name}" for name in parts))["cases"]
        for name, part in parts.items():
            self.assertRegex(cases[f"configs/{name}"]["detail"], f"output '{part}': .* elements differ")

    def test_bits_notice_tensor_cores_that_add_another_way(self):
        # The device says that it is an H100, but it has the tensor cores of sm_89.
        self.plant('set -- "${@/#cuda/emu:sm_89}"' + AS_GPU)
        cases = self.run_bundle(1, "bits/mma*", "foreign/triton-mma")["cases"]
        self.assertEqual(
            self.verdicts(),
            {"foreign/triton-mma": "ok", "bits/mma": "failed", "bits/mma-int8": "ok", "bits/mma-fp8": "failed"},
        )
        self.assertRegex(cases["bits/mma"]["detail"], "output 'mma_f16': .* elements differ")

    def test_a_hang_and_a_crash_cost_one_case_each(self):
        self.plant(f"""
            [[ $* == run*'--schedule vectors'* && $(<"$2") == *aligned* ]] && kill -SEGV $$
            if [[ $* == run*'--schedule transpose'* && $(<"$2") == *aligned* ]]; then
              sleep 1000 & echo $! >{self.folder}/pid; wait
            fi
        """)
        report = self.run_bundle(1, "emu", "--timeout", "8", "configs/vectors", "configs/transpose", "runtime/replay")
        self.assertRegex(report["configs"]["vectors"], r"^ended by a signal \(Segmentation fault\)")
        self.assertRegex(report["configs"]["transpose"], r"^killed after \d+ s")
        self.assertEqual(report["counts"], {"ok": 3, "failed": 2})
        self.assertFalse(is_alive(int(self.read("pid"))))

    def test_the_deadline_is_kept_and_the_rest_can_be_run_later(self):
        self.plant("[[ $* == run*'--schedule transpose'* ]] && sleep 1000")
        start = time.monotonic()
        chosen = ("runtime/replay", "configs/transpose", "golden/cases/classifier")
        report = self.run_bundle(3, "emu", "--seconds", "8", "--jobs", "1", *chosen)
        self.assertLess(time.monotonic() - start, 8)
        self.assertEqual(report["configs"], {"transpose": "no time"})
        self.assertEqual(report["cases"]["runtime/replay"]["result"], "ok")
        self.assertEqual(report["remaining"], list(chosen[1:]))

        self.bundle = PACKED
        advice = shlex.split(self.printed.splitlines()[-1].replace("ANOTHER-FOLDER", "out"))
        self.assertEqual(self.run_bundle(0, *advice[1:])["counts"], {"ok": 3})

    def test_results_are_written_as_they_come_and_a_signal_ends_the_run(self):
        self.plant(f"[[ $1 == test ]] && echo $$ >{self.folder}/pid && exec sleep 1000")
        command = self.command("emu", "--jobs", "1", "--seconds", "60", "runtime/replay", "golden/cases/classifier")
        with subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=subprocess.DEVNULL) as child:
            while child.poll() is None and not ((self.folder / "pid").exists() and "ok" in self.verdicts().values()):
                time.sleep(0.05)
            child.send_signal(signal.SIGTERM)
            self.assertEqual(child.wait(10), 3)
        self.assertEqual(self.verdicts(), {"runtime/replay": "ok", "golden/cases/classifier": "no time"})
        self.assertFalse(is_alive(int(self.read("pid"))))


class Sanitizer(Bundle):
    def install(self, **reports):
        """A stand-in for compute-sanitizer, which runs the program and then prints each tool's lines."""
        self.plant(AS_GPU)
        self.env["CUDA_HOME"] = str(self.folder)
        cases = "".join(f"{tool}) printf '========= %s\\n' {shlex.join(lines)} ;;\n" for tool, lines in reports.items())
        self.script(
            "bin/compute-sanitizer",
            f"""tool=$2; while [[ $1 == --* ]]; do shift 2; done
            echo ========= COMPUTE-SANITIZER; "${{@/#cuda/emu}}" || exit; case $tool in {cases} esac""",
        )

    def test_findings_fail_their_config(self):
        race = ["Warning: Race reported between Write access", "RACECHECK SUMMARY: 1 hazard displayed"]
        self.install(memcheck=[CLEAN], racecheck=race, synccheck=["Nothing."])
        report = self.run_bundle(1, "*/transpose/ragged", "runtime/nccl")
        self.assertEqual(
            [(name.partition("/")[0], case["result"], case["detail"]) for name, case in report["cases"].items()],
            [
                ("runtime", "skipped", "NCCL needs two GPUs, and there is one"),
                ("configs", "ok", "3 of 3 kernels took it"),
                ("memcheck", "ok", "3 of 3 kernels took it"),
                ("racecheck", "failed", f"exit status 0: {race[1]}; the first: {race[0]}"),
                ("synccheck", "failed", "exit status 0: the sanitizer printed no summary"),
            ],
        )
        self.assertIn("Race reported", report["configs"]["transpose"])
        self.assertIn("Skipped runtime: NCCL needs two GPUs", self.printed)

    def test_every_kind_of_case_runs_under_it(self):
        self.install(memcheck=[CLEAN])
        report = self.run_bundle(0, "memcheck/runtime", "memcheck/foreign", "memcheck/golden")
        others = [name for name, verdict in self.verdicts().items() if verdict != "ok"]
        self.assertEqual(others, ["memcheck/golden/cases/sharded-mlp"])
        watched = re.findall(r"^\$ \S+/compute-sanitizer --tool memcheck", self.read("out/run.log"), re.MULTILINE)
        self.assertGreater(len(watched), report["counts"]["ok"])

    def test_one_that_does_not_work_is_skipped_aloud(self):
        self.install(memcheck=["Error: Device not supported.", "ERROR SUMMARY: 1 error"])
        self.assertEqual(self.run_bundle(0, "*/transpose/ragged")["configs"], {"transpose": "ok"})
        self.assertIn("compute-sanitizer doesn't work here: Error: Device not supported", self.printed)


if __name__ == "__main__":
    main()
