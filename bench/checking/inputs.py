"""Random inputs on which products and sums are exact.

Every float is a multiple of 1/16 in [-1, 1], which each dtype holds exactly. A sum of up to 65,536 products of them is
a multiple of 1/256 that fits the 24 bits of an f32, in whatever order it is added. So two devices must agree to the
last bit, and one wrong term shows. ROUGH_ELEMENTS are the opposite, for comparing how two devices round.
"""

import json
import math
import random
import struct
from pathlib import Path

FLOATS = [(byte % 33 - 16) / 16 for byte in range(256)]

# For each dtype, the element that each random byte stands for.
Elements = dict[str, list[bytes]]

ELEMENTS: Elements = {
    "f16": [struct.pack("<e", value) for value in FLOATS],
    "bf16": [struct.pack("<f", value)[2:] for value in FLOATS],
    "f32": [struct.pack("<f", value) for value in FLOATS],
    "f64": [struct.pack("<d", value) for value in FLOATS],
    "i32": [struct.pack("<i", byte % 40 - 20) for byte in range(256)],
    "bool": [bytes([byte % 4 > 0]) for byte in range(256)],
    "i8": [bytes([byte]) for byte in range(256)],
    "u8": [bytes([byte]) for byte in range(256)],
    # These are 0, 0.5 and 1 with either sign, since tensor cores keep only about 14 bits of their sums.
    "f8e4m3": [bytes([(0, 0x30, 0x38)[byte % 3] | byte & 0x80]) for byte in range(256)],
    "f8e5m2": [bytes([(0, 0x38, 0x3C)[byte % 3] | byte & 0x80]) for byte in range(256)],
}

# Every bit of these counts, and they are scaled by 2^-10 to 2^9.
ROUGH_FLOATS = [math.ldexp(math.sin(byte + 1), byte % 20 - 10) for byte in range(256)]

ROUGH_ELEMENTS: Elements = ELEMENTS | {
    "f16": [struct.pack("<e", value) for value in ROUGH_FLOATS],
    "bf16": [struct.pack("<f", value)[2:] for value in ROUGH_FLOATS],
    "f32": [struct.pack("<f", value) for value in ROUGH_FLOATS],
    "u8": [bytes([byte & 0xBF]) for byte in range(256)],  # As either 8-bit float, it is finite and less than 2.
}


def random_bytes(elements: list[bytes], count: int, seed: str) -> bytearray:
    """Fills one byte of every element at a time, since a loop over millions of elements would take seconds."""
    choices = random.Random(seed).randbytes(count)
    size = len(elements[0])
    data = bytearray(count * size)
    for place in range(size):
        data[place::size] = choices.translate(bytes(element[place] for element in elements))
    return data


def write_inputs(path: Path, types: dict[str, str], elements: Elements = ELEMENTS) -> None:
    """Writes a safetensors file with a tensor of each type, such as `f16[3,4]`."""
    header, data = {}, bytearray()
    for name, type in types.items():
        dtype, bracket, dims = type.partition("[")
        shape, start = json.loads(bracket + dims), len(data)
        data += random_bytes(elements[dtype], math.prod(shape), name)
        header[name] = {"dtype": dtype.upper().replace("F8", "F8_"), "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
