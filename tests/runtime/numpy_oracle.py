"""Writes files with NumPy and safetensors for numpy_test.cpp to read, and reads back what that wrote.

usage: numpy_oracle.py write FOLDER | check FILE.safetensors
"""

import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from numpy.lib import format as npy

FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", *FLOATS]


def samples():
    arrays = {dtype: (np.arange(24) % 5).reshape(2, 3, 4).astype(dtype) for dtype in DTYPES}
    return {**arrays, "scalar": np.array(2.5), "empty": np.zeros((0, 3), "float32"), 'naïve "row"': np.arange(3)}


def write_layouts(folder):
    for name, array in samples().items():
        np.save(folder / f"{name}.npy", array)
        np.save(folder / f"{name}.fortran.npy", array.copy(order="F"))
        np.save(folder / f"{name}.big.npy", array.astype(array.dtype.newbyteorder(">")))
        np.save(folder / f"{name}.both.npy", array.astype(array.dtype.newbyteorder(">"), order="F"))
        for version in (2, 3):
            with open(folder / f"{name}.v{version}.npy", "wb") as file:
                npy.write_array(file, array, version=(version, 0))
    np.savez(folder / "stored.npz", **samples())
    np.savez_compressed(folder / "deflated.npz", **samples())
    np.savez_compressed(folder / "one.npz", x=np.arange(100))
    # Every size and offset now takes the form that it has in an archive over 4 GiB.
    zipfile.ZIP64_LIMIT = 0
    np.savez_compressed(folder / "zip64.npz", **samples())
    safetensors.numpy.save_file(samples(), folder / "all.safetensors", {"note": "a\nb"})


def write_refused(folder):
    np.save(folder / "object.npy", np.array([None]))
    np.save(folder / "complex.npy", np.zeros(2, "complex64"))
    np.save(folder / "records.npy", np.zeros(2, [("a", "f4")]))
    np.save(folder / "bfloat16.npy", np.zeros(2, ml_dtypes.bfloat16))


def printed_arrays():
    rng = np.random.default_rng(0)
    shapes = [(), (1,), (7,), (40,), (3, 5), (2, 19), (2, 2, 3), (2, 1, 2, 14), (1001,), (40, 40), (8, 5, 30), (2, 0)]
    for shape in shapes:
        yield np.asarray(rng.random(shape) < 0.7)
        yield np.asarray(rng.integers(-1000, 1000, shape))
        for dtype in FLOATS:
            for scale in (1e-6, 1e-2, 1, 300, 1e4, 1e7, 1e17):
                yield np.asarray(rng.uniform(1, 9, shape) * rng.choice([-scale, scale], shape), dtype)
            yield np.asarray(rng.normal(size=shape), dtype)
            yield np.asarray(np.round(rng.normal(size=shape) * 8) / 4, dtype)
    edges = [0.0, -0.0, np.nan, np.inf, -np.inf, 0.1, 1e-4, 1, 1000, 1001, 999999, 1e6, 1e8, 1e16, 1e-100, 5e-324]
    for dtype in FLOATS:
        yield from (np.array(edge, dtype) for edge in edges)
        yield from (np.array([a, b], dtype) for i, a in enumerate(edges) for b in edges[: i + 1])
    yield from (np.array(2.0**exponent, "float16") for exponent in range(-24, 16))
    yield from (np.array(value) for value in rng.integers(0, 1 << 16, 300, "uint16").view("float16"))
    yield np.array([0, 2**64 - 1], "uint64")
    yield np.array([True, True])


def write_printed(folder):
    arrays = list(printed_arrays())
    np.savez(folder / "printed.npz", *arrays)
    (folder / "printed.txt").write_text("".join(f"{array!s}\0" for array in arrays))


def write_roundings(folder):
    """Every 16-bit float, the points halfway between them, and the neighbours of those."""
    bits = np.arange(1 << 16, dtype="uint16")
    tables = {}
    for name, half, wide in (("f16", np.float16, np.float64), ("bf16", ml_dtypes.bfloat16, np.float32)):
        exact = bits.view(half).astype(np.float64)
        middles = ((exact[:-1] + exact[1:]) / 2).astype(wide)
        top = 65520 if name == "f16" else float.fromhex("0x1.ffp127")
        middles = np.append(middles, wide([top, -top, 1e-60, 1e60]))
        values = np.concatenate([exact.astype(wide), middles, *(np.nextafter(middles, wide(to)) for to in (0, np.inf))])
        tables |= {f"{name} exact": exact, f"{name} values": values, f"{name} bits": values.astype(half).view("uint16")}
    safetensors.numpy.save_file(tables, folder / "roundings.safetensors")


def check(path):
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == {"note": "a\nb"}
        assert sorted(file.keys()) == sorted(samples())
        for name, array in samples().items():
            np.testing.assert_array_equal(file.get_tensor(name), array, strict=True)


if __name__ == "__main__":
    np.seterr(all="ignore")
    if sys.argv[1] == "check":
        check(sys.argv[2])
    else:
        for write in (write_printed, write_refused, write_roundings, write_layouts):
            write(Path(sys.argv[2]))
