"""Llamas in bf16 and f16 keep to the tensor cores, and are about as exact there as they are in PyTorch."""

import copy
import itertools
import json
import re
import sys

import onnx
import torch
from harness import HEDDLE, ROOT, Case, main
from round_trip import assert_round_trip
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

sys.path.append(str(ROOT / "bench"))
import models

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
HALVES = (torch.bfloat16, torch.float16)
DEVICES = {"emu": "sm_90a", "emu:sm_80": "sm_80"}
# The ways for attention to reach ONNX: Transformers' implementation, the exporter, and the opset.
SPELLINGS = {
    "Attention": ("sdpa", "dynamo", 23),
    "MatMuls of sdpa": ("sdpa", "dynamo", 20),
    "MatMuls of eager": ("eager", "torchscript", 20),
}


def with_weights_in(dtype, model):
    """A copy. The rotary embedding's frequencies stay f32, as they do in a model that is loaded in that dtype."""
    model = copy.deepcopy(model)
    for weight in model.module.parameters():
        weight.data = weight.data.to(dtype)
    return model


def one_layer(has_biases, key_heads):
    sizes = {"vocab_size": 64, "hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}
    biases = {"attention_bias": has_biases, "mlp_bias": has_biases}
    config = LlamaConfig(
        num_attention_heads=4, num_key_value_heads=key_heads, initializer_range=0.08, **sizes, **biases
    )
    llama = LlamaForCausalLM(config)
    # Biases start as zeros and gains as ones, which an exporter may leave out.
    for weight in llama.parameters():
        if weight.dim() == 1:
            weight.data += 0.2 * torch.randn_like(weight)
    return models.text(llama, 2, 72, use_cache=False)


def distance(values, exact):
    return float(torch.linalg.norm(values.double() - exact) / torch.linalg.norm(exact.double()))


class HalfLlamas(Case):
    def check(self, name, model, dtype, spelling):
        implementation, exporter, opset = SPELLINGS[spelling]
        llama = model.module.model
        llama.set_attn_implementation(implementation)
        half = with_weights_in(dtype, model)
        with torch.no_grad():
            exact = with_weights_in(torch.float32, half).module(*model.inputs.values())
            theirs = distance(half.module(*model.inputs.values()), exact)
        save_file(model.inputs, self.folder / "inputs.safetensors")
        half.export(self.folder / "model.onnx", exporter, opset=opset)
        ops = {node.op_type for node in onnx.load(self.folder / "model.onnx", load_external_data=False).graph.node}
        self.assertEqual("Attention" in ops, spelling == "Attention")
        # ONNX Runtime has no products of bf16 on a CPU.
        inputs = {key: value.numpy() for key, value in model.inputs.items()}
        assert_round_trip(self, "model.onnx", inputs if dtype == torch.float16 else None)

        linear_weights = sum(each.weight.numel() for each in llama.modules() if isinstance(each, torch.nn.Linear))
        for device, target in DEVICES.items():
            with self.subTest(name, dtype=dtype, spelling=spelling, device=device):
                self.ok("compile", "model.onnx", "--target", target, "-o", "model.cubin", "--check-spills")
                plan = self.ok("compile", "model.onnx", "--target", target, "--emit=plan")
                self.assertEqual(len(re.findall(r"= attention_\d+<", plan)), llama.config.num_hidden_layers)

                flags = ("-i", "inputs.safetensors", "--device", device, "-o", "out", "--stats", "stats.json", "-v")
                result = self.call(HEDDLE, "run", "model.onnx", *flags)
                self.assertEqual(result.returncode, 0, result.stderr)
                self.assertEqual(re.findall(".*without tensor cores.*", result.stderr), [])
                flops = json.loads(self.read("stats.json"))["tensor_core_flops"]
                self.assertGreater(flops, 2 * model.inputs["input_ids"].numel() * linear_weights)

                ours = distance(torch.from_numpy(self.load("out/y.npy")), exact)
                print(f"{name}, {dtype}, {spelling}, {device}: error {ours:.2e}, PyTorch's {theirs:.2e}", flush=True)
                self.assertLess(ours, 2 * theirs)

    def test_layers(self):
        for has_biases, key_heads in itertools.product((False, True), (4, 2)):
            name = f"{'biases' if has_biases else 'no biases'}, {key_heads} heads of keys"
            torch.manual_seed(0)
            model = one_layer(has_biases, key_heads)
            for dtype, spelling in itertools.product(HALVES, SPELLINGS):
                self.check(name, model, dtype, spelling)

    def test_a_layer_is_five_launches_beside_its_norms(self):
        for has_biases, (implementation, exporter, opset) in itertools.product((False, True), SPELLINGS.values()):
            with self.subTest(implementation, has_biases=has_biases, opset=opset):
                model = one_layer(has_biases, 2)
                model.module.model.set_attn_implementation(implementation)
                with_weights_in(torch.bfloat16, model).export(self.folder / "model.onnx", exporter, opset=opset)
                step = self.ok("compile", "model.onnx", "--emit=plan").partition("\nstep:")[2]
                kernels = " ".join(re.findall(r"= ([a-z]+)_\d+<", step))
                # The embedding and the mask come before the layer, and the last norm and the head after it.
                layer = "contraction attention contraction row contraction contraction"
                self.assertRegex(kernels, f"^(pointwise |row )+{layer} row contraction$")

    def test_smollm2(self):
        question = [{"role": "user", "content": "What does a heddle do in a loom?"}]
        tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
        ids = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        model = models.wrapped(AutoModelForCausalLM.from_pretrained(REPOSITORY), {"input_ids": ids}, use_cache=False)
        self.check("SmolLM2", model, torch.bfloat16, "Attention")
        self.check("SmolLM2", model, torch.float16, "MatMuls of sdpa")


if __name__ == "__main__":
    main()
