"""Dtypes, and the inputs and outputs of a program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from heddle import _native
from heddle._errors import InputError

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]

# DLPack's codes, by the name of a dtype or its first letter.
CODES = {"i": 0, "u": 1, "f": 2, "bf16": 4, "bool": 6}
CODES |= {"f8e4m3": 10, "f8e4m3fnuz": 11, "f8e5m2": 12, "f8e5m2fnuz": 13, "f8e8m0": 14}


@dataclass(frozen=True, slots=True)
class DType:
    number: int
    name: str
    numpy_name: str  # It is ml_dtypes' if NumPy lacks the dtype.
    bits: int
    holder: int  # The dtype that holds its values in NumPy: itself if it can, else a wider one.
    dlpack: tuple[int, int, int] | None  # Its code, bits and lanes. Libraries disagree on elements under a byte.

    def packed(self, count: int) -> Array:
        """Room for that many elements."""
        return np.empty((count * self.bits + 7) // 8, np.uint8)


DTYPES = [
    DType(
        number,
        name,
        numpy_name,
        bits,
        holder,
        (CODES[name if name in CODES else name[0]], bits, 1) if bits >= 8 else None,
    )
    for number, (name, numpy_name, bits, holder) in enumerate(_native.dtypes())
]
BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DTYPES}
BY_DLPACK = {dtype.dlpack: dtype for dtype in DTYPES}


def key_of(name: object) -> bytes:
    """A name as the C API takes it."""
    if not isinstance(name, str) or "\0" in name:
        raise InputError(f"expected the name of an input or an output, found {name!r}")
    return name.encode(errors="surrogateescape")


def type_text(dtype: str, dims: Sequence[object]) -> str:
    return f"{dtype}[{','.join(map(str, dims))}]"


class Port:
    __slots__ = ("dtype", "is_fixed", "is_plain", "key", "most", "name", "numpy", "shape", "text")

    def __init__(self, raw: "_native.RawPort") -> None:
        self.key, number, self.shape, names = raw
        self.name = self.key.decode(errors="surrogateescape")
        self.dtype = DTYPES[number]
        self.is_plain = self.dtype.holder == number  # NumPy has its dtype.
        self.numpy = np.dtype(DTYPES[self.dtype.holder].numpy_name)
        self.most = math.prod(self.shape)  # Of its elements.
        self.is_fixed = not any(names)
        dims = [name.decode(errors="replace") if name else length for name, length in zip(names, self.shape)]
        self.text = type_text(self.dtype.name, dims)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"the input {self.name!r}: {reason}")

    def misfit(self, dtype: str, shape: Shape) -> InputError:
        return self.refusal(f"expected {self.text}, found {type_text(dtype, shape)}")
