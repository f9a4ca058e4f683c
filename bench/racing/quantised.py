"""The GPU race's quantised products. PyTorch can't export these, so each writes its own ONNX file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import torch
from models import Model
from onnx import TensorProto, helper

DTYPES = {
    torch.int8: TensorProto.INT8,
    torch.uint8: TensorProto.UINT8,
    torch.float8_e4m3fn: TensorProto.FLOAT8E4M3FN,
    torch.bfloat16: TensorProto.BFLOAT16,
}
BLOCK = 128


class Product(torch.nn.Module):
    """It keeps its weights, in their own dtypes, on the device of its input."""

    def __init__(self, multiply: Callable[..., torch.Tensor], make_weights: Callable[[], list[torch.Tensor]]) -> None:
        super().__init__()
        self.multiply = multiply
        self.weights_on = cache(lambda device: [weight.to(device) for weight in make_weights()])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.multiply(x, *self.weights_on(x.device))


@dataclass
class Quantised(Model):
    nodes: list[onnx.NodeProto]
    weights: dict[str, torch.Tensor]

    def export(self, path: Path, exporter: str, dims: tuple[str, ...] = (), opset: int | None = None) -> None:
        x = self.inputs["x"]
        graph = helper.make_graph(
            self.nodes,
            "product",
            [helper.make_tensor_value_info("x", DTYPES[x.dtype], x.shape)],
            [helper.make_empty_tensor_value_info("y")],
            [initializer(name, weight) for name, weight in self.weights.items()],
        )
        opsets = [helper.make_opsetid("", opset or 23), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), path)


def initializer(name: str, weight: torch.Tensor) -> onnx.TensorProto:
    data = weight.contiguous().flatten().view(torch.uint8).numpy().tobytes()
    return helper.make_tensor(name, DTYPES[weight.dtype], weight.shape, data, raw=True)


def node(op: str, inputs: str, output: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(op, inputs.split(), [output], **attributes)


# cuBLAS is fastest, or works at all, only with both operands along k. So its weights are transposed views.
def int8(m: int, k: int, n: int) -> Model:
    x, w = (torch.randint(-128, 128, (rows, k), dtype=torch.int8) for rows in (m, n))
    module = Product(lambda x, w: torch._int_mm(x, w.t()), lambda: [w])
    return Quantised(module, {"x": x}, [node("MatMulInteger", "x w", "y")], {"w": w.t()})


def fp8(m: int, k: int, n: int) -> Model:
    x, w = (torch.randn(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    scale = torch.tensor(0.125)
    module = Product(lambda x, w, s: torch._scaled_mm(x, w.t(), s, s, out_dtype=torch.bfloat16), lambda: [w, scale])
    nodes = [node("DequantizeLinear", "x s", "a"), node("DequantizeLinear", "w s", "b"), node("MatMul", "a b", "y")]
    return Quantised(module, {"x": x}, nodes, {"w": w.t(), "s": scale.bfloat16()})


def int4(m: int, k: int, n: int) -> Model:
    """PyTorch multiplies the same weights, unpacked to bf16."""
    packed = torch.randint(256, (n, k // BLOCK, BLOCK // 2), dtype=torch.uint8)
    scales = (torch.rand(n, k // BLOCK) / 64).bfloat16()

    def unpack() -> list[torch.Tensor]:
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(2)
        return [((codes.bfloat16() - 8) * scales[..., None]).flatten(1)]

    product = node("MatMulNBits", "x w s", "y", domain="com.microsoft", K=k, N=n, bits=4, block_size=BLOCK)
    module = Product(torch.nn.functional.linear, unpack)
    return Quantised(module, {"x": torch.randn(m, k).bfloat16()}, [product], {"w": packed, "s": scales})
