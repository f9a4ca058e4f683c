"""What is raced.

`list SUITE` prints the names and their kinds as JSON. `export SUITE NAME FOLDER` writes what Heddle and the peers read.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import models
import torch
import training
from measure import HEDDLE, run
from models import Model
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from racing import fused, kinds, quantised

# It has bf16 convolutions and Attention. The CPU's race keeps the exporter's default, which ONNX Runtime's fusions know.
GPU_OPSET = 23


@dataclass
class Workload:
    kind: str  # One of scores.KINDS, such as "product". Each has its own peers and goal.
    make: Callable[[], Model]


class Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor], *weights: torch.Tensor) -> None:
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs, *self.weights)


def random_inputs(*shapes: tuple[int, ...]) -> dict[str, torch.Tensor]:
    return {f"x{position}": torch.randn(shape) for position, shape in enumerate(shapes)}


def swiglu(*shape: int) -> Model:
    return Model(Function(lambda gate, up: functional.silu(gate) * up), random_inputs(shape, shape))


def add_rms_norm(*shape: int) -> Model:
    module = Function(lambda x, y, gain: functional.rms_norm(x + y, gain.shape, gain, 1e-6), torch.randn(shape[-1]))
    return Model(module, random_inputs(shape, shape))


def layer_norm(*shape: int) -> Model:
    weights = torch.randn(shape[-1]), torch.randn(shape[-1])
    module = Function(lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias), *weights)
    return Model(module, random_inputs(shape))


def softmax(*shape: int) -> Model:
    return Model(nn.Softmax(-1), random_inputs(shape))


def masked_softmax(heads: int, tokens: int) -> Model:
    module = Function(lambda x, mask: torch.softmax(x.masked_fill(mask, float("-inf")), -1))
    return Model(module, random_inputs((heads, tokens, tokens)) | {"mask": torch.rand(tokens, tokens) < 0.25})


def column_sum(*shape: int) -> Model:
    return Model(Function(lambda x: x.sum(0)), random_inputs(shape))


def transpose(*shape: int) -> Model:
    return Model(Function(lambda x: x.t().contiguous()), random_inputs(shape))


def dense(m: int, k: int, n: int) -> Model:
    return Model(nn.Sequential(nn.Linear(k, n), nn.GELU()), random_inputs((m, k)))


def matmul(m: int, k: int, n: int) -> Model:
    return Model(Function(torch.matmul), random_inputs((m, k), (k, n)))


def mlp() -> Model:
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
    return Model(nn.Sequential(*layers), random_inputs((1, 784)))


def causal_attention(*shape: int) -> Model:
    module = Function(partial(functional.scaled_dot_product_attention, is_causal=True))
    return Model(module, random_inputs(shape, shape, shape))


class Lstm(nn.LSTM):
    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return super().forward(x)[0]


def lstm(batch: int, width: int, steps: int = 100) -> Model:
    return Model(Lstm(width, width), random_inputs((steps, batch, width)))


def trained(make: Callable[..., fused.Written]) -> Callable[..., Model]:
    return lambda *sizes: fused.with_loss(make(*sizes))


def random_bert(batch: int, tokens: int, **sizes: Any) -> Model:
    from transformers import BertConfig, BertModel

    return models.text(BertModel(BertConfig(**sizes)), batch, tokens)


def random_resnet(batch: int, size: int) -> Model:
    from torchvision.models import resnet50

    return Model(resnet50().eval(), random_inputs((batch, 3, size, size)))


def llama_layer(tokens: int, heads: int) -> Model:
    """With 32 heads, the sizes of Llama 3 8B."""
    from transformers import LlamaConfig, LlamaModel

    sizes: dict[str, Any] = {"hidden_size": 128 * heads, "intermediate_size": 448 * heads, "vocab_size": 1}
    config = LlamaConfig(num_hidden_layers=1, num_attention_heads=heads, num_key_value_heads=heads // 4, **sizes)
    config._attn_implementation = "sdpa"
    return models.wrapped(LlamaModel(config), {"inputs_embeds": torch.randn(1, tokens, 128 * heads)}, use_cache=False)


def random_smollm2(**changes: int) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes: dict[str, Any] = {
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
    }
    sizes.update(changes)
    config = LlamaConfig(num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True, **sizes)
    config._attn_implementation = "sdpa"
    return LlamaForCausalLM(config)


class NextToken(nn.Module):
    """A language model's logits for the token after `ids`. `past` holds each layer's earlier keys, then its values."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, *past: torch.Tensor) -> torch.Tensor:
        from transformers import DynamicCache

        cache = DynamicCache() if past else None
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            assert cache is not None
            cache.update(keys, values, layer)
        return self.model(ids, past_key_values=cache, use_cache=bool(past), logits_to_keep=1).logits


def smollm2(tokens: int, earlier: int, **changes: int) -> Model:
    """SmolLM2-135M's shape, given `tokens` tokens that follow `earlier` ones."""
    model = random_smollm2(**changes)
    config = model.config
    past = [(1, config.num_key_value_heads, earlier, config.head_dim)] * (
        2 * config.num_hidden_layers if earlier else 0
    )
    return Model(NextToken(model), {"ids": torch.randint(config.vocab_size, (1, tokens))} | random_inputs(*past))


def of(kind: str, make: Callable[..., Model], *sizes: int, **settings: int) -> Workload:
    return Workload(kind, partial(make, *sizes, **settings))


# The GPU's workloads download nothing, and all but the training steps and the quantised products are in bf16.
# Those of "emu" are the same at sizes that can be emulated.
SUITES = {
    "cpu": {
        "swiglu": of("memory", swiglu, 1024, 4096),
        "add-rms-norm": of("memory", add_rms_norm, 1024, 4096),
        "layer-norm": of("memory", layer_norm, 4096, 1024),
        "masked-softmax": of("memory", masked_softmax, 16, 512),
        "column-sum": of("memory", column_sum, 4096, 1024),
        "transpose": of("memory", transpose, 2048, 2048),
        "dense-1024": of("product", dense, 1024, 1024, 1024),
        "dense-128x768x3072": of("product", dense, 128, 768, 3072),
        "dense-1x4096x4096": of("product", dense, 1, 4096, 4096),
        "mlp": of("product", mlp),
        "minilm-1x128": of("model", models.minilm, 1, 128),
        "minilm-8x128": of("model", models.minilm, 8, 128),
        "bert": of("model", models.bert),
        "gpt2": of("model", models.gpt2),
        "vit": of("model", models.vit),
        "resnet50": of("model", models.resnet, 50),
        "mobilenet": of("model", models.mobilenet),
        "mamba": of("fused", fused.mamba, 2, 1024, 256),
        "experts": of("fused", fused.experts, 1024, 512, 1024, 8),
        "paged": of("fused", fused.paged, 16, 32, 8, 128, 64),
        "train-language": of("fused-train", fused.language_model, 2, 1024, 4, 64, 16000),
        "train-mamba": of("fused-train", trained(fused.mamba), 2, 512, 256),
        "train-experts": of("fused-train", trained(fused.experts), 1024, 512, 1024, 8),
        **{f"lstm-{batch}x{width}": of("recurrent", lstm, batch, width) for batch in (1, 32) for width in (128, 512)},
    },
    "cuda": {
        "softmax": of("memory", softmax, 32768, 4096),
        "add-rms-norm": of("memory", add_rms_norm, 32768, 4096),
        "swiglu": of("memory", swiglu, 8192, 14336),
        "matmul-4096": of("product", matmul, 4096, 4096, 4096),
        "matmul-8192": of("product", matmul, 8192, 8192, 8192),
        "matmul-16x4096x14336": of("product", matmul, 16, 4096, 14336),
        "matmul-int8-8192": of("bytes", quantised.int8, 8192, 8192, 8192),
        "matmul-fp8-8192": of("bytes", quantised.fp8, 8192, 8192, 8192),
        # Even in 4 bits, these weights don't fit the L2 cache.
        "matmul-int4-16x8192x28672": of("codes", quantised.int4, 16, 8192, 28672),
        "attention": of("attention", causal_attention, 4, 32, 4096, 128),
        "bert-1x128": of("model", random_bert, 1, 128),
        "bert-32x128": of("model", random_bert, 32, 128),
        "resnet50": of("model", random_resnet, 32, 224),
        "llama-layer": of("model", llama_layer, 2048, 32),
        "smollm2-prefill": of("model", smollm2, 512, 0),
        "smollm2-decode": of("decode", smollm2, 1, 511),
        "train-medium": of("train", training.transformer, 4, 256, 4, 8, 128, 4096),
        "train-gpt2": of("train", training.transformer, 12, 768, 12, 8, 1024, 50304),
        "attention-gradient": of("gradient", fused.attention_gradient, 4, 32, 4096, 128),
        "grouped": of("grouped", fused.grouped, 16384, 4096, 4096, 16),
        "mamba": of("fused", fused.mamba, 8, 2048, 1024),
        "experts": of("fused", fused.experts, 8192, 2048, 1024, 64),
        "paged": of("fused", fused.paged, 64, 32, 8, 128, 256),
        "train-language": of("fused-train", fused.language_model, 4, 2048, 8, 64, 32000),
        "lstm": of("recurrent", lstm, 32, 128),
    },
    "emu": {
        "softmax": of("memory", softmax, 40, 72),
        "add-rms-norm": of("memory", add_rms_norm, 40, 72),
        "swiglu": of("memory", swiglu, 40, 72),
        "matmul": of("product", matmul, 136, 64, 72),
        "matmul-int8": of("bytes", quantised.int8, 136, 64, 80),
        "matmul-fp8": of("bytes", quantised.fp8, 136, 64, 80),
        "matmul-int4": of("codes", quantised.int4, 16, 256, 80),
        "attention": of("attention", causal_attention, 1, 2, 130, 128),
        "bert": of("model", random_bert, 2, 16, num_hidden_layers=1, vocab_size=100),
        "resnet50": of("model", random_resnet, 1, 32),
        "llama-layer": of("model", llama_layer, 16, 4),
        "smollm2-prefill": of("model", smollm2, 24, 0, num_hidden_layers=1, vocab_size=100),
        "smollm2-decode": of("decode", smollm2, 1, 23, num_hidden_layers=1, vocab_size=100),
        "train-tiny": of("train", training.transformer, 1, 32, 2, 2, 16, 64),
        "attention-gradient": of("gradient", fused.attention_gradient, 1, 2, 130, 128),
        "grouped": of("grouped", fused.grouped, 136, 64, 72, 3),
        "mamba": of("fused", fused.mamba, 2, 40, 32),
        "experts": of("fused", fused.experts, 24, 32, 64, 4),
        "paged": of("fused", fused.paged, 2, 4, 2, 64, 8),
        "train-language": of("fused-train", fused.language_model, 2, 40, 2, 16, 100),
        "lstm": of("recurrent", lstm, 2, 32, 12),
    },
}


def build(suite: str, name: str) -> Model:
    model = models.seeded(SUITES[suite][name].make)
    if isinstance(model, quantised.Quantised):
        return model
    dtype = torch.float32 if suite == "cpu" or SUITES[suite][name].kind in kinds.TRAINING else torch.bfloat16
    inputs = {key: value.to(dtype) if value.is_floating_point() else value for key, value in model.inputs.items()}
    return replace(model, module=model.module.to(dtype).eval(), inputs=inputs)


def export(suite: str, name: str, folder: Path) -> None:
    model, kind = build(suite, name), SUITES[suite][name].kind
    save_file(model.inputs, folder / "inputs.safetensors")
    source = kinds.source_of(kind, folder)
    if isinstance(model, fused.Written):
        model.write(folder)
    elif kind in kinds.TRAINING:
        training.export(model, source, "dynamo")
    else:
        exporter = "torchscript" if kind == "recurrent" else "dynamo"  # It keeps an LSTM as one node.
        model.export(source, exporter, opset=None if suite == "cpu" or kind == "recurrent" else GPU_OPSET)
    if kind in kinds.TRAINING:
        run(HEDDLE, "grad", source, *training.ADAM, "-o", folder / "train.json")
    if suite == "cpu":
        # PyTorch can't count work that depends on data, or that lies inside its LSTM.
        facts = {"flops": 0, "bytes": 0} if kind in (*kinds.WRITTEN, "recurrent") else facts_of(model)
        (folder / "facts.json").write_text(json.dumps(facts))


def facts_of(model: Model) -> dict[str, int]:
    """The least work of a step, to set beside the machine's limits."""
    shapes_only = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
    with shapes_only, FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        result = model.module(*model.inputs.values())
    tables = {module.weight for module in model.module.modules() if isinstance(module, nn.Embedding)}
    weights = [weight for weight in model.module.parameters() if weight not in tables]
    return {
        "flops": counter.get_total_flops(),
        "bytes": sum(tensor.numel() * tensor.itemsize for tensor in [*model.inputs.values(), *weights, result]),
    }


if __name__ == "__main__":
    if sys.argv[1] == "list":
        print(json.dumps({name: workload.kind for name, workload in SUITES[sys.argv[2]].items()}))
    else:
        export(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
