"""Passes PyTorch's tensors and streams to the Python module and to the C API, and fails unless PyTorch agrees.

usage: torch_client.py PACKAGES LIBRARY DEVICE PROGRAM    The program is torch_tensors.py's.
It exits with 77 if PyTorch can't use the device.
"""

import contextlib
import ctypes
import importlib
import sys
from collections.abc import Callable, Iterator
from ctypes import c_int64, c_size_t, c_void_p
from typing import Any

ROWS, COLUMNS = 64, 96
VIEWS: list[Callable[[Any], Any]] = [
    lambda whole: whole.flatten()[: ROWS * COLUMNS].view(ROWS, COLUMNS),
    lambda whole: whole.flatten()[1 : 1 + ROWS * COLUMNS].view(ROWS, COLUMNS),  # It is misaligned.
    lambda whole: whole[:COLUMNS, :ROWS].T,
    lambda whole: whole[3:20, ::2],
    lambda whole: whole[5, :COLUMNS].expand(7, COLUMNS),
]

try:
    torch = importlib.import_module("torch")
except ImportError:
    sys.exit(77)


@contextlib.contextmanager
def slow_stream(device: str) -> Iterator[int]:
    """Work within it starts late, so a reader that doesn't wait for this stream gets old values."""
    if device == "cpu":
        yield 0
        return
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        yield stream.cuda_stream
    stream.synchronize()


def check(what: str, found: Any, x: Any) -> None:
    if found.device != x.device or not torch.equal(found, 1 - x):
        sys.exit(f"error: {what} differs from PyTorch's")


def fresh(device: str) -> Any:
    return torch.randint(-99, 99, (2 * COLUMNS, 2 * COLUMNS), device=device).float()


def through_module(heddle: Any, program: str, device: str) -> None:
    session, kept = heddle.load(program, device), []
    for view in VIEWS:
        with slow_stream(device):
            x = view(fresh(device))
            kept.append((torch.from_dlpack(session.run({"x": x})["y"]), x))
    x = VIEWS[0](fresh(device))
    for _ in range(8):  # The same address again and again is read in place, by a replayed graph.
        with slow_stream(device):
            x.add_(1)
            kept.append((torch.from_dlpack(session.run({"x": x})["y"]), x.clone()))
    session.close()
    for step, (y, x) in enumerate(kept):
        check(f"the module's result {step}", y, x)


def through_c_api(library: ctypes.CDLL, program: str, device: str) -> None:
    def call(function: str, *arguments: Any) -> None:
        if getattr(library, f"heddle_{function}")(*arguments) != 0:
            sys.exit(f"error: {library.heddle_last_error().decode()}")

    library.heddle_last_error.restype = ctypes.c_char_p
    session, kept = c_void_p(), []
    call("load", program.encode(), device.encode(), 1, ctypes.byref(session))
    with slow_stream(device) as stream:
        pairs = [(view(fresh(device)), torch.zeros(ROWS, COLUMNS, device=device)) for view in (*VIEWS, VIEWS[0])]
        for x, y in pairs * 5:
            y.zero_()
            shape, strides = (c_int64 * 2)(*x.shape), (c_int64 * 2)(*x.stride())
            room = c_size_t(x.untyped_storage().nbytes() - 4 * x.storage_offset())
            call("bind_device_input", session, b"x", c_size_t(2), shape, strides, c_void_p(x.data_ptr()), room)
            call("bind_device_output", session, b"y", c_void_p(y.data_ptr()), c_size_t(y.nbytes))
            call("step_on_stream", session, c_void_p(stream))
            kept.append((y[: len(x)].clone(), x))
    call("wait", session)
    library.heddle_free(session)
    for step, (y, x) in enumerate(kept):
        check(f"the C API's result {step}", y, x)


def main(packages: str, library: str, device: str, program: str) -> None:
    if device != "cpu":
        if not torch.cuda.is_available():
            sys.exit(77)
        torch.cuda.set_device(int(device.partition(":")[2] or 0))
    loaded = ctypes.CDLL(library)  # The module then finds it by its soname.
    sys.path.insert(0, packages)
    through_module(importlib.import_module("heddle"), program, device)
    through_c_api(loaded, program, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
