"""Forces the GPU's configs on products of bytes and of coded weights, on the emulator, and compares with NumPy.

Every sum is exact in an f32, so the results must be equal. Each case also goes through ptxas, and may have no bank
conflict. The configs and the cases take turns. With HEDDLE_EVERY_PAIR=1, each config takes every case.
"""

import itertools
import json
import os
import re
from dataclasses import dataclass, field

import numpy as np
from harness import Case, main, node

RANDOM = np.random.default_rng(19)
EVERY_PAIR = "HEDDLE_EVERY_PAIR" in os.environ
NUMPY = {"u8": np.uint8, "i8": np.int8, "i32": np.int32, "f16": np.float16}


@dataclass
class Product:
    """A graph's body. Each operand is a type and an array, and those whose names start with `w` are constants."""

    name: str
    body: list  # Statements, or nodes.
    operands: dict
    expected: np.ndarray
    flags: list = field(default_factory=list)
    precision: str = "f32"

    def graph(self):
        names = list(self.operands)
        return {
            "inputs": {name: type for name, (type, _) in self.operands.items()},
            "ops": {"test.Product": {"inputs": names, "outputs": ["y"], "body": self.body}},
            "nodes": [{"op": "test.Product", "inputs": names, "outputs": ["y"]}],
            "outputs": ["y"],
        }


def operand(dtype, values, dims=None):
    return f"{dtype}[{dims or ','.join(map(str, values.shape))}]", values.astype(NUMPY.get(dtype, np.float32))


def integers(dtype, *shape):
    limits = np.iinfo(NUMPY[dtype])
    return RANDOM.integers(limits.min, limits.max + 1, shape)


def byte_product(first, second, m, n, k, ranged=False):
    a, b = integers(first, m, k), integers(second, k, n)
    operands = {"a": operand(first, a, ranged and f"m,{k}"), "w": operand(second, b)}
    flags = [f"--dim=m={m // 2}..{2 * m}"] if ranged else []
    return Product(f"{first} by {second}", ["y[i, j] = sum(k: i32(a[i, k]) * i32(w[k, j]))"], operands, a @ b, flags)


def requantised(m, n, k):
    a, b, scales = integers("u8", m, k), integers("i8", n, k), 2.0 ** RANDOM.integers(-12, -8, n)
    return Product(
        "requantised",
        ["y[i, j] = u8(round(f32(sum(k: i32(a[i, k]) * i32(w[j, k]))) * ws[j]) + 100)"],
        {"a": operand("u8", a), "w": operand("i8", b), "ws": operand("f32", scales)},
        np.clip(np.round(a @ b.T * scales) + 100, 0, 255),
    )


def scaled_to_f16(m, n, k):
    a, b, scales = integers("i8", m, k), integers("i8", n, k), 2.0 ** RANDOM.integers(-12, -8, n)
    return Product(
        "scaled to f16",
        ["y[i, j] = f16(f32(sum(k: i32(a[i, k]) * i32(b[j, k]))) * ws[j])"],
        {"a": operand("i8", a), "b": operand("i8", b), "ws": operand("f32", scales)},
        (a @ b.T * scales).astype(np.float16),
    )


def padded_convolution(length, filters):
    """The zero point that surrounds the image is an input."""
    x, w = integers("u8", length, 48), integers("i8", filters, 3, 48)
    padded = np.pad(x, ((1, 1), (0, 0)), constant_values=77)
    pixel = f"select(p + t >= 1 and p + t <= {length}, i32(x[p + t - 1, c]), i32(z[]))"
    return Product(
        "convolution",
        [f"y[p < {length}, f] = sum(t, c: {pixel} * i32(w[f, t, c]))"],
        {"x": operand("u8", x), "z": operand("u8", np.array(77)), "w": operand("i8", w)},
        sum(padded[t : t + length] @ w[:, t].T for t in range(3)),
    )


def float_product(first, second, m, n, k):
    """Any 128 products have a sum of 13 bits, which tensor cores keep, and the whole sum has more."""
    a, b, scales = RANDOM.integers(4, 8, (m, k)), RANDOM.integers(4, 8, (k, n)), 2.0 ** RANDOM.integers(-3, 3, n)
    return Product(
        f"{first} by {second}",
        [
            node("DequantizeLinear", ["a", 0.5], "l"),
            node("DequantizeLinear", ["w", "ws"], "r"),
            node("MatMul", ["l", "r"], "y"),
        ],
        {"a": operand(first, a), "w": operand(second, b), "ws": operand("f32", scales)},
        a * 0.5 @ (b * scales),
    )


def float_convolution(length, filters):
    x, w = RANDOM.integers(-7, 8, (1, 40, length)), RANDOM.integers(-7, 8, (filters, 40, 3))
    padded = np.pad(x[0], ((0, 0), (1, 1)))
    body = [node("DequantizeLinear", ["x", 0.5], "l"), node("DequantizeLinear", ["w", 4.0], "r")]
    return Product(
        "convolution",
        [*body, node("Conv", ["l", "r"], "y", pads=[1, 1])],
        {"x": operand("f8e4m3", x), "w": operand("f8e4m3", w)},
        2 * sum(w[:, :, t] @ padded[:, t : t + length] for t in range(3))[None],
    )


def coded(dtype, m, n, k, bits=4, block=32, zeros="constant", precision="f32", ranged=None, transposed=False):
    """Activations of the dtype i8 have scales of their own."""
    blocks = -(-k // block)

    def by_block(values):
        return np.repeat(values, block, axis=1)[:, :k]

    a, codes = RANDOM.integers(-4, 5, (m, k)), RANDOM.integers(0, 2**bits, (n, k))
    scales = 2.0 ** RANDOM.integers(-3, 0, (n, blocks))
    half = dtype if dtype in ("f16", "bf16") else "f32"
    operands = {"a": operand(dtype, a, ranged and f"m,{k}"), "w": operand("u8", codes), "ws": operand(half, scales)}
    left, code, zero = "a[i, k]", f"i32(w[j, k] & {2**bits - 1})", 2 ** (bits - 1)
    centred = f"f32({code} - {zero})"
    if zeros != "constant":
        points = RANDOM.integers(0, 2**bits, (n, blocks)) / (1 if zeros == "u8" else 2)
        operands["wz"], zero = operand(zeros, points), by_block(points)
        point = f"wz[j, k // {block}]"
        centred = f"f32({code} - i32({point}))" if zeros == "u8" else f"(f32({code}) - {point})"
    if dtype == "i8":
        row_scales = 2.0 ** RANDOM.integers(-1, 2, (m, blocks))
        operands["s"], a = operand("f32", row_scales, ranged and f"m,{blocks}"), a * by_block(row_scales)
        left = f"(f32({left}) * s[i, k // {block}])"
    result = a @ ((codes - zero) * by_block(scales)).T
    right = f"{half}({centred} * ws[j, k // {block}])"
    return Product(
        f"{dtype} [{m},{k}] by {n} columns of {bits} bits, block {block}, {zeros} zeros",
        [f"p[i, j] = sum(k: {left} * {right})", f"y[{'j, i' if transposed else 'i, j'}] = f32(p[i, j])"],
        operands,
        result.T if transposed else result,
        [f"--dim=m={ranged}"] if ranged else [],
        precision,
    )


class Products(Case):
    def check(self, product, config, target="sm_90a", forces=True):
        """Returns what the emulator counted."""
        files = {name: self.write(f"{name}.npy", values) for name, (_, values) in product.operands.items()}
        flags = [
            self.write("graph.json", product.graph()),
            f"--device=emu:{target}",
            f"--precision={product.precision}",
        ]
        flags += [f"--const={name}={file}" for name, file in files.items() if name.startswith("w")]
        flags += product.flags + ([f"--schedule={config}"] if forces else [])
        used = re.findall(
            r"^kernel contraction_\d+ \(([^,)]+)", self.ok("compile", *flags, "--emit=loops"), re.MULTILINE
        )
        self.assertTrue((any if forces else all)(re.fullmatch(config, each) for each in used or [""]), used)
        self.ok("compile", *flags, "--emit=cubin", "--check-spills", "-o", "kernels.cubin")
        inputs = [f"--input={name}={file}" for name, file in files.items() if not name.startswith("w")]
        self.ok("run", *flags, *inputs, "--stats=stats.json", "-o", "out")
        np.testing.assert_array_equal(self.load("out/y.npy"), product.expected)
        counts = json.loads(self.read("stats.json"))
        self.assertEqual(counts["tensor_core_flops"] > 0, "fma" not in config)
        if product.expected.shape[-1] % 4 == 0:
            self.assertEqual(counts["bank_conflicts"], 0)
        return counts

    def check_in_turns(self, configs, products, targets=("sm_90a",)):
        turns = range(max(len(configs), len(products)))
        pairs = [(configs[turn % len(configs)], products[turn % len(products)]) for turn in turns]
        for turn, (config, product) in enumerate(itertools.product(configs, products) if EVERY_PAIR else pairs):
            with self.subTest(config=config, product=product.name):
                self.check(product, config, targets[turn % len(targets)])


def byte_products(k):
    return [
        byte_product("u8", "i8", 131, 72, k),
        requantised(133, 80, k),
        byte_product("i8", "u8", 140, 44, 48, ranged=True),
        scaled_to_f16(130, 72, k),
    ]


class Bytes(Products):
    def test_mma(self):
        configs = ["mma-32x32", "mma-64x64", "mma-128x64", "mma-128x128", "mma-128x256"]
        self.check_in_turns(configs, [*byte_products(336), padded_convolution(70, 24)], ("sm_80", "sm_90a"))

    def test_wgmma(self):
        configs = ["wgmma-64x16", "wgmma-128x256", "wgmma-128x128-turns-pair", "wgmma-128x192"]
        if EVERY_PAIR:
            configs += [f"wgmma-{tile}" for tile in ["64x32", "64x128", "128x16", "128x64", "128x128", "128x128-turns"]]
        self.check_in_turns(configs, byte_products(1040))

    def test_gather(self):
        self.check_in_turns(["gather-128x256", "gather-64x64"], [requantised(133, 80, 336), padded_convolution(70, 24)])

    def test_rows_that_are_not_whole_chunks(self):
        self.check(byte_product("u8", "u8", 37, 21, 75), r"mma-\w+", forces=False)

    def test_each_weight_is_read_once(self):
        m, n, k = 32, 64, 256
        for config, target, blocks in ((r"wgmma-\w+", "sm_90a", 1), (r"mma-\w+", "sm_80", 2)):
            counts = self.check(byte_product("u8", "i8", m, n, k), config, target, forces=False)
            self.assertEqual(counts["global_bytes_read"], n * k + blocks * m * k)

    def test_bytes_are_stored_in_whole_vectors(self):
        for config in ("mma-64x64", "wgmma-64x64"):
            widths = self.check(requantised(64, 64, 64), config)["global_bytes_by_width"]
            self.assertEqual([width for width, count in widths.items() if count], ["16"])


class Floats(Products):
    def test_short_sums_are_added_in_f32(self):
        products = [float_product("f8e4m3", "f8e5m2", 130, 72, 1040), float_product("f8e5m2", "f8e4m3", 9, 40, 1040)]
        configs = ["wgmma-128x192", "wgmma-64x16"]
        self.check_in_turns(configs + ["wgmma-64x128", "wgmma-128x128", "gather-128x128"] * EVERY_PAIR, products)
        self.check_in_turns(["mma-32x32"] + ["mma-128x64"] * EVERY_PAIR, products[1:], ["sm_89"])

    def test_convolution(self):
        self.check(float_convolution(72, 24), r"gather-\w+", forces=False)

    def test_other_tensor_cores_take_them_as_f16(self):
        self.check(float_product("f8e4m3", "f8e5m2", 40, 24, 80), r"mma-\w+", "sm_80", forces=False)


class Codes(Products):
    def test_tensor_cores(self):
        tiles = ["16x16", "16x32", "16x64", "16x128", "32x32", "32x64", "32x128", "64x128", "128x128"]
        products = [
            coded("f16", 19, 40, 1700),
            coded("bf16", 7, 36, 200, bits=8, block=16, zeros="u8"),
            coded("i8", 18, 72, 1376, zeros="u8"),
            coded("bf16", 3, 136, 384, bits=2, block=128, ranged="1..16"),
            coded("f32", 36, 36, 328, block=64, precision="tf32", transposed=True),
            coded("i8", 5, 9, 48, bits=8, block=16, ranged="2..40"),
            coded("f16", 33, 132, 96, zeros="f16"),
            coded("f32", 70, 20, 160, zeros="u8", precision="bf16"),
            coded("i8", 131, 136, 224),
        ]
        self.check_in_turns([f"codes-mma-{tile}" for tile in tiles], products, ("sm_90a", "sm_80"))

    def test_without_tensor_cores(self):
        products = [
            coded("f32", 1, 20, 1700),
            coded("f32", 17, 72, 200, bits=8, block=16, zeros="f32"),
            coded("f32", 35, 36, 328, bits=2, zeros="u8", ranged="33..70"),
            coded("f16", 68, 70, 96, transposed=True),
        ]
        self.check_in_turns([f"codes-fma-{tile}" for tile in ("8x16", "16x64", "32x32", "64x64")], products)

    def test_a_long_k_stays_with_these_configs(self):
        """Where m is ranged, a product with a ranged k takes the steps that aren't split. Pieces never cut a tile."""
        for product in (coded("f16", 8, 8, 4096, ranged="8..9000@8"), coded("f16", 8, 8, 4128)):
            self.check(product, r"codes-mma-\w+", forces=False)

    def test_each_weight_is_read_once(self):
        """Only the activations are read again, by each block. The long k is split, and the pieces' sums are read once."""
        n, k = 32, 4352
        for dtype, size, m, family in (("f16", 2, 32, "mma"), ("f32", 4, 20, "fma")):
            with self.subTest(dtype):
                counts = self.check(coded(dtype, m, n, k, block=128), rf"codes-{family}-32x32", forces=False)
                weights, pieces = n * k // 2, counts["global_bytes_written"] - 4 * m * n
                self.assertGreater(pieces, 0)
                self.assertLess(counts["global_bytes_read"] - m * k * size - pieces, 1.2 * weights)


if __name__ == "__main__":
    main()
