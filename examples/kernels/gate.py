"""Writes gate.ptx beside this file. It needs Triton (3.6.0 made the file that is here) but no GPU."""

import os
from pathlib import Path

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def gate(x: tl.tensor, up: tl.tensor, y: tl.tensor, n: tl.tensor) -> None:
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    value = tl.load(x + at, at < n)
    tl.store(y + at, value * tl.sigmoid(value) * tl.load(up + at, at < n), at < n)


os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
source = triton.compiler.ASTSource(gate, {"x": "*fp32", "up": "*fp32", "y": "*fp32", "n": "i32"})
target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
kernel = triton.compile(source, target=target, options={"num_warps": 4})
Path(__file__).with_suffix(".ptx").write_text(kernel.asm["ptx"])
print(f"block: [{32 * kernel.metadata.num_warps}], shared: {kernel.metadata.shared}")
