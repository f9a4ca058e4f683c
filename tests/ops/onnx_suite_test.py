"""Runs the backend tests that the onnx package installs, but for those that need what Heddle has no place for."""

import fnmatch
import sys
from pathlib import Path

import onnx
from harness import arguments, run_cases
from onnx import TensorProto

DATA = Path(onnx.__file__).parent / "backend/test/data"
SUITES = ["node", "simple", "pytorch-converted", "pytorch-operator"]
KNOWN_FAILURES = Path(__file__).parents[2] / "testdata/onnx-known-failures.txt"

DTYPES = {
    getattr(TensorProto, name)
    for name in [
        "BOOL",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT16",
        "UINT32",
        "UINT64",
        "FLOAT16",
        "BFLOAT16",
        "FLOAT",
        "DOUBLE",
    ]
}
DYNAMIC_SHAPES = {"Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "Unique"}
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
OTHER_VALUES = ("Sequence", "Optional", "TfIdf")


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def is_in_scope(folder):
    if "training_dropout" in folder.name and "zero_ratio" not in folder.name:
        return False
    graph = onnx.load(folder / "model.onnx").graph
    if any(value.type.tensor_type.elem_type not in DTYPES for value in [*graph.input, *graph.output]):
        return False
    return not any(
        node.domain not in ("", "ai.onnx")
        or node.op_type in DYNAMIC_SHAPES | RANDOM
        or (node.op_type != "ReverseSequence" and any(word in node.op_type for word in OTHER_VALUES))
        for node in nodes_of(graph)
    )


def main():
    options = arguments()
    folders = []
    for suite in SUITES:
        every = sorted(path for path in (DATA / suite).iterdir() if fnmatch.fnmatch(path.name, options.only))
        chosen = [folder for folder in every if is_in_scope(folder)]
        print(f"{suite}: {len(chosen)} of {len(every)} are in scope", flush=True)
        folders += chosen
    return run_cases(options, folders, "--known-failures", KNOWN_FAILURES)


if __name__ == "__main__":
    sys.exit(main())
