"""Shared by the tests that run folders of ONNX cases through `heddle test`."""

import argparse
import fnmatch
import json
import subprocess
import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnx import numpy_helper


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("heddle", help="the binary")
    parser.add_argument("devices", help="separated by commas")
    parser.add_argument("only", nargs="?", default="*", help="a pattern for the cases' names")
    return parser.parse_args()


def run_cases(options, folders, *flags):
    """Returns the exit status. Compiled kernels are not cached, since that would fill the user's cache."""
    command = [options.heddle, "test", *map(str, folders), "--device", options.devices, "--no-cache", *flags]
    return subprocess.run(command, check=False).returncode


def run_onnx_runtime(model, feed):
    """With its own rewrites off, so that it computes the graph as written."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, feed)


def write_case(folder, model, feed, expected):
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    (folder / "case.json").write_text(json.dumps({"rtol": 1e-4, "atol": 1e-4}))
    for kind, values in [("input", feed.values()), ("output", expected)]:
        for n, value in enumerate(values):
            onnx.save_tensor(numpy_helper.from_array(value), data / f"{kind}_{n}.pb")


def compare(cases):
    """Runs each (name, model, inputs by name, expected outputs or None for ONNX Runtime's). Returns the exit status."""
    options = arguments()
    with tempfile.TemporaryDirectory() as root:
        for name, model, feed, expected in cases:
            if fnmatch.fnmatch(name, options.only):
                write_case(Path(root) / name, model, feed, expected or run_onnx_runtime(model, feed))
        return run_cases(options, [root])
