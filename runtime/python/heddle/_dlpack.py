"""Tensors that cross by DLPack."""

from typing import Any, NoReturn

import numpy as np

from heddle import _native
from heddle._ports import BY_DLPACK, Array, DType, Port, Shape, type_text

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13


class Borrowed:
    """Another library's tensor, whose memory is valid while this lives."""

    def __init__(self, port: Port, value: Any, stream: int | None) -> None:
        """`stream` is made to wait for the work that makes the value."""
        try:
            try:
                self.capsule = value.__dlpack__(stream=stream, max_version=(1, 1))
            except TypeError:  # The protocol had no versions at first.
                self.capsule = value.__dlpack__(stream=stream)
            self.address, code, self.shape, self.strides = _native.unpack(self.capsule)
        except (BufferError, RuntimeError) as error:
            raise port.refusal(str(error)) from error
        if code not in BY_DLPACK:
            raise port.refusal(f"expected {port.text}, found a tensor of {getattr(value, 'dtype', code)}")
        self.dtype = BY_DLPACK[code]

    def extent(self) -> int:
        """The bytes from its first element to the end of its furthest."""
        if 0 in self.shape:
            return 0
        elements, dense = 1, 1
        for axis in reversed(range(len(self.shape))):
            elements += (self.shape[axis] - 1) * max(self.strides[axis] if self.strides else dense, 0)
            dense *= self.shape[axis]
        return elements * self.dtype.bits // 8

    @property
    def __array_interface__(self) -> dict[str, Any]:
        size = self.dtype.bits // 8
        strides = tuple(stride * size for stride in self.strides) if self.strides else None
        return {
            "version": 3,
            "data": (self.address, True),
            "typestr": f"<u{size}",
            "shape": self.shape,
            "strides": strides,
        }

    def bits(self) -> Array:
        """A tensor in host memory, as unsigned integers."""
        return np.empty(self.shape, f"u{self.dtype.bits // 8}") if 0 in self.shape else np.asarray(self)


class DeviceArray:
    """An output in a GPU's memory, which is the caller's. `torch.from_dlpack` and its like take it with no copy.

    It has a `shape`, a `dtype` such as "f32", and a `device` such as "cuda:0".
    """

    def __init__(self, memory: "_native.DeviceMemory", gpu: int, dtype: DType, shape: Shape) -> None:
        self._memory, self._gpu, self._dtype = memory, gpu, dtype
        self._shape = shape

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype.name

    @property
    def device(self) -> str:
        return f"cuda:{self._gpu}"

    def __repr__(self) -> str:
        return f"<heddle.DeviceArray {type_text(self.dtype, self.shape)} on {self.device}>"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"the array is on {self.device}; take it with a GPU library's from_dlpack, and copy that")

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The values were complete when `run` returned, so no stream has to wait for them."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"a DeviceArray can't copy itself; take it on {self.device}, and copy that")
        assert self._dtype.dlpack
        code, bits, _ = self._dtype.dlpack
        return _native.pack(self._memory, self._gpu, code, bits, self._shape, bool(max_version and max_version[0] >= 1))
