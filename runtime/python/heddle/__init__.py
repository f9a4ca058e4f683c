"""Compile JSON and ONNX graphs for CPUs and NVIDIA GPUs, and run them.

session = heddle.load("encoder.onnx", dims={"batch": (1, 8), "tokens": (1, 512)})
outputs = session.run({"input_ids": ids, "attention_mask": mask})
"""

from heddle import _native
from heddle._compiling import compile, load
from heddle._dlpack import DeviceArray
from heddle._errors import InputError, RunError
from heddle._session import Session

__all__ = ["DeviceArray", "InputError", "RunError", "Session", "compile", "load"]
__version__: str = _native.version()
