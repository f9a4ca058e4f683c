"""Checks that bench/ops.py covers every built-in op, and that it runs and compares. No time is judged."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.insert(0, str(BENCH))

from operators.catalog import CASES, LEFT_OUT
from operators.contest import Disagreement, Times, check
from ops import misses

HEDDLE = sys.argv.pop(1)


def benchmark(*arguments):
    command = [sys.executable, "-B", BENCH / "ops.py", "--threads=1", *arguments]
    return subprocess.run(command, env={**os.environ, "HEDDLE": HEDDLE}, capture_output=True, text=True, check=False)


class Benchmark(unittest.TestCase):
    def test_each_op_has_a_case_or_a_reason(self):
        listing = subprocess.run([HEDDLE, "ops"], capture_output=True, text=True, check=True).stdout
        ops, timed = {line.split()[0] for line in listing.splitlines()}, {case.op for case in CASES}
        # ONNX Runtime's own ops are made of the others, and are timed in whole models.
        ops = {op for op in ops if not op.startswith("com.microsoft.")} - {"SimplifiedLayerNormalization"}
        self.assertEqual(timed | set(LEFT_OUT), ops, "add a case to bench/operators, or a reason to its catalog.py")
        self.assertEqual(timed & set(LEFT_OUT), set())

    def test_it_runs_the_ops_that_are_named(self):
        result = benchmark("Neg")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertRegex(result.stdout, r"\nNeg( +[\d.]+){11}\n\nOf 1 cases, 0 failed")

    def test_growth_is_excused_only_near_the_time_of_a_plain_copy(self):
        usual = Times(heddle=0.05, peer=1, compiling=10, copying=0.05)
        for copying, expected in [(1, []), (0.5, ["takes 30 times as long for 10 times the job"])]:
            large = Times(heddle=1.5, peer=10, compiling=10, copying=copying)
            self.assertEqual(list(misses(CASES[0], usual, large)), expected)

    def test_it_says_why_an_op_has_no_case(self):
        self.assertIn("heddle.Print has no case: ONNX Runtime lacks it", benchmark("heddle.Print").stderr)

    def test_results_that_differ_are_refused(self):
        reals, whole = np.linspace(0, 1, 10000), np.arange(10000)
        check("y", reals + 1e-6, reals, "values")
        check("y", whole + 1, whole, "within one")
        check("y", reals[::-1], reals, "distribution")
        for found, expected, agreement in [
            (reals + 0.01, reals, "values"),
            (reals * np.nan, reals, "values"),
            (reals[None], reals, "values"),
            (whole + 1, whole, "values"),
            (whole + 2, whole, "within one"),
            (reals**2, reals, "distribution"),
        ]:
            with self.assertRaises(Disagreement):
                check("y", found, expected, agreement)


if __name__ == "__main__":
    unittest.main()
