"""Exports SmolLM2-135M-Instruct to ONNX with its cache of keys and values as inputs and outputs.

It writes two models to onnx/, which share one file of weights:

  model.onnx   input_ids, attention_mask, position_ids, past_key_values.* -> logits, present.*
  greedy.onnx  input_ids, past_key_values.* -> next, present.*

The first is the ordinary export of a decoder. The second puts a few nodes around it, so that a step needs nothing but
what the step before it gave.
"""

from pathlib import Path
from typing import Any

import onnx
import torch
from transformers import AutoModelForCausalLM, DynamicCache, PreTrainedModel

REPOSITORY, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
FOLDER = Path(__file__).parent / "onnx"

# The new tokens follow those in the cache, and none is padding.
BEFORE = """
before (int64[batch, tokens] input_ids) => (attention_mask, position_ids) {
    batch = Shape<end = 1>(input_ids)
    tokens = Shape<start = 1>(input_ids)
    past = Shape<start = 2, end = 3>("past_key_values.0.key")
    total = Add(past, tokens)
    mask_shape = Concat<axis = 0>(batch, total)
    attention_mask = ConstantOfShape<value = int64[1] {1}>(mask_shape)
    first = Squeeze(past)
    limit = Squeeze(total)
    stride = Constant<value_int = 1>()
    positions = Range(first, limit, stride)
    ids_shape = Shape(input_ids)
    position_ids = Expand(positions, ids_shape)
}
"""
AFTER = """
after (logits) => (int64[batch, 1] next) {
    last = Constant<value_ints = [-1]>()
    last_logits = Gather<axis = 1>(logits, last)
    next = ArgMax<axis = 2, keepdims = 0>(last_logits)
}
"""


class Decoder(torch.nn.Module):
    """The model, with its cache as a flat list of tensors."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, past: list[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        layers: list[Any] = cache.layers
        return logits, *(tensor for layer in layers for tensor in (layer.keys, layer.values))


def export(model: PreTrainedModel, path: Path, *, dynamo: bool = True, opset: int = 20) -> None:
    config = model.config
    names = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    # An exporter takes a length of 0 or 1, or two equal lengths, to be fixed, so the example has none of those.
    batch, past, tokens = 2, 5, 7
    example = (
        torch.zeros(batch, tokens, dtype=torch.int64),
        torch.ones(batch, past + tokens, dtype=torch.int64),
        torch.arange(past, past + tokens).repeat(batch, 1),
        [torch.zeros(batch, config.num_key_value_heads, past, config.head_dim, dtype=model.dtype) for _ in names],
    )
    inputs = ["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{name}" for name in names)]
    outputs = ["logits", *(f"present.{name}" for name in names)]
    new, whole, old = {0: "batch", 1: "tokens"}, {0: "batch", 1: "total"}, {0: "batch", 2: "past"}
    cache = [old] * len(names)
    axes = dict(zip(inputs, [new, whole, new, *cache], strict=True))
    axes |= {name: new if name == "logits" else {0: "batch", 2: "total"} for name in outputs}
    torch.onnx.export(
        Decoder(model).eval(),
        example,
        path,
        input_names=inputs,
        output_names=outputs,
        opset_version=opset,
        dynamo=dynamo,
        dynamic_shapes=(new, whole, new, cache) if dynamo else None,
        dynamic_axes=None if dynamo else axes,
        verbose=False,
    )


def add_greedy_choice(path: Path, result: Path) -> None:
    model = onnx.load(path, load_external_data=False)
    graph, before, after = model.graph, onnx.parser.parse_graph(BEFORE), onnx.parser.parse_graph(AFTER)
    nodes = [*before.node, *graph.node, *after.node]
    del graph.node[:], graph.input[1:3]
    graph.node.extend(nodes)
    graph.output[0].CopyFrom(after.output[0])
    onnx.save(model, result)


def load_model() -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(REPOSITORY, revision=REVISION, dtype=torch.float32)


def export_once() -> None:
    if (FOLDER / "greedy.onnx").exists():
        return
    FOLDER.mkdir(exist_ok=True)
    export(load_model(), FOLDER / "model.onnx")
    add_greedy_choice(FOLDER / "model.onnx", FOLDER / "greedy.onnx")


if __name__ == "__main__":
    export_once()
