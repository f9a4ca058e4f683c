"""One peer on one workload, in a process of its own, since thread pools spin.

usage: peers.py PEER SUITE NAME FOLDER THREADS

It writes its result to FOLDER/PEER.npy and prints its peak memory in MB. Then, for each line of input, it times that
many steps and prints their median in milliseconds.
"""

import contextlib
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np


@dataclass
class Task:
    suite: str
    name: str
    folder: Path
    threads: int


@dataclass
class Peer:
    result: Any
    time_steps: Callable[[int], float]


def host_timer(step: Callable[[], Any], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def event_timer(step: Callable[[], Any], count: int) -> float:
    import torch

    times = []
    for _ in range(count):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def onnx_runtime(task: Task) -> Peer:
    import onnxruntime
    from safetensors.numpy import load_file

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = task.threads
    session = onnxruntime.InferenceSession(task.folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    step = partial(session.run, None, load_file(task.folder / "inputs.safetensors"))
    return Peer(step()[0], partial(host_timer, step))


def xla(task: Task) -> Peer:
    import jax
    import onnx
    from safetensors.flax import load_file

    from racing.onnx_to_jax import translate

    function, weights = translate(onnx.load(task.folder / "model.onnx").graph)
    step = partial(jax.jit(function), jax.device_put(weights) | load_file(task.folder / "inputs.safetensors"))

    def queued(count: int) -> float:
        """JAX shows no device timers, so this keeps its queue full and shares out the time."""

        def run_all() -> None:
            for _ in range(count - 1):
                step()
            step().block_until_ready()

        return host_timer(run_all, 1) / count

    timer = queued if task.suite == "cuda" else partial(host_timer, lambda: step().block_until_ready())
    return Peer(step().astype(np.float32), timer)


def pytorch(task: Task, compiled: bool = False, flash: bool = False) -> Peer:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from racing.workloads import build

    torch.set_num_threads(task.threads)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if task.suite == "cuda" else "cpu"
    model = build(task.suite, task.name)
    module: Any = model.module.to(device)
    inputs = [tensor.to(device) for tensor in model.inputs.values()]
    if any(isinstance(part, torch.nn.Conv2d) for part in module.modules()):
        module = module.to(memory_format=torch.channels_last)
        inputs = [tensor.to(memory_format=torch.channels_last) for tensor in inputs]
    if compiled:
        for tensor in inputs:
            torch._dynamo.mark_static_address(tensor)  # Else a CUDA graph copies it at each step.
        module = torch.compile(module, options={"freezing": True, "triton.cudagraphs": device == "cuda"})

    def step() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if flash else contextlib.nullcontext():
            return module(*inputs)

    return Peer(step().float().cpu(), partial(event_timer if device == "cuda" else host_timer, step))


PEERS: dict[str, Callable[[Task], Peer]] = {
    "onnxruntime": onnx_runtime,
    "xla": xla,
    "eager": pytorch,
    "compiled": partial(pytorch, compiled=True),
    "flash": partial(pytorch, flash=True),
}


def main(name: str, task: Task) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        peer = PEERS[name](task)
    np.save(task.folder / f"{name}.npy", np.asarray(peer.result))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)
    for line in sys.stdin:
        peer.time_steps(3)
        print(peer.time_steps(int(line)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Task(sys.argv[2], sys.argv[3], Path(sys.argv[4]), int(sys.argv[5])))
