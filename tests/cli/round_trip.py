"""Takes a model through `import` and `export`, for the tests that have real models at hand."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx


def results(path, inputs):
    """With its own rewrites off, ONNX Runtime computes the graph as written."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, settings)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def input_dims(path):
    """Exporters spell a dim with no name in several ways."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    return {
        port.name: [dim.dim_param.strip("?") or max(dim.dim_value, 0) for dim in port.type.tensor_type.shape.dim]
        for port in graph.input
        if port.name not in weights
    }


def assert_round_trip(case, model, inputs=None, is_checked=True):
    """ONNX Runtime must give the original's bits. Without inputs, as for a dtype that it lacks, Heddle must. It is not
    `is_checked` if the original has an op that ONNX's checker doesn't know. Returns the size of the exported files."""
    model = case.folder / model
    with tempfile.TemporaryDirectory() as folder:
        graph, exported = Path(folder) / "graph.json", Path(folder) / "exported.onnx"
        case.ok("import", model, "-o", graph)
        case.ok("export", graph, "-o", exported)
        if is_checked:
            onnx.checker.check_model(exported, full_check=True)
        else:
            case.assertRaisesRegex(Exception, "No Op registered", onnx.checker.check_model, model)
        case.assertEqual(input_dims(exported), input_dims(model))
        if inputs is None:
            case.ok("run", model, "--random=0", "-o", f"{folder}/expected")
            case.ok(
                "run",
                exported,
                "--random=0",
                f"--expect={folder}/expected",
                "--rtol=0",
                "--atol=0",
                "-o",
                f"{folder}/found",
            )
        else:
            np.testing.assert_equal(results(exported, inputs), results(model, inputs))
        return sum(path.stat().st_size for path in Path(folder).glob("exported.*"))
