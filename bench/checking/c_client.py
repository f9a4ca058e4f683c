"""Uses the C API as an application would, on a device and on `cpu`, and fails unless both give the same values.

usage: c_client.py LIBRARY DEVICE PROGRAM CPU-PROGRAM    The programs are the accumulator of runtime.py.
"""

import ctypes
import random
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64, c_size_t
from typing import Any

X_SIZE, W_SIZE, SUM_SIZE = 40 * 72, 72 * 88, 40 * 88


class Session:
    def __init__(self, library: ctypes.CDLL, program: str, device: str) -> None:
        self.library, self.handle = library, ctypes.c_void_p()
        self.check(library.heddle_load(program.encode(), device.encode(), 1, ctypes.byref(self.handle)))

    def check(self, status: int) -> None:
        if status != 0:
            sys.exit(f"error: status {status}: {self.library.heddle_last_error().decode()}")

    def call(self, function: str, *arguments: Any) -> None:
        self.check(getattr(self.library, f"heddle_{function}")(self.handle, *arguments))

    def pass_tensor(self, function: str, name: str, data: Any) -> None:
        self.call(function, name.encode(), data, c_size_t(ctypes.sizeof(data)))

    def read(self, function: str, name: str) -> list[float]:
        data = (ctypes.c_float * SUM_SIZE)()
        self.pass_tensor(function, name, data)
        return list(data)


def halves(count: int, seed: int) -> Any:
    values = random.Random(seed).choices(range(-4, 5), k=count)
    return ctypes.create_string_buffer(struct.pack(f"<{count}e", *values), 2 * count)


def step_on_strided_input(session: Session) -> list[float]:
    """The input is the upper half of each of an output's floats, on the device, so the gathering kernel must fetch it."""
    kept, zeros = ctypes.c_void_p(), (ctypes.c_float * SUM_SIZE)()
    session.pass_tensor("write_variable", "total", zeros)
    session.call("step")
    session.call("keep_output", b"sum", ctypes.byref(kept))
    first = ctypes.c_void_p(session.library.heddle_buffer_data(kept) + 2)
    shape, strides = (c_int64 * 2)(40, 72), (c_int64 * 2)(2 * 88, 2)
    session.call("bind_device_input", b"x", c_size_t(2), shape, strides, first, c_size_t(4 * SUM_SIZE - 2))
    session.pass_tensor("write_variable", "total", zeros)
    session.call("step_on_stream", None)
    result = session.read("read_output", "sum")
    session.library.heddle_buffer_free(kept)
    return result


def exercise(library: ctypes.CDLL, program: str, device: str) -> dict[str, list[float]]:
    session, seen = Session(library, program, device), {}
    w, stream, inputs = halves(W_SIZE, 0), halves(3 * X_SIZE, 1), [halves(X_SIZE, seed) for seed in (2, 3, 4)]
    session.pass_tensor("bind_input", "w", w)
    for step, x in enumerate(inputs):
        session.pass_tensor("bind_input", "x", x)
        session.call("step")
        seen[f"the output of step {step}"] = session.read("read_output", "sum")

    session.pass_tensor("write_variable", "total", (ctypes.c_float * SUM_SIZE)(*range(SUM_SIZE)))
    collected = (ctypes.c_float * (9 * SUM_SIZE))()
    session.pass_tensor("stream_input", "x", stream)
    session.pass_tensor("collect_output", "sum", collected)
    session.call("run", c_int64(9), b"done")
    seen["the collected outputs"] = list(collected)

    # This thread has never had the GPU's context.
    with ThreadPoolExecutor(1) as other:
        other.submit(session.call, "run", c_int64(2), None).result()
    seen["the variable"] = session.read("read_variable", "total")
    seen["the output for a strided input"] = step_on_strided_input(session)
    library.heddle_free(session.handle)
    return seen


def main(path: str, device: str, program: str, cpu_program: str) -> None:
    library = ctypes.CDLL(path)
    library.heddle_last_error.restype = ctypes.c_char_p
    library.heddle_buffer_data.restype = ctypes.c_void_p
    expected = exercise(library, cpu_program, "cpu")
    for session in ("first", "second"):
        for name, found in exercise(library, program, device).items():
            if found != expected[name]:
                sys.exit(f"error: in the {session} session, {device} and cpu differ in {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
