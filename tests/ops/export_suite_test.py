"""Takes ONNX's node tests through import and export. ONNX's checker must pass each, and ONNX Runtime must give the
original's results. Where it can't run the original, Heddle must get the case's stored results from the export."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import arguments, write_case
from onnx_suite_test import KNOWN_FAILURES, chosen_cases
from tensor_ports import with_tensor_ports

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
import onnxruntime


def results(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {port.name: value for port, value in zip(session.get_inputs(), inputs, strict=True)})


def check(heddle, folder, inputs):
    """Says who vouched for the exported model."""
    original, graph, exported = (str(folder / name) for name in ("model.onnx", "graph.json", "exported.onnx"))
    for command in (["import", original, "-o", graph], ["export", graph, "-o", exported]):
        done = subprocess.run([heddle, *command], capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
    onnx.checker.check_model(exported, full_check=True)
    try:
        expected = results(original, inputs)
    except Exception:  # noqa: BLE001 (It has several kinds of error for an op, a dtype or an opset that it lacks.)
        os.replace(exported, original)
        return "its stored results"
    for actual, wanted in zip(results(exported, inputs), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    (folder / "model.onnx").unlink()
    return "ONNX Runtime"


def main():
    options = arguments()
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as root:

        def attempt(case):
            model, data_sets = with_tensor_ports(case.model, case.data_sets)
            write_case(Path(root) / case.name, model, data_sets)
            inputs = [
                onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
                for value in data_sets[0][0]
            ]
            try:
                return check(options.heddle, Path(root) / case.name, inputs)
            except Exception as error:  # noqa: BLE001 (Every failure is counted.)
                print(f"{case.name}: {str(error).strip()[:300]}", flush=True)
                return "failed"

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            counts = Counter(pool.map(attempt, chosen_cases("node", options.only)))
        print(dict(counts), flush=True)
        rest = [options.heddle, "test", root, "--device", options.devices, "--known-failures", KNOWN_FAILURES]
        return subprocess.run(rest, check=False).returncode or counts["failed"]


if __name__ == "__main__":
    sys.exit(min(main(), 1))
