"""Models that end in their loss, and PyTorch's training of them, for tests and benchmarks alike."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from models import Model
from torch import nn
from torch.nn import functional

RATE, DECAY = 1e-3, 0.01
ADAM = ("--loss=loss", "--optimizer=adam", f"--lr={RATE}", f"--weight-decay={DECAY}")


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, tokens, width = x.shape
        parts = self.qkv(self.norm(x)).view(batch, tokens, 3, self.heads, -1)
        q, k, v = (parts[:, :, n].transpose(1, 2) for n in range(3))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).reshape(batch, tokens, width))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, tokens: int, words: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Parameter(torch.randn(tokens, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words))

    def forward(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        scores = self.head(self.blocks(self.words(ids) + self.places))
        return functional.cross_entropy(scores.flatten(0, 1), targets.flatten())


def transformer(layers: int, width: int, heads: int, batch: int, tokens: int, words: int) -> Model:
    """A GPT that predicts the next token."""
    text = torch.randint(words, (batch, tokens + 1))
    inputs = {"ids": text[:, :-1].contiguous(), "targets": text[:, 1:].contiguous()}
    return Model(Transformer(layers, width, heads, tokens, words), inputs)


class Cnn(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1, bias=False), norm, nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(16, 16, 3, padding=1, groups=4), nn.SiLU(), nn.AvgPool2d(2)),
            *(nn.Flatten(), nn.Linear(64, 10)),
        )

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.layers(images), labels)


def cnn(batch_norm: bool) -> Model:
    norm = nn.BatchNorm2d(8) if batch_norm else nn.GroupNorm(2, 8)
    return Model(Cnn(norm), {"images": torch.randn(8, 3, 16, 16), "labels": torch.randint(10, (8,))})


def export(model: Model, path: Path, exporter: str) -> None:
    """In training mode, and with nothing folded or merged, so that the file's weights are the module's."""
    options: dict[str, Any] = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    if exporter == "dynamo":
        options = {"optimize": False}
    options |= {"input_names": list(model.inputs), "output_names": ["loss"], "dynamo": exporter == "dynamo"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.module.train(), tuple(model.inputs.values()), path, verbose=False, **options)


def adam_step(model: Model, device: str = "cpu", compiled: bool = False) -> Callable[[], torch.Tensor]:
    """Each call trains the module for a step, and returns the loss from before it."""
    module = model.module.train().to(device)
    inputs = [tensor.to(device) for tensor in model.inputs.values()]
    optimizer = torch.optim.AdamW(module.parameters(), lr=RATE, weight_decay=DECAY, fused=True)
    forward = torch.compile(module) if compiled else module

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = forward(*inputs)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
