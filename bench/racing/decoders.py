"""One contestant of bench/quantised_decode.py, in a process of its own.

usage: decoders.py PEER SUITE NAME KIND FOLDER THREADS, as for peers.py

FOLDER/model has the model in each format. The process writes the logits that follow the prompt to FOLDER/PEER.npy, and
prints its memory in MB from before it loaded the model. Then it answers each line of input with a number:

  prefill   the milliseconds from the prompt to the logits that follow it
  decode N  the mean milliseconds a token, choosing N tokens greedily after a prompt of one
  memory    its peak memory in MB
"""

import ctypes
import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import smollm
from measure import HEDDLE
from safetensors.numpy import load_file

from racing.peers import host_timer, take_standard_output

CONTEXT = 256  # The most tokens, the prompt's included.

# Runs tokens that follow so many others, and gives the last one's logits.
Step = Callable[[np.ndarray, int], np.ndarray]
# Takes a prompt, and yields once for each step. The first thing that it yields is the logits that follow the prompt.
Decoder = Callable[[np.ndarray], Iterator[np.ndarray | None]]


def greedily(step: Step, tokens: np.ndarray) -> Iterator[np.ndarray]:
    past = 0
    while True:
        logits = step(tokens, past)
        yield logits
        past, tokens = past + tokens.size, np.array([[logits.argmax()]])


def of_onnx_model(run: smollm.Step) -> Decoder:
    def step(tokens: np.ndarray, past: int) -> np.ndarray:
        inputs = {"input_ids": tokens, "attention_mask": np.ones((1, past + tokens.size), np.int64)}
        return run(inputs if past > 0 else inputs | smollm.EMPTY_CACHES)[0, -1]

    return partial(greedily, step)


def heddle(folder: Path, _: int) -> Decoder:
    return of_onnx_model(smollm.heddle(folder / "model.heddle"))


def onnx_runtime(folder: Path, _: int) -> Decoder:
    return of_onnx_model(smollm.onnx_runtime(folder / "model/model.onnx"))


def genai(folder: Path, threads: int) -> Decoder:
    import onnxruntime_genai

    config = onnxruntime_genai.Config(str(folder / "model"))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = onnxruntime_genai.Model(config)
    settings = onnxruntime_genai.GeneratorParams(model)
    settings.set_search_options(min_length=CONTEXT, max_length=CONTEXT)
    generator = onnxruntime_genai.Generator(model, settings)

    def decode(tokens: np.ndarray) -> Iterator[np.ndarray | None]:
        generator.rewind_to(0)
        generator.append_tokens(tokens.astype(np.int32))
        logits = generator.get_logits().ravel().copy()
        generator.generate_next_token()  # The first call only chooses from those logits.
        yield logits
        while True:
            generator.generate_next_token()
            yield None

    return decode


def llama_cpp(folder: Path, threads: int) -> Decoder:
    library = ctypes.CDLL(str(folder / "libdecoder.so"))
    library.decoder_open.restype = ctypes.c_bool
    library.decoder_step.restype = ctypes.POINTER(ctypes.c_float)
    if not library.decoder_open(os.fsencode(folder / "model/model.gguf"), threads, CONTEXT):
        sys.exit("llama.cpp could not load the model")

    def step(tokens: np.ndarray, past: int) -> np.ndarray:
        return np.ctypeslib.as_array(library.decoder_step(tokens.ctypes, tokens.size, past), (smollm.VOCABULARY,))

    return partial(greedily, step)


DECODERS = {"heddle": heddle, "onnxruntime-genai": genai, "onnxruntime": onnx_runtime, "llama.cpp": llama_cpp}


def load_runtime(name: str, folder: Path) -> None:
    """A runtime's code counts as the process's own memory, and not as the model's."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    if name.startswith("onnxruntime"):
        importlib.import_module(name.replace("-", "_"))
    else:
        ctypes.CDLL(str(HEDDLE.with_name("libheddle.so") if name == "heddle" else folder / "libdecoder.so"))


def peak_megabytes() -> float:
    """Unlike getrusage's figure, this one doesn't start from the parent's."""
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def answer(request: list[str], decoder: Decoder, prompt: np.ndarray) -> float:
    if request[0] == "memory":
        return peak_megabytes()
    if request[0] == "prefill":
        return host_timer(lambda: next(decoder(prompt)), 3)
    steps, count = decoder(prompt[:, :1]), int(request[1])
    next(steps)
    start = time.perf_counter()
    for _ in range(count):
        next(steps)
    return 1000 * (time.perf_counter() - start) / count


def main(name: str, folder: Path, threads: int) -> None:
    answers = take_standard_output()
    prompt = load_file(folder / "model/inputs.safetensors")["input_ids"]
    load_runtime(name, folder)
    own = peak_megabytes()
    decoder = DECODERS[name](folder, threads)
    np.save(folder / f"{name}.npy", np.asarray(next(decoder(prompt))))
    print(own, file=answers)
    for line in sys.stdin:
        print(answer(line.split(), decoder, prompt), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[5]), int(sys.argv[6]))
