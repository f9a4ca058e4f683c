"""Runs the binary, whose path is the first argument, in a fresh folder for each test."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

HEDDLE = str(Path(sys.argv[1]).resolve())
ROOT = Path(__file__).resolve().parents[2]
TRANSFORMER = ROOT / "examples/transformer"


def run_onnx_runtime(path, inputs):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)  # Errors only.
    return onnxruntime.InferenceSession(path).run(None, inputs)


def node(op, inputs, output, **attrs):
    return {"op": op, "inputs": inputs, "attrs": attrs, "outputs": [output]}


def negation(input_type="f32[3]", x="x", y="y"):
    return {"inputs": {x: input_type}, "nodes": [node("Neg", [x], y)], "outputs": [y]}


def f32(*values):
    return np.array(values, np.float32)


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.env = {
            key: value for key, value in os.environ.items() if not key.startswith(("HEDDLE_", "MAKE", "NO_COLOR"))
        }
        self.env |= {"HEDDLE_CACHE_DIR": str(self.cache), "HEDDLE_DEVICE": "cpu"}

    def write(self, name, content):
        """Saves text, bytes, an array, an ONNX message or JSON."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            np.save(path, content)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        elif hasattr(content, "SerializeToString"):
            path.write_bytes(content.SerializeToString())
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return name

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def load(self, name):
        return np.load(self.folder / name)

    def listing(self, name="."):
        return sorted(path.name for path in (self.folder / name).iterdir())

    def call(self, *command, env=None, **more):
        settings = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 900} | more
        return subprocess.run(command, env=self.env | (env or {}), encoding="utf-8", check=False, **settings)

    def ok(self, *arguments, **more):
        """The standard output of a command that must succeed and say nothing else."""
        result = self.call(HEDDLE, *arguments, **more)
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        return result.stdout

    def fails(self, code, message, *arguments, **more):
        result = self.call(HEDDLE, *arguments, **more)
        self.assertEqual((result.returncode, result.stderr), (code, message + "\n"))

    def refuses(self, message, *arguments, **more):
        self.fails(2, "heddle: error: " + message, *arguments, **more)


def main():
    unittest.main(argv=sys.argv[:1] + sys.argv[2:])
