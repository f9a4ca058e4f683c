"""A small array library for the GPU, over the driver. It makes and takes DLPack tensors as the protocol says."""

import ctypes
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
    py_object,
)

import numpy as np

driver = ctypes.CDLL("libcuda.so.1")
python = ctypes.pythonapi
python.PyCapsule_New.restype, python.PyCapsule_New.argtypes = py_object, [c_void_p, c_char_p, c_void_p]
python.PyCapsule_GetPointer.restype, python.PyCapsule_GetPointer.argtypes = c_void_p, [py_object, c_char_p]
python.PyCapsule_SetName.argtypes = [py_object, c_char_p]
NON_BLOCKING = 1


class View(ctypes.Structure):
    _fields_ = (
        *(("data", c_uint64), ("device_type", c_int32), ("device_id", c_int32), ("rank", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class Unversioned(ctypes.Structure):
    _fields_ = (("view", View), ("owner", c_void_p), ("deleter", ctypes.CFUNCTYPE(None, c_void_p)))


class Versioned(ctypes.Structure):
    _fields_ = (
        *(("major", c_int32), ("minor", c_int32), ("owner", c_void_p)),
        *(("deleter", ctypes.CFUNCTYPE(None, c_void_p)), ("flags", c_uint64), ("view", View)),
    )


def call(name, *arguments):
    status = getattr(driver, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def made(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


call("cuInit", 0)
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
STREAM = made("cuStreamCreate", NON_BLOCKING)


class GpuArray:
    """Its values, of f32, arrive by a copy that is queued on STREAM. `view` picks from the whole, as in NumPy."""

    def __init__(self, whole, view=lambda whole: whole, waits=True, gpu=0):
        self.waits, self.gpu, self.part = waits, gpu, view(whole)
        source, self.memory = (made("cuMemAlloc_v2", c_size_t(whole.nbytes)) for _ in range(2))
        call("cuMemcpyHtoDAsync_v2", source, c_void_p(whole.ctypes.data), c_size_t(whole.nbytes), STREAM)
        call("cuMemcpyDtoDAsync_v2", self.memory, source, c_size_t(whole.nbytes), STREAM)
        numbers = c_int64 * self.part.ndim
        shape, strides = numbers(*self.part.shape), numbers(*(stride // 4 for stride in self.part.strides))
        offset = self.part.ctypes.data - whole.ctypes.data
        self.managed = Unversioned(View(self.memory.value, 2, gpu, self.part.ndim, 2, 32, 1, shape, strides, offset))

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream):
        if self.waits:
            event = made("cuEventCreate", 0)
            call("cuEventRecord", event, STREAM)
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        return python.PyCapsule_New(ctypes.addressof(self.managed), b"dltensor", None)


class Taken:
    """Another library's tensor of f32."""

    def __init__(self, tensor, version=(1, 0)):
        capsule = tensor.__dlpack__(stream=STREAM.value, max_version=version)
        name, used = (b"dltensor_versioned", b"used_dltensor_versioned") if version else (b"dltensor", b"used_dltensor")
        self.managed = (Versioned if version else Unversioned).from_address(python.PyCapsule_GetPointer(capsule, name))
        python.PyCapsule_SetName(capsule, used)

    def read(self):
        view = self.managed.view
        assert (view.device_type, view.device_id, view.code, view.bits, view.lanes) == (2, 0, 2, 32, 1)
        result = np.empty(view.shape[: view.rank], np.float32)
        assert view.strides[: view.rank] == [stride // 4 for stride in result.strides]
        address = c_uint64(view.data + view.byte_offset)
        call("cuMemcpyDtoHAsync_v2", c_void_p(result.ctypes.data), address, c_size_t(result.nbytes), STREAM)
        call("cuStreamSynchronize", STREAM)
        self.managed.deleter(ctypes.addressof(self.managed))
        return result
