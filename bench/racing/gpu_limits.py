"""Prints a GPU's limits as limits.cpp does a CPU's: cuBLAS's bf16 rate on a large product, and a device copy's."""

import json
from functools import partial

import torch

from racing.peers import event_timer

SIZE = 8192

if __name__ == "__main__":
    a, b = (torch.randn(SIZE, SIZE, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    source = torch.randn(2**28, device="cuda")
    gflops = 2 * SIZE**3 / event_timer(partial(torch.matmul, a, b), 20) / 1e6
    gigabytes = 2 * source.nbytes / event_timer(partial(torch.empty_like(source).copy_, source), 20) / 1e6
    print(json.dumps({"gflops": gflops, "gigabytes": gigabytes}))
