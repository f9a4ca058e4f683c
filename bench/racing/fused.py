"""The graphs of examples/fused as PyTorch's users would write them, at any size, for tests and races alike.

Run as a module, it writes the examples' own weights and inputs, and PyTorch's results in double precision.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import ROOT
from models import Model, seeded
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

EXAMPLES = ROOT / "examples/fused"
DTYPES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
Graph = dict[str, Any]


@dataclass
class Written(Model):
    """Heddle gets a graph that was written for it, and not an export. Its constants are the module's parameters."""

    graph: Graph

    def write(self, folder: Path) -> None:
        weights = {name.rpartition(".")[2]: weight.detach() for name, weight in self.module.named_parameters()}
        if weights:
            save_file(weights, folder / "weights.safetensors")
        floats = next(each.dtype for each in [*weights.values(), *self.inputs.values()] if each.is_floating_point())
        inputs = {name: text.replace("f32", DTYPES[floats]) for name, text in self.graph["inputs"].items()}
        dims = {
            dim: length
            for name, text in inputs.items()
            for dim, length in zip(text.partition("[")[2][:-1].split(","), self.inputs[name].shape, strict=True)
        }
        (folder / "graph.json").write_text(json.dumps(self.graph | {"inputs": inputs, "dims": dims}))


def example(name: str) -> Graph:
    return dict(json.loads((EXAMPLES / name / "graph.json").read_text()))


def weight(*shape: int, terms: int | None = None) -> nn.Parameter:
    """Scaled for a sum of that many terms, which is by default the last axis but one."""
    return nn.Parameter(torch.randn(shape) * (terms or shape[-2]) ** -0.5)


def scan_piece(h: Tensor, rate: Tensor, *pieces: Tensor) -> tuple[Tensor, Tensor]:
    u, step, enter, leave = pieces
    decays, gains = torch.exp(-step[..., None] * rate), (step * u)[..., None] * enter[:, :, None]
    states = []
    for decay, gain in zip(decays.unbind(1), gains.unbind(1), strict=True):
        h = torch.addcmul(gain, decay, h)
        states.append(h)
    return h, (torch.stack(states, 1) * leave[:, :, None]).sum(-1)


@torch.compiler.disable(recursive=False)  # torch.compile would take minutes to unroll every step. It gets the pieces.
def selective_scan(rate: Tensor, *sequences: Tensor) -> Tensor:
    h, results = rate.new_zeros(len(sequences[0]), *rate.shape), []
    for pieces in zip(*(each.split(8, 1) for each in sequences), strict=True):
        h, result = scan_piece(h, rate, *pieces)
        results.append(result)
    return torch.cat(results, 1)


class Mamba(nn.Module):
    def __init__(self, width: int, state: int) -> None:
        super().__init__()
        inner, low = 2 * width, max(2, width // 16)
        self.w_in, self.w_gate, self.taps = weight(width, inner), weight(width, inner), weight(4, inner)
        self.w_low, self.w_step = weight(inner, low), weight(low, inner)
        self.w_enter, self.w_leave = weight(inner, state), weight(inner, state)
        self.log_rate, self.w_out = nn.Parameter(torch.randn(inner, state) - 1), weight(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        inner = functional.pad(x @ self.w_in, (0, 0, 3, 0))
        terms = [tap * inner[:, 3 - k : 3 - k + x.shape[1]] for k, tap in enumerate(self.taps)]
        u = functional.silu(sum(terms[1:], terms[0]))
        step = functional.softplus(u @ self.w_low @ self.w_step)
        sequences = (each.to(widened(x)) for each in (u, step, u @ self.w_enter, u @ self.w_leave))
        scanned = selective_scan(self.log_rate.exp().to(widened(x)), *sequences).to(x.dtype)
        return (scanned * functional.silu(x @ self.w_gate)) @ self.w_out


def widened(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def mamba(batch: int, tokens: int, width: int, state: int = 16) -> Written:
    return Written(Mamba(width, state), {"x": torch.randn(batch, tokens, width)}, example("mamba"))


def grouped_product(rows: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """The rows are sorted by expert. PyTorch has one kernel for all of them only on a GPU, and only for bf16."""
    if rows.is_cuda and rows.dtype == torch.bfloat16:
        return functional.grouped_mm(rows, weights, offs=counts.cumsum(0, dtype=torch.int32))
    return torch.cat([part @ each for part, each in zip(rows.split(counts.tolist()), weights.unbind(), strict=True)])


def sort_by_expert(expert: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """The order of the rows, and how many each expert has."""
    return expert.argsort(stable=True), (expert[:, None] == torch.arange(experts, device=expert.device)).sum(0)


class Experts(nn.Module):
    def __init__(self, width: int, hidden: int, experts: int) -> None:
        super().__init__()
        self.w_router, self.w_down = weight(width, experts), weight(experts, hidden, width)
        self.w_gate, self.w_up = weight(experts, width, hidden), weight(experts, width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        best, expert = (x @ self.w_router).topk(2)
        order, counts = sort_by_expert(expert.flatten(), len(self.w_down))
        rows = x[order // 2]
        hidden = functional.silu(grouped_product(rows, self.w_gate, counts)) * grouped_product(rows, self.w_up, counts)
        results = grouped_product(hidden, self.w_down, counts) * best.softmax(-1).flatten()[order, None]
        return torch.zeros_like(x).index_add(0, order // 2, results)


def experts(tokens: int, width: int, hidden: int, count: int) -> Written:
    return Written(Experts(width, hidden, count), {"x": torch.randn(tokens, width)}, example("experts"))


class Grouped(nn.Module):
    def __init__(self, depth: int, columns: int, experts: int) -> None:
        super().__init__()
        self.w = weight(experts, depth, columns)

    def forward(self, x: Tensor, expert: Tensor) -> Tensor:
        order, counts = sort_by_expert(expert, len(self.w))
        results = grouped_product(x[order], self.w, counts)
        return torch.empty_like(results).index_copy(0, order, results)


def grouped(rows: int, depth: int, columns: int, count: int) -> Written:
    compute = ["y[t, n] = sum(k: x[t, k] * w[expert[t], k, n])"]
    graph = {
        "ops": {"acme.Grouped": {"inputs": ["x", "expert", "w"], "outputs": ["y"], "compute": compute}},
        "inputs": {"x": "f32[rows,depth]", "expert": "i64[rows]"},
        "constants": {"w": {"file": "weights.safetensors"}},
        "nodes": [{"op": "acme.Grouped", "inputs": ["x", "expert", "w"], "outputs": ["y"]}],
        "outputs": ["y"],
    }
    inputs = {"x": torch.randn(rows, depth), "expert": torch.randint(count, (rows,))}
    return Written(Grouped(depth, columns, count), inputs, graph)


class AttentionGradient(nn.Module):
    """It runs both passes, makes all three gradients, and returns Q's."""

    def forward(self, *inputs: Tensor) -> Tensor:
        with torch.enable_grad():
            q, k, v = (each.detach().requires_grad_() for each in inputs[:3])
            result = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return torch.autograd.grad(result, (q, k, v), inputs[3])[0]


def attention_gradient(*shape: int) -> Written:
    names, gradients = ["q", "k", "v", "dy"], ["dq", "dk", "dv"]
    nodes = [
        {"op": "Attention", "inputs": names[:3], "attrs": {"is_causal": 1}, "outputs": ["y"]},
        {"op": "Mul", "inputs": ["y", "dy"], "outputs": ["loss"]},
        {"op": "heddle.Grad", "inputs": ["loss", names[:3]], "outputs": gradients},
    ]
    graph = {"inputs": dict.fromkeys(names, "f32[batch,heads,tokens,depth]"), "nodes": nodes, "outputs": gradients}
    return Written(AttentionGradient(), {name: torch.randn(shape) for name in names}, graph)


class Paged(nn.Module):
    def forward(self, q: Tensor, keys: Tensor, values: Tensor, table: Tensor, length: Tensor) -> Tensor:
        k, v = (each[table.clamp(min=0)].flatten(1, 2).transpose(1, 2) for each in (keys, values))
        seen = torch.arange(k.shape[2], device=q.device) < length[:, None, None, None]
        groups = q.unflatten(1, (k.shape[1], -1))  # The heads that share keys are one attention's queries.
        return functional.scaled_dot_product_attention(groups, k, v, seen).flatten(1, 2)


def paged(batch: int, heads: int, key_heads: int, depth: int, most_pages: int, page: int = 16) -> Written:
    """The sequences have from half of the table's length to all of it, on pages in any order."""
    length = torch.linspace(most_pages * page, most_pages * page // 2 + 1, batch).int()
    table = torch.randperm(batch * most_pages).view(batch, most_pages).int()
    table[torch.arange(most_pages) * page >= length[:, None]] = -1
    keys, values = (torch.randn(batch * most_pages, page, key_heads, depth) for _ in range(2))
    inputs = {"q": torch.randn(batch, heads, depth), "keys": keys, "values": values, "table": table, "length": length}
    return Written(Paged(), inputs, example("paged"))


class LanguageModel(nn.Module):
    def __init__(self, heads: int, depth: int, words: int) -> None:
        super().__init__()
        width = heads * depth
        self.words, self.w_head = weight(words, width, terms=1), weight(words, width, terms=width)
        self.w_q, self.w_k, self.w_v = (weight(width, heads, depth, terms=width) for _ in range(3))
        self.w_out = weight(heads, depth, width, terms=width)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = functional.embedding(ids, self.words)
        q, k, v = (torch.tensordot(x, each, 1).transpose(1, 2) for each in (self.w_q, self.w_k, self.w_v))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        logits = functional.linear(x + torch.tensordot(mixed, self.w_out, 2), self.w_head)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def language_model(batch: int, tokens: int, heads: int, depth: int, words: int) -> Written:
    inputs = {name: torch.randint(words, (batch, tokens)) for name in ("ids", "targets")}
    return Written(LanguageModel(heads, depth, words), inputs, example("training"))


class MeanSquare(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x).square().mean()


def with_loss(model: Written) -> Written:
    nodes = [
        {"op": "Mul", "inputs": ["y", "y"], "outputs": ["squares"]},
        {"op": "ReduceMean", "inputs": ["squares"], "attrs": {"keepdims": 0}, "outputs": ["loss"]},
    ]
    graph = model.graph | {"nodes": model.graph["nodes"] + nodes, "outputs": ["loss"]}
    return Written(MeanSquare(model.module), model.inputs, graph)


def write_examples() -> None:
    small = {
        "mamba": lambda: mamba(2, 19, 16),
        "experts": lambda: experts(40, 16, 32, 4),
        "paged": lambda: paged(3, 4, 2, 16, 4, 8),
        "training": lambda: language_model(2, 24, 2, 16, 100),
    }
    for name, make in small.items():
        model, folder = seeded(make), EXAMPLES / name
        save_file(model.inputs, folder / "inputs.safetensors")
        if weights := model.module.state_dict():
            save_file(weights, folder / "weights.safetensors")
        inputs = (each.double() if each.is_floating_point() else each for each in model.inputs.values())
        result = model.module.double()(*inputs).detach().float()
        shutil.rmtree(folder / "expected", ignore_errors=True)
        (folder / "expected").mkdir()
        np.save(folder / "expected" / f"{example(name)['outputs'][0]}.npy", result.numpy())


if __name__ == "__main__":
    write_examples()
