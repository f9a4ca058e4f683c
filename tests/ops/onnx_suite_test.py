"""Runs the backend tests that the onnx package installs, but for those that need what Heddle has no place for."""

import fnmatch
import sys
import tempfile
import warnings
from pathlib import Path

import onnx
from harness import arguments, run_cases, write_case
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests
from tensor_ports import tensor_type, with_tensor_ports

KNOWN_FAILURES = Path(__file__).parents[2] / "testdata/onnx-known-failures.txt"

DTYPES = set(TensorProto.DataType.values()) - {
    TensorProto.UNDEFINED,
    TensorProto.STRING,
    TensorProto.COMPLEX64,
    TensorProto.COMPLEX128,
}
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
OTHER_VALUES = ("TfIdf", "ImageDecoder")


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def is_in_scope(case):
    if "training_dropout" in case.name and "zero_ratio" not in case.name:
        return False
    graph = (case.model or onnx.load(Path(case.model_dir) / "model.onnx")).graph
    if any(tensor_type(value.type).elem_type not in DTYPES for value in [*graph.input, *graph.output]):
        return False
    return not any(
        node.domain not in ("", "ai.onnx")
        or node.op_type in RANDOM
        or any(word in node.op_type for word in OTHER_VALUES)
        for node in nodes_of(graph)
    )


def chosen_cases(suite, pattern):
    with warnings.catch_warnings(action="ignore"):  # NumPy warns of the overflows that the cases are about.
        every = [case for case in load_model_tests(kind=suite) if fnmatch.fnmatch(case.name, pattern)]
    chosen = [case for case in every if is_in_scope(case)]
    print(f"{suite}: {len(chosen)} of {len(every)} are in scope", flush=True)
    return chosen


def write_node_cases(root, pattern):
    """The package holds these as the code that makes them, and the `simple` cases as files."""
    for case in chosen_cases("node", pattern):
        # The usual absolute tolerance of 1e-7 would hide what the cases about tiny values test, so they ask for none.
        # Their "expanded" twins can't all meet that, as some spell LogSoftmax with a Log of a sum that rounds to 1.
        is_strict = case.atol == 0 and "_expanded" not in case.name
        model, data_sets = with_tensor_ports(case.model, case.data_sets)
        write_case(root / case.name, model, data_sets, **({"atol": 0} if is_strict else {}))


def main():
    options = arguments()
    with tempfile.TemporaryDirectory() as root:
        write_node_cases(Path(root), options.only)
        simple = [case.model_dir for case in chosen_cases("simple", options.only)]
        return run_cases(options, [root, *simple], "--known-failures", KNOWN_FAILURES)


if __name__ == "__main__":
    sys.exit(main())
