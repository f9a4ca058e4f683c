"""Brings callers' values into the forms that the C API takes, and outputs back."""

from typing import Any

import numpy as np

from heddle import _native
from heddle._dlpack import CPU, CUDA, CUDA_HOST, CUDA_MANAGED, Borrowed
from heddle._ports import BY_NUMPY_NAME, Array, Port, Shape

# As the runtime's own buffers have it, so that kernels may write there.
ALIGNMENT = 256


def made_dense(port: Port, array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """A view may have far more elements than memory could hold. One with too many is left for the runtime to refuse."""
    return np.asarray(array, dtype, order="C") if array.size <= port.most else np.empty(0, dtype)


def from_numpy(port: Port, array: Array) -> tuple[Shape, Array]:
    """A dtype that NumPy lacks comes as ml_dtypes has it, or in the dtype that holds it, and is then rounded."""
    if array.dtype.name not in (port.numpy.name, port.dtype.numpy_name):
        known = BY_NUMPY_NAME.get(array.dtype.name)
        raise port.misfit(known.name if known else str(array.dtype), array.shape)
    dense = made_dense(port, array, port.numpy)
    if port.is_plain:
        return array.shape, dense
    if port.numpy.kind in "iu" and dense.size:
        low = -(1 << port.dtype.bits - 1) if port.numpy.kind == "i" else 0
        high = low + (1 << port.dtype.bits) - 1
        for extreme in dense.min(), dense.max():
            if not low <= extreme <= high:
                raise port.refusal(f"expected values of {port.dtype.name}, from {low} to {high}, found {extreme}")
    packed = port.dtype.packed(dense.size)
    _native.convert(port.dtype.holder, dense, port.dtype.number, packed, dense.size)
    return array.shape, packed


def take_input(port: Port, value: Any, gpu: int, stream: int) -> tuple[Shape, Array | Borrowed]:
    """Its shape, and either its dense bytes on the host or its place on the GPU."""
    if isinstance(value, (np.ndarray, np.generic)):
        return from_numpy(port, np.asarray(value))
    if not hasattr(value, "__dlpack__"):
        try:
            array = np.asarray(memoryview(value))
        except (TypeError, ValueError):
            found = type(value).__name__
            raise port.refusal(f"expected an array with DLPack or the buffer protocol, found a {found}") from None
        return from_numpy(port, array)

    try:
        kind, number = value.__dlpack_device__()
    except (BufferError, ValueError, RuntimeError) as error:
        raise port.refusal(str(error)) from error
    is_on_host = kind in (CPU, CUDA_HOST)
    if not is_on_host and (kind not in (CUDA, CUDA_MANAGED) or number != gpu):
        place = f"cuda:{number}" if kind in (CUDA, CUDA_MANAGED) else f"a device of DLPack's type {int(kind)}"
        raise port.refusal(f"it is on {place}, and the session takes host memory" + (f" or cuda:{gpu}" * (gpu >= 0)))
    if hasattr(value, "resolve_neg"):  # PyTorch can put off a negation, and then leaves it out of the capsule.
        value = value.resolve_neg()
    tensor = Borrowed(port, value, None if is_on_host else stream)
    if tensor.dtype is port.dtype:
        return tensor.shape, made_dense(port, tensor.bits()) if is_on_host else tensor
    if is_on_host and tensor.dtype.number == port.dtype.holder:
        return from_numpy(port, tensor.bits().view(port.numpy))
    raise port.misfit(tensor.dtype.name, tensor.shape)


def read_widened(session: "_native.Handle", port: Port, result: Array) -> None:
    """Reads an output of a dtype that NumPy lacks."""
    packed = port.dtype.packed(result.size)
    _native.read_output(session, port.key, packed)
    _native.convert(port.dtype.number, packed, port.dtype.holder, result, result.size)


def bind_new_array(session: "_native.Handle", port: Port) -> Array:
    """Has the CPU write a fixed output straight into a new array."""
    size = port.most * port.numpy.itemsize
    room = np.empty(size + ALIGNMENT, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    _native.bind_device_output(session, port.key, room.ctypes.data + start, size)
    return room[start : start + size].view(port.numpy).reshape(port.shape)
