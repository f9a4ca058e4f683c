"""One contestant on one workload, in a process of its own, since thread pools spin and a GPU's faults are sticky.

usage: peers.py PEER SUITE NAME KIND FOLDER THREADS

It writes its result to FOLDER/PEER.npy and prints its peak memory in MB. Then, for each line of input, it times that
many steps and prints the time of one in milliseconds. Heddle runs nothing, and has no result, until the first line: a
race can then tell a kernel that hangs from a compiler that is slow.
"""

import contextlib
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from measure import HEDDLE, run

from racing import kinds

MOST_CHECKED_ELEMENTS = 2**23


@dataclass
class Task:
    suite: str
    name: str
    kind: str
    folder: Path
    threads: int

    @property
    def checked_steps(self) -> int:
        return kinds.checked_steps(self.kind)

    def sizes(self, kind: str) -> dict[str, int]:
        """The "dims" that the model leaves open, or the "bounds" of its lengths that depend on data."""
        path = self.folder / "sizes.json"
        return json.loads(path.read_text())[kind] if path.exists() else {}


@dataclass
class Peer:
    result: Any  # Of the last checked step, or a function that runs those steps, or None if it computes something else.
    run_steps: Callable[[int], None]  # Queues that many steps, and waits for the last.


def host_timer(step: Callable[[], Any], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def time_steps(task: Task, peer: Peer, count: int) -> float:
    """On a CPU, the median step. On a GPU, steps are queued back to back on the same buffers and share out the time."""
    peer.run_steps({"emu": 1, "cpu": min(3, count), "cuda": 3}[task.suite])
    if task.suite == "cpu":
        return host_timer(partial(peer.run_steps, 1), count)
    return host_timer(partial(peer.run_steps, count), 1) / count


def repeated(step: Callable[[], Any], wait: Callable[[Any], Any] = lambda _: None) -> Callable[[int], None]:
    def run_steps(count: int) -> None:
        for _ in range(count - 1):
            step()
        wait(step())

    return run_steps


def heddle(task: Task) -> Peer:
    from racing.session import Session

    program = task.folder / "model.heddle"
    sizes = [f"--{flag}={name}={size}" for flag in ("dim", "bound") for name, size in task.sizes(f"{flag}s").items()]
    run(
        HEDDLE,
        "compile",
        *kinds.step_of(task.suite, task.kind, task.folder),
        *sizes,
        f"--device={task.suite}",
        "-o",
        program,
    )
    session = Session(program, task.suite)
    session.bind_inputs(task.folder / "inputs.safetensors")

    def result() -> np.ndarray:
        session.run(task.checked_steps)
        return session.first_output()

    return Peer(result, session.run)


def onnx_runtime(task: Task) -> Peer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnxruntime
    from safetensors.numpy import load_file

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = task.threads
    for name, size in task.sizes("dims").items():
        options.add_free_dimension_override_by_name(name, size)
    # By default it rounds f32 activations to 8 bits where they meet dequantised weights.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(task.folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    step = partial(session.run, None, load_file(task.folder / "inputs.safetensors"))
    return Peer(step()[0], repeated(step))


def open_vino(task: Task) -> Peer:
    import openvino
    from safetensors.numpy import load_file

    settings = {
        "INFERENCE_NUM_THREADS": task.threads,
        "ENABLE_HYPER_THREADING": True,  # Else it may use fewer threads than the others.
        # By default it computes in bf16 where the CPU can, and rounds activations to 8 bits where weights are quantised.
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    core, inputs = openvino.Core(), load_file(task.folder / "inputs.safetensors")
    model = core.read_model(task.folder / "model.onnx")
    model.reshape({name: list(value.shape) for name, value in inputs.items()})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for name, value in inputs.items():
        request.set_tensor(name, openvino.Tensor(value))
    step = partial(request.infer, share_outputs=True)
    return Peer(step()[0].copy(), repeated(step))


def xla(task: Task) -> Peer:
    import jax
    import onnx
    from safetensors.flax import load_file

    from racing.onnx_to_jax import translate

    jax.config.update("jax_platforms", "cuda" if task.suite == "cuda" else "cpu")
    function, weights = translate(onnx.load(task.folder / "model.onnx").graph)
    step = partial(jax.jit(function), jax.device_put(weights) | load_file(task.folder / "inputs.safetensors"))
    return Peer(step().astype(np.float32), repeated(step, jax.block_until_ready))


def torch_device(task: Task) -> tuple[str, Callable[[Any], Any]]:
    """Where PyTorch runs, and how to wait for it there."""
    import torch

    torch.set_num_threads(task.threads)
    return ("cuda", lambda _: torch.cuda.synchronize()) if task.suite == "cuda" else ("cpu", lambda _: None)


def pytorch(task: Task, compiled: bool = False, attention: str | None = None) -> Peer:
    import torch
    import training
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from racing.workloads import build

    device, wait = torch_device(task)
    torch.backends.cudnn.benchmark = True
    model = build(task.suite, task.name)
    if task.kind in kinds.TRAINING:
        torch.backends.cuda.matmul.allow_tf32 = True
        train = training.adam_step(model, device, compiled)
        return Peer([train().item() for _ in range(task.checked_steps)][-1], repeated(train, wait))

    torch.set_grad_enabled(False)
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
        with sdpa_kernel(getattr(SDPBackend, attention)) if attention else contextlib.nullcontext():
            return module(*inputs)

    return Peer(step().float().cpu(), repeated(step, wait))


def device_copy(task: Task) -> Peer:
    """Moves as many bytes as the workload must, half of them in and half out."""
    import torch

    from racing.workloads import build, facts_of

    device, wait = torch_device(task)
    source = torch.randn(facts_of(build(task.suite, task.name))["bytes"] // 8, device=device)
    return Peer(None, repeated(partial(torch.empty_like(source).copy_, source), wait))


def dense_product(task: Task) -> Peer:
    """As many multiplications as a grouped product, with one expert for all the rows."""
    from racing.workloads import build

    device, wait = torch_device(task)
    model = build(task.suite, task.name)
    weights = next(model.module.parameters()).detach()[0].to(device)
    return Peer(None, repeated(partial(model.inputs["x"].to(device).matmul, weights), wait))


PEERS: dict[str, Callable[[Task], Peer]] = {
    "heddle": heddle,
    "onnxruntime": onnx_runtime,
    "openvino": open_vino,
    "xla": xla,
    "eager": pytorch,
    "compiled": partial(pytorch, compiled=True),
    "flash": partial(pytorch, attention="FLASH_ATTENTION"),
    "cudnn": partial(pytorch, attention="CUDNN_ATTENTION"),
    "copy": device_copy,
    "dense": dense_product,
}


def save_result(path: Path, peer: Peer) -> None:
    """Once. Of a large result it keeps every nth element, and an odd n visits every column."""
    if peer.result is not None:
        flat = np.ravel(np.asarray(peer.result() if callable(peer.result) else peer.result))
        np.save(path, flat[:: flat.size // MOST_CHECKED_ELEMENTS | 1])
        peer.result = None


def take_standard_output() -> TextIO:
    """Whatever a library or its compiler prints from here on goes to the log, and not among the answers."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return answers


def main(name: str, task: Task) -> None:
    answers = take_standard_output()
    peer, path = PEERS[name](task), task.folder / f"{name}.npy"
    if not callable(peer.result):
        save_result(path, peer)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, file=answers)
    for line in sys.stdin:
        save_result(path, peer)
        print(time_steps(task, peer, int(line)), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], Task(sys.argv[2], sys.argv[3], sys.argv[4], Path(sys.argv[5]), int(sys.argv[6])))
