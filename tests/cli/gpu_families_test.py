"""The family of config, such as wgmma or row, that each kernel of the GPU race's workloads gets.

A kernel that falls to a slower family is still right, so no other test notices. The sizes of tiles are not pinned.
"""

import os
import re
import sys
from collections import Counter
from functools import partial
from unittest import mock

from harness import HEDDLE, ROOT, Case, main

os.environ["HEDDLE"] = HEDDLE
sys.path.append(str(ROOT / "bench"))
from racing import kinds, workloads

TARGETS = ("sm_80", "sm_90a")
# For each target, how many distinct kernels get each family, those that prepare the weights included. A product of a
# matrix and a vector runs as a reduction, and is counted apart from the other reductions.
FAMILIES = {
    "softmax": ("1 row", "1 row"),
    "add-rms-norm": ("1 row", "1 row"),
    "swiglu": ("1 vectors", "1 vectors"),
    "matmul-4096": ("1 mma", "1 wgmma"),
    "matmul-8192": ("1 mma", "1 wgmma"),
    "matmul-16x4096x14336": ("1 mma", "1 wgmma"),
    "matmul-int8-8192": ("1 mma, 1 transpose", "1 transpose, 1 wgmma"),
    "matmul-fp8-8192": ("1 mma, 1 transpose", "1 transpose, 1 wgmma"),
    "matmul-int4-16x8192x28672": ("1 codes-mma, 2 vectors", "1 codes-mma, 2 vectors"),
    "attention": ("1 attention-mma", "1 attention-wgmma"),
    "bert-1x128": ("1 attention-mma, 4 mma, 2 row, 5 vectors", "1 attention-mma, 2 row, 5 vectors, 4 wgmma"),
    "bert-32x128": ("1 attention-mma, 4 mma, 2 row, 5 vectors", "1 attention-mma, 2 row, 5 vectors, 4 wgmma"),
    "resnet50": ("1 column, 25 mma, 6 vectors, 1 window", "1 column, 11 gather, 6 vectors, 14 wgmma, 1 window"),
    "llama-layer": ("1 attention-mma, 4 mma, 1 row, 3 vectors", "1 attention-wgmma, 1 row, 3 vectors, 4 wgmma"),
    "smollm2-prefill": (
        "1 attention-mma, 4 mma, 1 product-as-row, 2 row, 3 vectors",
        "1 attention-mma, 1 product-as-row, 2 row, 3 vectors, 4 wgmma",
    ),
    "smollm2-decode": (
        "1 attention-mma, 1 column, 4 product-as-column, 1 product-as-row, 2 row, 2 vectors",
        "1 attention-mma, 1 column, 4 product-as-column, 1 product-as-row, 2 row, 2 vectors",
    ),
    "train-medium": (
        "1 attention-mma, 2 chain-mma, 11 column, 15 mma, 1 plain, 8 row, 12 vectors",
        "1 attention-mma, 2 chain-mma, 11 column, 5 mma, 1 plain, 8 row, 5 transpose, 12 vectors, 10 wgmma",
    ),
    "train-gpt2": (
        "1 attention-mma, 2 chain-mma, 11 column, 15 mma, 1 plain, 8 row, 1 transpose, 11 vectors",
        "1 attention-mma, 2 chain-mma, 11 column, 5 mma, 1 plain, 8 row, 6 transpose, 11 vectors, 10 wgmma",
    ),
    "attention-gradient": (
        "1 attention-mma, 2 chain-mma, 1 row, 1 vectors",
        "1 attention-wgmma, 2 chain-mma, 1 row, 1 vectors",
    ),
    "grouped": ("1 mma, 1 plain, 2 vectors", "1 plain, 2 vectors, 1 wgmma"),
    "lstm": ("1 mma, 1 steps-block, 1 transpose", "1 steps-block, 1 transpose, 1 wgmma"),
    "train-language": (
        "1 attention-mma, 2 chain-mma, 10 mma, 1 plain, 3 row, 10 vectors",
        "1 attention-mma, 2 chain-mma, 3 mma, 1 plain, 3 row, 2 transpose, 12 vectors, 7 wgmma",
    ),
    "experts": ("1 column, 4 mma, 7 plain, 1 row, 1 vectors", "1 column, 7 plain, 1 row, 1 vectors, 4 wgmma"),
    "mamba": ("4 mma, 1 steps, 3 vectors, 1 window", "1 steps, 3 vectors, 4 wgmma, 1 window"),
    "paged": ("1 attention-mma", "1 attention-mma"),
}


def with_two_layers(make):
    """More layers would only repeat their kernels."""
    if make.func in (workloads.random_bert, workloads.smollm2):
        return partial(make, num_hidden_layers=2)
    if make.func is workloads.training.transformer:
        return partial(make.func, 2, *make.args[1:])
    return make


def families_in(loops):
    counts = Counter()
    for kind, family in re.findall(r"^kernel ([a-z]+)_\d+ \(([a-z]+(?:-[a-z]+)*)", loops, re.MULTILINE):
        counts[f"product-as-{family}" if kind == "contraction" and family in ("row", "column") else family] += 1
    return ", ".join(f"{count} {family}" for family, count in sorted(counts.items()))


class GpuFamilies(Case):
    def test_every_kernel_keeps_its_family(self):
        for name, workload in workloads.SUITES["cuda"].items():
            with self.subTest(name), mock.patch.object(workload, "make", with_two_layers(workload.make)):
                workloads.export("cuda", name, self.folder)
                graph = kinds.step_of("cuda", workload.kind, self.folder)
                loops = (self.ok("compile", *graph, "--target", target, "--emit=loops") for target in TARGETS)
                self.assertEqual(tuple(map(families_in, loops)), FAMILIES.get(name))


if __name__ == "__main__":
    main()
