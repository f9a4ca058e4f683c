"""Builds models of one of ONNX Runtime's own ops, and compares Heddle with ONNX Runtime on them."""

import fnmatch
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from harness import arguments, run_cases, run_onnx_runtime, write_case
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(1)


def reals(*shape, dtype=np.float32):
    return RANDOM.uniform(-1, 1, shape).astype(dtype)


def whole(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, shape).astype(dtype)


@dataclass
class Constant:
    """An operand that is an initializer, as weights are."""

    value: np.ndarray


@dataclass
class Named:
    """An input whose dims have names, such as "batch,tokens,8". `dims` gives them ranges."""

    value: np.ndarray
    dims: str


@dataclass
class Case:
    model: onnx.ModelProto
    feed: dict
    expected: list | None  # None for ONNX Runtime's outputs.
    refusal: str | None  # A part of the error that Heddle must give.
    settings: dict  # For case.json.


def declared(name, operand):
    value = np.asarray(operand.value if isinstance(operand, Named) else operand)
    dims = [int(d) if d.isdigit() else d for d in operand.dims.split(",")] if isinstance(operand, Named) else value.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), dims), value


def case(op, *operands, outputs=1, expected=None, refusal=None, dims=None, tolerance=1e-4, **attributes):
    """An operand is an array, a Constant, a Named, or None if it is absent. `outputs` is a count, or a flag for each."""
    names = ["" if operand is None else f"x{n}" for n, operand in enumerate(operands)]
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{n}" if is_wanted else "" for n, is_wanted in enumerate(wanted)]
    inputs, weights, feed = [], [], {}
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, Constant):
            weights.append(numpy_helper.from_array(np.asarray(operand.value), name))
        elif name:
            info, feed[name] = declared(name, operand)
            inputs.append(info)
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], op, inputs, [helper.make_empty_tensor_value_info(y) for y in results if y], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    settings = {"rtol": tolerance, "atol": tolerance, "flags": [f"--dim={n}={span}" for n, span in (dims or {}).items()]}
    return Case(helper.make_model(graph, ir_version=10, opset_imports=opsets), feed, expected, refusal, settings)


def heddle_on(heddle, item, *words):
    """Runs a command on the case's model, with its ranges."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(item.model, Path(folder) / "model.onnx")
        command = [Path(heddle).resolve(), words[0], "model.onnx", *item.settings["flags"], *words[1:]]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def is_refused(heddle, name, item):
    result = heddle_on(heddle, item, "check")
    if result.returncode == 2 and item.refusal in result.stderr.partition("\n")[0]:
        return True
    print(f"FAIL {name}: expected an error with {json.dumps(item.refusal)}, found {result.stderr or 'none'}")
    return False


def check(*families):
    """Each family is a function that yields cases, which are named FAMILY-NUMBER. Returns the exit status."""
    options, status = arguments(), 0
    cases = {f"{family.__name__}-{n}": item for family in families for n, item in enumerate(family())}
    with tempfile.TemporaryDirectory() as root:
        for name in fnmatch.filter(cases, options.only):
            item = cases[name]
            if item.refusal:
                status |= not is_refused(options.heddle, name, item)
                continue
            data = (item.feed.values(), item.expected or run_onnx_runtime(item.model, item.feed))
            write_case(Path(root) / name, item.model, [data], **item.settings)
        return status | (run_cases(options, [root]) if any(Path(root).iterdir()) else 0)
