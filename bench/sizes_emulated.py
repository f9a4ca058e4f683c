"""What a ranged program costs on the emulator, against programs that are compiled for each size.

It counts the bytes that kernels read and write and the work of the tensor cores, and checks that a product or an
attention kernel gets `wgmma` wherever the fixed program's does. The emulator is slow, so the networks are cut short.

usage: sizes_emulated.py [--kernels] [--device emu:ARCH] [NETWORK...]
"""

import argparse
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from measure import HEDDLE, run, table
from minilm import REPOSITORY, REVISION
from onnx import helper, numpy_helper

GOAL = 1.25

Kernel = dict[str, Any]  # A row of `bench --profile`.


def minilm_layer() -> onnx.ModelProto:
    """The embeddings and the first of the six equal layers."""
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx", revision=REVISION))
    last = max(i for i, node in enumerate(model.graph.node) if "layer.0/output/LayerNorm" in node.name)
    del model.graph.node[last + 1 :]
    model.graph.output[0].name = model.graph.node[last].output[0]
    return model


def resnet_start() -> onnx.ModelProto:
    """ResNet-50's stem and the first blocks of its first two stages, with its norms folded into random weights."""
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []
    random = np.random.default_rng(0)

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"v{len(nodes)}"], **attributes))
        return f"v{len(nodes) - 1}"

    def weight(*shape: int) -> str:
        weights.append(numpy_helper.from_array(random.normal(0, 0.05, shape).astype(np.float32), f"w{len(weights)}"))
        return f"w{len(weights) - 1}"

    def convolve(x: str, before: int, after: int, taps: int, stride: int = 1) -> str:
        operands = (x, weight(after, before, taps, taps), weight(after))
        return add("Conv", *operands, pads=[taps // 2] * 4, strides=[stride] * 2)

    x = add("MaxPool", add("Relu", convolve("x", 3, 64, 7, 2)), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for channels, width, stride in ((64, 64, 1), (256, 128, 2)):
        narrow = add("Relu", convolve(add("Relu", convolve(x, channels, width, 1)), width, width, 3, stride))
        x = add("Relu", add("Add", convolve(narrow, width, 4 * width, 1), convolve(x, channels, 4 * width, 1, stride)))
    image = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
    result = helper.make_tensor_value_info(add("GlobalAveragePool", x), onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "resnet", [image], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def sentences(batch: int, tokens: int) -> dict[str, Any]:
    ones = np.ones((batch, tokens), np.int64)
    return {"input_ids": 2000 * ones, "attention_mask": ones, "token_type_ids": 0 * ones}


def images(batch: int, height: int, width: int) -> dict[str, Any]:
    return {"x": np.random.default_rng(0).normal(size=(batch, 3, height, width)).astype(np.float32)}


@dataclass(frozen=True)
class Network:
    model: Callable[[], onnx.ModelProto]
    inputs: Callable[..., dict[str, Any]]  # It takes one of `sizes`.
    ranges: tuple[str, ...]
    sizes: tuple[tuple[int, ...], ...]


NETWORKS = {
    "minilm": Network(
        minilm_layer, sentences, ("batch_size=1..8", "sequence_length=1..512"), ((1, 1), (1, 7), (3, 13), (1, 128))
    ),
    "batch": Network(resnet_start, images, ("batch=1..32", "height=32", "width=32"), ((1, 32, 32), (5, 32, 32))),
    "image": Network(resnet_start, images, ("batch=1", "height=16..512", "width=16..512"), ((1, 17, 23), (1, 64, 81))),
}


def profile(*flags: str) -> list[Kernel]:
    command = ("bench", "model.onnx", "-i", "inputs.npz", "--profile", "--json", "--runs=1", "--warmup=0")
    return list(json.loads(run(HEDDLE, *command, *flags).output)["profile"])


def traffic(kernel: Kernel) -> int:
    return int(kernel["global_bytes_read"] + kernel["global_bytes_written"])


def tensor_core_work(kernel: Kernel) -> int:
    return int(kernel["tensor_core_flops"])


def ratio(count: Callable[[Kernel], int], ranged: list[Kernel], fixed: list[Kernel]) -> float:
    ours, theirs = (sum(map(count, kernels)) for kernels in (ranged, fixed))
    return ours / theirs if theirs else math.inf if ours else 1


def on_wgmma(kernels: list[Kernel]) -> int:
    return sum(kernel["launches"] for kernel in kernels if any(w in kernel["config"] for w in ("wgmma", "gather")))


def show_kernels(title: str, kernels: list[Kernel]) -> None:
    print(title)
    for kernel in kernels:
        print(f"  {kernel['config']:28}{traffic(kernel):12}{tensor_core_work(kernel):12}  {kernel['nodes'][-1]}")


def compare(name: str, arguments: argparse.Namespace) -> Iterator[list[str]]:
    network = NETWORKS[name]
    ranges = [f"--dim={dim}" for dim in network.ranges]
    onnx.save(network.model(), "model.onnx")
    for precision in ("f32", "f16"):
        flags = (f"--device={arguments.device}", f"--precision={precision}")
        for size in network.sizes:
            np.savez("inputs.npz", **network.inputs(*size))
            ranged, fixed = profile(*flags, *ranges), profile(*flags)
            label = [name, precision, "×".join(map(str, size))]
            if arguments.kernels:
                show_kernels(" ".join([*label, "ranged"]), ranged)
                show_kernels(" ".join([*label, "fixed"]), fixed)
            ratios = [ratio(count, ranged, fixed) for count in (traffic, tensor_core_work)]
            wgmma = f"{on_wgmma(ranged)} and {on_wgmma(fixed)}"
            yield [*label, *(f"{each:.2f}" for each in ratios), wgmma, "met" if max(ratios) <= GOAL else "MISSED"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"any of {', '.join(NETWORKS)}")
    parser.add_argument("--device", default="emu")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's config and counts")
    arguments = parser.parse_args()
    if unknown := set(arguments.networks) - set(NETWORKS):
        parser.error(f"no network is named {', '.join(sorted(unknown))}")
    rows = [row for name in arguments.networks or NETWORKS for row in compare(name, arguments)]
    head = ["network", "precision", "size", "bytes", "tensor-core work", "wgmma launches, ranged and fixed"]
    table([*head, f"at most {GOAL}"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
