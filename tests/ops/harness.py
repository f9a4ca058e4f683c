"""Shared by the tests that run folders of ONNX cases through `heddle test`."""

import argparse
import fnmatch
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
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
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    settings.intra_op_num_threads = 1  # With more, DynamicQuantizeLSTM quantises each thread's rows by their own range.
    return onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, feed)


def write_case(folder, model, data_sets, **tolerances):
    """Each data set is a list of inputs and a list of expected outputs."""
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    if tolerances:
        (folder / "case.json").write_text(json.dumps(tolerances))
    for number, (inputs, outputs) in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for kind, values in [("input", inputs), ("output", outputs)]:
            for n, value in enumerate(values):
                tensor = value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
                onnx.save_tensor(tensor, data / f"{kind}_{n}.pb")


def compare(cases):
    """Runs each (name, model, inputs by name, expected outputs or None for ONNX Runtime's). Returns the exit status."""
    options = arguments()
    with tempfile.TemporaryDirectory() as root:
        for name, model, feed, expected in cases:
            if fnmatch.fnmatch(name, options.only):
                data = (feed.values(), expected or run_onnx_runtime(model, feed))
                write_case(Path(root) / name, model, [data], rtol=1e-4, atol=1e-4)
        return run_cases(options, [root])
