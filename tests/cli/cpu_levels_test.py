"""The kernels whose instructions differ between CPU levels, on each level, against NumPy and bit for bit. Sizes leave
ragged ends in words, vectors, tiles and blocks. A level runs on this CPU if it can, and those that QEMU has run there
too, on a CPU that has nothing more."""

import re
import shutil

import numpy as np
from harness import HEDDLE, Case, main

LEVELS = ("sse2", "avx2", "avxvnni", "avx512", "avx512vnni")
EMULATED = {"sse2": "qemu64", "avx2": "Haswell-noTSX"}
DTYPES = {"uint8": "u8", "int8": "i8", "int16": "i16", "int32": "i32", "float32": "f32"}
RANDOM = np.random.default_rng(1)
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 3e9, -3e9, 4e4, -4e4, 0.5, 1.5, 2.5, -0.5, -2.5, -0.0, 127.5, 254.5]


def integers(dtype, *shape):
    """Half of them are the dtype's lowest or highest."""
    limits = np.iinfo(dtype)
    values = RANDOM.integers(limits.min, limits.max + 1, shape)
    return np.where(RANDOM.random(shape) < 0.5, RANDOM.choice([limits.min, limits.max], shape), values).astype(dtype)


def u8(*shape):
    return integers(np.uint8, *shape)


def i8(*shape):
    return integers(np.int8, *shape)


def floats(*shape):
    values = RANDOM.uniform(-300, 300, shape).astype(np.float32)
    values.flat[RANDOM.choice(values.size, len(SPECIAL), replace=False)] = SPECIAL
    return values


def saturated(values, dtype):
    limits = np.iinfo(dtype)
    return np.clip(np.nan_to_num(values, nan=0), limits.min, limits.max).astype(dtype)


def windows(image, size, stride, padding=0, fill=0):
    """[rows, columns, channels, size, size], from [rows, columns, channels]."""
    padded = np.pad(image.astype(np.int64), [(padding, padding)] * 2 + [(0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]


def as_bf16(values):
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


class Levels(Case):
    def setUp(self):
        super().setUp()
        self.graph = {"ops": {}, "inputs": {}, "constants": {}, "nodes": [], "outputs": []}
        self.inputs, self.expected = {}, {}

    def input(self, array, *dims):
        """The dims name the leading axes."""
        name = f"x{len(self.inputs)}"
        shape = ",".join(map(str, dims + array.shape[len(dims) :]))
        self.inputs[name], self.graph["inputs"][name] = array, f"{DTYPES[array.dtype.name]}[{shape}]"
        return name

    def constant(self, array):
        name = f"w{len(self.graph['constants'])}"
        self.graph["constants"][name] = {"file": self.write(name + ".npy", np.asarray(array))}
        return name

    def op(self, op, *inputs, **attrs):
        name = f"v{len(self.graph['nodes'])}"
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.graph["nodes"].append({"op": op, "inputs": names, "attrs": attrs, "outputs": [name]})
        return name

    def compute(self, formula, **inputs):
        name = f"test.Op{len(self.graph['ops'])}"
        self.graph["ops"][name] = {"inputs": list(inputs), "outputs": ["y"], "compute": [formula]}
        return self.op(name, *inputs.values())

    def expect(self, name, array):
        self.graph["outputs"].append(name)
        self.expected[name] = array

    def product(self, a, b, place_b, *dims):
        exact = a.astype(np.int64) @ b.astype(np.int64)
        wide = [self.op("Cast", each, to="i32") for each in (self.input(a, *dims), place_b(b))]
        self.expect(self.op("MatMul", *wide), exact.astype(np.int32))

    def compile(self, level, *flags):
        self.ok("compile", self.write("graph.json", self.graph), "--target", "cpu:" + level, *flags, "-o", "p.heddle")

    def text(self, stage, level, *flags):
        graph = self.write("graph.json", self.graph)
        return self.ok("compile", graph, "--target", "cpu:" + level, *flags, "--emit", stage, "-o", "-")

    def run_program(self, *emulator):
        """Returns false if the CPU lacks the program's features."""
        np.savez(self.folder / "inputs.npz", **self.inputs)
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        result = self.call(*emulator, HEDDLE, "run", "p.heddle", "-i", "inputs.npz", "-o", "out")
        if "needs CPU features" in result.stderr and not emulator:
            return False
        self.assertEqual(result.returncode, 0, result.stderr)
        for name, expected in self.expected.items():
            found = self.load(f"out/{name}.npy")
            np.testing.assert_array_equal(found, expected, name, strict=True)
            np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]), name)
        return True

    def check(self, *flags, levels=LEVELS):
        for level in levels:
            with self.subTest(level):
                self.compile(level, *flags)
                has_run = self.run_program()
                if level in EMULATED and shutil.which("qemu-x86_64"):
                    has_run = self.run_program("qemu-x86_64", "-cpu", EMULATED[level])
                if not has_run:
                    self.skipTest(f"this CPU lacks cpu:{level}, so it was only compiled")

    def test_products_of_bytes(self):
        for m, n, k in (13, 97, 20), (1, 150, 7), (5, 20, 4201):
            self.product(u8(m, k), i8(k, n), self.constant)
        self.product(u8(7, 19), i8(19, 33), self.input)
        self.product(i8(3, 9), u8(9, 18), self.constant)
        self.product(integers(np.int16, 3, 9), integers(np.int16, 9, 18), self.constant)
        # Two of these products don't fit an i16.
        self.product(np.full((2, 8), 255, np.uint8), np.tile(np.int8([-128, 127, 65]), (8, 12)), self.constant)
        a, b = u8(7, 20), i8(35, 20)
        y = self.compute("y[i, j] = sum(k: a[i, k] * b[j, k])", a=self.input(a), b=self.input(b))
        self.expect(y, a.astype(np.int64) @ b.T)
        self.check()
        self.assertEqual(self.text("loops", "avxvnni").count(" bytes) "), 7)

    def test_weights_of_seven_bits_are_multiplied_as_bytes_without_vnni(self):
        a = np.concatenate([np.full((1, 24), 255, np.uint8), u8(6, 24)])
        for top in 64, 65:
            self.product(a, np.concatenate([np.tile(np.int8([-64, top]), (24, 1)), i8(24, 19) // 2], 1), self.constant)
        self.assertEqual(re.findall(r"tile.* (\w+)\) ", self.text("loops", "avx2")), ["bytes", "pairs"])
        self.check(levels=("sse2", "avx2", "avx512"))

    def test_a_formula_whose_sum_may_not_fit_32_bits_keeps_64(self):
        a, b = np.full((2, 65_794), 255, np.uint8), np.full((65_794, 2), -128, np.int8)
        y = self.compute("y[i, j] = sum(k: a[i, k] * b[k, j])", a=self.input(a), b=self.input(b))
        self.expect(y, a.astype(np.int64) @ b)
        self.check(levels=("sse2",))

    def test_ranged_products_of_bytes(self):
        self.product(u8(23, 36), i8(36, 70), self.constant, "m")
        self.product(u8(9, 11), i8(11, 21), lambda b: self.input(b, "k", "n"), "rows", "k")
        a, b = self.inputs["x0"], np.load(self.folder / "w0.npy")
        for level in "avx2", "avx512vnni":
            self.compile(level, "--dim=m=1..40", "--dim=rows=4..16", "--dim=k=1..40", "--dim=n=2..40")
            for m in 23, 1, 3, 6:
                self.inputs["x0"], self.expected["v2"] = a[:m], a[:m].astype(np.int32) @ b
                if not self.run_program():
                    self.skipTest(f"this CPU lacks cpu:{level}, so it was only compiled")

    def test_convolutions_of_bytes(self):
        # Lines of the window that are whole words, and lines that are not.
        for channels, stride in (8, 1), (3, 2):
            x, w = u8(7, 9, channels), i8(3, 3, channels, 40)
            sums = np.einsum("hwcrt,rtcj->hwj", windows(x, 3, stride), w)
            at = f"x[h * {stride} + r, v * {stride} + t, c]"
            formula = f"y[h < {len(sums)}, v < {len(sums[0])}, j] = sum(r, t, c: {at} * w[r, t, c, j])"
            self.expect(self.compute(formula, x=self.input(x), w=self.constant(w)), sums)
        self.check()

    def depthwise(self, x, w, stride, zero, *dims):
        size = w.shape[-1]
        window = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": len(w)}
        y = self.by_channels("ConvInteger", self.input(x[None], 1, *dims), w, np.uint8(7), np.int8(zero), **window)
        sums = np.einsum("hwcrt,crt->hwc", windows(x, size, stride, size // 2, 7) - 7, w[:, 0].astype(int) - zero)
        self.expect(y, sums[None].astype(np.int32))

    def by_channels(self, op, image, *more, **attrs):
        image = self.op("Transpose", image, perm=[0, 3, 1, 2])
        return self.op("Transpose", self.op(op, image, *more, **attrs), perm=[0, 2, 3, 1])

    def test_a_ranged_depthwise_convolution_of_bytes(self):
        self.depthwise(u8(3, 15, 16), i8(16, 1, 3, 3), 1, 0, "h", "w")
        self.check("--dim=h=2..20", "--dim=w=2..20", levels=("avx2", "avx512vnni"))

    def test_depthwise_convolutions_and_pools_of_bytes(self):
        for channels, size, stride, zero in (56, 3, 1, 0), (8, 5, 2, 0), (19, 3, 2, 0), (16, 3, 1, -100):
            self.depthwise(u8(5, 6, channels), i8(channels, 1, size, size), stride, zero)
        x = i8(7, 9, 75)
        y = self.by_channels("MaxPool", self.input(x[None]), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
        self.expect(y, windows(x, 3, 2, 1, -128).max((3, 4))[None].astype(np.int8))
        self.check()
        self.assertEqual(self.text("loops", "avx512vnni").count("lines in words"), 2)

    def test_casts_to_bytes_round_and_saturate(self):
        x, one = floats(107), np.float32(1)
        name = self.input(x)
        for zero in np.uint8(3), np.int8(-3):
            rounded = saturated(np.rint(x) + zero, zero.dtype)
            self.expect(self.op("QuantizeLinear", name, one, zero), rounded)
            self.expect(self.op("QuantizeLinear", name, one, self.input(np.array(zero))), rounded)
            self.expect(self.op("Cast", name, to=DTYPES[zero.dtype.name]), saturated(x, zero.dtype))
        planes = floats(3, 21)
        y = self.compute("y[i, c] = u8(round(x[c, i]) + 0.5)", x=self.input(planes))
        self.expect(y, saturated(np.rint(planes.T) + 0.5, np.uint8))
        self.check()

    def test_an_epilogue_that_widens_its_own_bytes(self):
        a, b, scales = u8(7, 8) // 64, i8(8, 70) // 32, floats(70)
        wide = [self.op("Cast", each, to="i32") for each in (self.input(a), self.constant(b))]
        scaled = self.op("Mul", self.op("Cast", self.op("MatMul", *wide), to="f32"), self.input(scales))
        with np.errstate(invalid="ignore"):
            exact = (a.astype(np.int32) @ b).astype(np.float32) * scales
        for zero in np.uint8(0), np.uint8(117), np.int8(-19):
            byte = self.op("QuantizeLinear", scaled, np.float32(1), zero)
            centred = saturated(np.rint(exact) + zero, zero.dtype).astype(np.float32) - zero
            self.expect(self.op("DequantizeLinear", byte, np.float32(3), zero), centred * 3)
        self.check()

    def test_extremes_keep_nans_and_order_zeros(self):
        x = RANDOM.uniform(-9, 9, (8, 77)).astype(np.float32)
        x[0, 5], x[1, 70], x[2, 3:5], x[3], x[4] = np.nan, -np.nan, [np.inf, -np.inf], -abs(x[3]), abs(x[4])
        x[5], x[5, 9], x[6] = 0.0, -0.0, -0.0
        high, low = x.max(1), x.min(1)
        high[5], low[5] = 0.0, -0.0
        name = self.input(x)
        for op, source, expected in (
            ("ReduceMax", name, high),
            ("ReduceMin", name, low),
            ("ReduceMax", self.op("Abs", name), abs(x).max(1)),
        ):
            self.expect(self.op(op, source, np.array([1]), keepdims=0), expected)
        self.check(levels=("sse2", "avx2", "avx512"))
        self.assertNotIn("maximum", self.text("llvm", "avx2"))

    def test_bf16_dot_products_need_that_precision(self):
        for m, n, k in (13, 70, 19), (1, 150, 8):
            # Rounded to bf16 these are whole numbers, whose sums are exact in any order.
            a, b = (RANDOM.integers(128, 256, shape) + np.float32(0.25) for shape in ((m, k), (k, n)))
            a, b = a.astype(np.float32), b.astype(np.float32)
            self.expect(self.op("MatMul", self.input(a), b), as_bf16(a) @ as_bf16(b))
        self.assertNotIn("bf16", self.text("loops", "avx512bf16"))
        self.check("--precision=bf16", levels=("avx512bf16",))

    def test_a_program_asks_only_for_the_extensions_that_it_uses(self):
        def extensions(level):
            return re.findall(r"\+(\w*(?:vnni|bf16))", self.text("plan", level))

        x = floats(4, 8)
        self.expect(self.op("MatMul", self.input(x), x.T), None)
        self.assertEqual(extensions("avx512bf16") + extensions("avxvnni"), [])
        self.product(u8(4, 8), i8(8, 40), self.constant)
        self.assertEqual(extensions("avx512bf16") + extensions("avxvnni"), ["avx512vnni", "avxvnni"])


if __name__ == "__main__":
    main()
