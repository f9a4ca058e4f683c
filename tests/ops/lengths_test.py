"""Lengths that depend on data. Each model is compiled once, without its inputs, and then runs on several."""

import fnmatch
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from harness import arguments, run_onnx_runtime

RANDOM = np.random.default_rng(3)
TARGETS = {"cpu": "cpu", "emu": "sm_90a"}


@dataclass
class Case:
    name: str
    inputs: str  # These and the body are in ONNX's text syntax. Values whose names start with y are the outputs.
    body: str
    feeds: Sequence[Sequence]
    flags: Sequence[str] = ()
    failures: Sequence[tuple[Sequence, str]] = ()  # Feeds that must fail the run, each with a part of its message.

    def model(self):
        text = f'<ir_version: 10, opset_import: ["": 21]> g ({self.inputs}) => () {{ {self.body} }}'
        model = onnx.parser.parse_model(text)
        outputs = [value for node in model.graph.node for value in node.output if value.startswith("y")]
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
        return model


def reals(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def selections():
    # The lengths lie on both sides of a block's, and the sparse masks leave whole blocks empty.
    shares = [(1500, 0.5), (0, 0), (1, 1), (700, 0), (256, 1), (1500, 0.002), (257, 0.9)]
    yield Case(
        "compaction",
        "float[n,3] x, bool[n] keep",
        "top = Constant<value_float=0.99>() high = Greater(x, top) y0 = NonZero(high) y1 = Compress<axis=0>(x, keep)",
        [(reals(n, 3), RANDOM.random(n) < share) for n, share in shares],
        ["--dim", "n=0..1500"],
    )
    yield Case(
        "unique",
        "int64[n,2] x",
        "y0, y1, y2, y3 = Unique<sorted=0>(x) y4, y5, y6, y7 = Unique<axis=0>(x)",
        [[RANDOM.integers(-limit, limit, (n, 2))] for n, limit in [(200, 5), (1, 1), (200, 1000), (33, 1)]],
        ["--dim", "n=1..200"],
    )

    def detections(spread, least_score):
        corners = RANDOM.uniform(0, spread, (2, 300, 2))
        return (
            np.concatenate([corners, corners + RANDOM.uniform(8, 12, corners.shape)], 2),
            reals(2, 3, 300),
            least_score,
        )

    # Far apart, the best few boxes suffice. Crowded, they don't.
    yield Case(
        "suppression",
        "float[2,300,4] boxes, float[2,3,300] scores, float least",
        """most = Constant<value_int=12>() overlap = Constant<value_float=0.3>()
           y = NonMaxSuppression(boxes, scores, most, overlap, least)""",
        [detections(500, -1), detections(12, 0), detections(12, 2), detections(30, 0.99)],
    )


def computed_shapes():
    yield Case(
        "slice-and-pad",
        "float[5,7] x, int64[1] start, int64[1] stop, int64[1] axis, int64[1] step, int64[2] pads",
        'y0 = Slice(x, start, stop, axis, step) y1 = Pad<mode="edge">(x, pads, , axis)',
        [
            (reals(5, 7), [1], [4], [0], [1], [2, 0]),
            (reals(5, 7), [-1], [-99], [-1], [-2], [-3, 4]),
            (reals(5, 7), [3], [3], [1], [1], [0, 0]),
        ],
        ["--bound", "y1=12"],
        [((reals(5, 7), [0], [1], [2], [1], [0, 0]), "out of"), ((reals(5, 7), [0], [1], [1], [1], [3, 3]), "--bound")],
    )
    # The first piece is too long, which must be found before it is read.
    yield Case(
        "split",
        "float[n] x, int64[2] cuts",
        "y0, y1 = Split(x, cuts)",
        [(reals(5), [2, 3]), (reals(64), [64, 0])],
        ["--dim", "n=1..64"],
        [((reals(2), [9, 1]), "found at least"), ((reals(2), [1, 9]), "to add up to")],
    )
    yield Case(
        "a-first-row-that-may-be-missing",
        "float[n,3] x, bool[n] keep, float[m,3] z",
        """zero = Constant<value_ints=[0]>() one = Constant<value_ints=[1]>() kept = Compress<axis=0>(x, keep)
           first = Slice(x, zero, one) y0 = Sub(x, first) y1 = Mul(first, z)
           best = Slice(kept, zero, one) y2 = Sub(best, kept) shape = Shape(kept) y3 = Expand(best, shape)""",
        [
            (reals(4, 3), [0, 1, 1, 1], reals(2, 3)),
            (reals(0, 3), [], reals(0, 3)),
            (reals(1, 3), [0], reals(5, 3)),
        ],
        ["--dim", "n=0..9", "--dim", "m=0..5"],
    )
    yield Case(
        "range-to-reshape",
        "int64 n, int64[1] k, int64[1] times, int64[2] shape",
        """first = Constant<value_int=3>() step = Constant<value_int=2>() y0 = Range(first, n, step)
           y1, y2 = TopK(y0, k) y3 = Tile(y1, times) y4 = Reshape<allowzero=1>(y3, shape) y5 = Expand(n, shape)""",
        [(40, [6], [2], [3, 4]), (3, [0], [2], [0, 5]), (4, [1], [1], [1, 1])],
        [flag for value in ("y0", "y3", "y5") for flag in ("--bound", f"{value}=20")],
    )


def control_flow():
    yield Case(
        "scan-outputs-of-a-while",
        "float[2] x, bool starts",
        """half = Constant<value_float=0.5>()
           y0, rows = Loop(, starts, x) <body = halve (int64 i, bool going, float[2] v)
                                          => (bool more, float[2] next, float[2] row) {
             next = Mul(v, half) top = ReduceMax<keepdims=0>(next) more = Greater(top, half) row = Neg(next) }>
           y1 = Concat<axis=0>(rows, rows) y2 = Shape(rows)""",
        [([2, 100], True), ([2, 100], False), ([0, 0], True)],
        ["--bound", "rows=8"],
        [(([2, 1000], True), "--bound")],
    )
    yield Case(
        "a-measured-length-that-is-carried",
        "float[5] x, float[1] sum, int64 trips",
        """one = Constant<value_ints=[1]>()
           y0, y1 = Loop(trips, , sum) <body = add (int64 i, bool going, float[1] before)
                                          => (bool more, float[?] after, float[?] row) {
             start = Reshape(i, one) stop = Add(start, one) piece = Slice(x, start, stop)
             after = Add(before, piece) row = Neg(after) more = Identity(going) }>""",
        [(reals(5), [1], 4)],
        ["--bound", "y1=8"],
        [((reals(5), [1], 6), "must keep its type")],
    )
    # The body could not crop so short an x, but it never runs.
    yield Case(
        "a-loop-that-does-not-start",
        "float[n] x, int64 trips, bool starts",
        """crop = Constant<value_ints=[-2,0]>() zero = Constant<value_ints=[0]>()
           rows = Loop(trips, starts) <body = f (int64 i, bool going) => (bool more, float[?] row) {
             row = Pad(x, crop) more = Identity(going) }>
           sums = ReduceSum<keepdims=0>(rows, zero) y = Concat<axis=0>(sums, x)""",
        [(reals(5), 2, True), (reals(1), 0, True)],
        ["--dim", "n=0..9", "--bound", "rows=4"],
    )
    yield Case(
        "branches-of-two-sizes",
        "float[n,3] x, bool c",
        """rows = Constant<value_ints=[0]>()
           y0 = If(c) <then_branch = a () => (float[?,3] twice) { twice = Concat<axis=0>(x, x) },
                       else_branch = b () => (float[?,3] top) { top = ReduceSum(x, rows) }>
           y1 = Softmax<axis=0>(y0)""",
        [(reals(9, 3), True), (reals(4, 3), False), (reals(1, 3), True)],
        ["--dim", "n=1..9"],
    )
    # Cropping requires n >= 1, so only in its own branch is n - 1 the same as the slice's length.
    yield Case(
        "branches-that-agree-at-some-sizes",
        "float[n] x, bool c",
        """crop = Constant<value_ints=[-1,0]>() start = Constant<value_ints=[1]>() end = Constant<value_ints=[99]>()
           y = If(c) <then_branch = a () => (float[?] cropped) { cropped = Pad(x, crop) },
                      else_branch = b () => (float[?] rest) { rest = Slice(x, start, end) }>""",
        [(reals(5), True), (reals(5), False), (reals(0), False)],
        ["--dim", "n=0..9"],
    )
    yield Case(
        "an-ill-typed-branch",
        "float[n,m] x, bool c",
        """w = Constant<value_floats=[1.0, 2.0]>()
           y = If(c) <then_branch = a () => (float[?,?] fine) { fine = Neg(x) },
                      else_branch = b () => (float[?,?] wrong) { wrong = Add(x, w) }>""",
        [(reals(4, 3), True)],
        ["--dim", "n=1..9", "--dim", "m=3"],
        [((reals(4, 3), False), "don't broadcast")],
    )


def kernels():
    yield Case(
        "attention-with-empty-heads",
        "float[2,16,d] q, float[2,d,16] k, float[2,16,w] v",
        "scores = MatMul(q, k) weights = Softmax(scores) y = MatMul(weights, v)",
        [(reals(2, 16, d), reals(2, d, 16), reals(2, 16, w)) for d, w in [(8, 8), (0, 8), (3, 0)]],
        ["--dim", "d=0..16", "--dim", "w=0..16"],
    )
    # These share one ranged kernel, and the longer ones need more than one block.
    pieces = (
        f"""start{i} = Constant<value_ints=[{i}]>() end{i} = Constant<value_ints=[{i + 2 + 40 * i * i}]>()
            piece{i} = Slice(x, start{i}, end{i}) y{i} = Exp(piece{i})"""
        for i in range(36)
    )
    yield Case("look-alikes-of-many-blocks", "float[50000] x", " ".join(pieces), [[reals(50000)]])


def faults_of(case, heddle, device, folder):
    def call(*command):
        return subprocess.run([heddle, *command], cwd=folder, capture_output=True, text=True, check=False)

    def run(values, *flags):
        np.savez(folder / "inputs.npz", **named(values))
        return call("run", "m.heddle", "--device", device, "-i", "inputs.npz", "-o", "out.safetensors", *flags)

    def named(values):
        dtypes = (onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in model.graph.input)
        return {i.name: np.asarray(v, t) for i, v, t in zip(model.graph.input, values, dtypes, strict=True)}

    model = case.model()
    onnx.save(model, folder / "m.onnx")
    compiled = call("compile", "m.onnx", "--target", TARGETS[device], "-o", "m.heddle", "--no-cache", *case.flags)
    if compiled.returncode != 0:
        yield compiled.stderr
        return
    for number, values in enumerate(case.feeds):
        expected = zip(model.graph.output, run_onnx_runtime(model, named(values)), strict=True)
        np.savez(folder / "expected.npz", **{output.name: array for output, array in expected})
        if (result := run(values, "--expect", "expected.npz")).returncode != 0:
            yield f"feed {number}: {result.stderr}"
    for values, message in case.failures:
        if (result := run(values)).returncode != 3 or message not in result.stderr:
            yield f"expected exit 3 and {message!r}, found {result.returncode} and {result.stderr!r}"


def main():
    options, failed = arguments(), False
    for case in (*selections(), *computed_shapes(), *control_flow(), *kernels()):
        for device in options.devices.split(",") if fnmatch.fnmatch(case.name, options.only) else ():
            with tempfile.TemporaryDirectory() as folder:
                faults = list(faults_of(case, Path(options.heddle).resolve(), device, Path(folder)))
            print(case.name, device, *(faults or ["ok"]), flush=True)
            failed |= bool(faults)
    return failed


if __name__ == "__main__":
    sys.exit(main())
