"""Real models as PyTorch modules with sample inputs, and their export to ONNX, for tests and benchmarks alike."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

EXPORTERS = ("dynamo", "torchscript")


@dataclass
class Model:
    module: torch.nn.Module  # It takes the inputs in order and returns one tensor.
    inputs: dict[str, torch.Tensor]

    def save_inputs(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in self.inputs.items()}
        np.savez(path, **arrays)

    def export(self, path: Path, exporter: str, dims: tuple[str, ...] = (), opset: int | None = None) -> None:
        """`dims` names the leading axes of every input, which the file then leaves open."""
        axes = dict(enumerate(dims))
        options: dict[str, Any] = {"input_names": list(self.inputs), "output_names": ["y"], "opset_version": opset}
        if dims and exporter == "dynamo":
            options["dynamic_shapes"] = (tuple(axes for _ in self.inputs),)
        elif dims:
            options["dynamic_axes"] = dict.fromkeys(self.inputs, axes)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            arguments = tuple(self.inputs.values())
            torch.onnx.export(
                self.module.eval(), arguments, path, dynamo=exporter == "dynamo", verbose=False, **options
            )


class FirstOutput(torch.nn.Module):
    """Gives a Transformers model its inputs by name, and keeps its first output."""

    def __init__(self, model: torch.nn.Module, names: list[str], **settings: bool) -> None:
        super().__init__()
        self.model, self.names, self.settings = model, names, settings

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.settings)[0]


def wrapped(model: Any, inputs: dict[str, torch.Tensor], **settings: bool) -> Model:
    return Model(FirstOutput(model.float(), list(inputs), **settings).eval(), inputs)


def text(model: Any, batch: int, tokens: int, **settings: bool) -> Model:
    """Random tokens. Each row after the first ends in more padding."""
    ids = torch.randint(model.config.vocab_size, (batch, tokens))
    lengths = tokens - torch.arange(batch) * (tokens // (2 * batch))
    mask = (torch.arange(tokens) < lengths[:, None]).long()
    return wrapped(model, {"input_ids": ids, "attention_mask": mask}, **settings)


def encoder(name: str, batch: int, tokens: int) -> Model:
    from transformers import AutoModel

    return text(AutoModel.from_pretrained(name), batch, tokens)


def minilm(batch: int = 1, tokens: int = 128) -> Model:
    return encoder("sentence-transformers/all-MiniLM-L6-v2", batch, tokens)


def bert(batch: int = 1, tokens: int = 128) -> Model:
    return encoder("google-bert/bert-base-uncased", batch, tokens)


def gpt2(batch: int = 1, tokens: int = 128) -> Model:
    from transformers import AutoModelForCausalLM

    return text(AutoModelForCausalLM.from_pretrained("openai-community/gpt2"), batch, tokens, use_cache=False)


def llama(batch: int = 2, tokens: int = 24, words: int = 1000, width: int = 256) -> Model:
    """Two layers with grouped queries, and random weights."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: dict[str, Any] = {"vocab_size": words, "hidden_size": width, "intermediate_size": 688, "num_hidden_layers": 2}
    config = LlamaConfig(num_attention_heads=4, num_key_value_heads=2, initializer_range=0.1, **sizes)
    return text(LlamaForCausalLM(config), batch, tokens, use_cache=False)


def vit() -> Model:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return wrapped(model, {"pixel_values": torch.randn(1, 3, 224, 224)})


def whisper_encoder() -> Model:
    from transformers import WhisperModel

    model = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return wrapped(model, {"input_features": torch.randn(1, 80, 3000)})


def resnet(layers: int, size: int = 224) -> Model:
    import timm

    model = timm.create_model(f"resnet{layers}.a1_in1k", pretrained=True)
    return Model(model.eval(), {"x": torch.randn(1, 3, size, size)})


def mobilenet() -> Model:
    """MobileNetV2 with random weights. Its norms first see a batch, or the signal would die out before the end."""
    import timm

    model = timm.create_model("mobilenetv2_100")
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return Model(model.eval(), {"x": torch.randn(1, 3, 224, 224)})


def seeded(make: Callable[[], Model]) -> Model:
    """The same weights and inputs in every process."""
    torch.manual_seed(0)
    return make()
