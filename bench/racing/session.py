"""Heddle through its C API, so that a race can drive it and time it as it does the peers."""

import ctypes
import os
from pathlib import Path

import numpy as np
import safetensors
from measure import HEDDLE

I32, BF16, F32 = 3, 10, 11  # Of heddle_dtype.


class Port(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    )


class Session:
    def __init__(self, program: Path, device: str) -> None:
        self.library = ctypes.CDLL(str(HEDDLE.with_name("libheddle.so")))
        self.library.heddle_last_error.restype = ctypes.c_char_p
        self.library.heddle_output.restype = ctypes.POINTER(Port)
        self.handle = ctypes.c_void_p()
        self.inputs: dict[str, bytes | np.ndarray] = {}  # A device may read them during any later step.
        self.check(self.library.heddle_load(os.fsencode(program), device.encode(), 0, ctypes.byref(self.handle)))

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.heddle_last_error().decode())

    def bind_inputs(self, path: Path) -> None:
        for name, tensor in safetensors.deserialize(path.read_bytes()):
            self.inputs[name] = data = bytes(tensor["data"])
            self.check(self.library.heddle_bind_input(self.handle, name.encode(), data, ctypes.c_size_t(len(data))))

    def bind_array(self, name: str, value: np.ndarray) -> None:
        """For an input with ranged dims."""
        self.inputs[name] = value
        tensor = (ctypes.c_size_t(value.ndim), value.ctypes.shape, value.ctypes, ctypes.c_size_t(value.nbytes))
        self.check(self.library.heddle_bind_shaped_input(self.handle, name.encode(), *tensor))

    def carry(self, output: str, name: str) -> None:
        self.check(self.library.heddle_carry(self.handle, output.encode(), name.encode()))

    def run(self, steps: int) -> None:
        self.check(self.library.heddle_run(self.handle, ctypes.c_int64(steps), None))

    def first_output(self) -> np.ndarray:
        """Flat, and as f32."""
        port = self.library.heddle_output(self.handle, ctypes.c_size_t(0)).contents
        size = ctypes.c_size_t()
        self.check(self.library.heddle_output_shape(self.handle, port.name, None, ctypes.byref(size)))
        data = np.empty(size.value, np.uint8)
        self.check(self.library.heddle_read_output(self.handle, port.name, data.ctypes, size))
        if port.dtype == BF16:
            return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        if port.dtype == I32:
            return data.view(np.int32).astype(np.float32)
        assert port.dtype == F32
        return data.view(np.float32)
