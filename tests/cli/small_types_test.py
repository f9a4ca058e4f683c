"""The small types, against ml_dtypes and ONNX's reference code."""

import ml_dtypes
import numpy as np
import safetensors
from harness import HEDDLE, Case, f32, main, negation, node
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

DEVICES = ("ref", "cpu", "emu")
TYPES = {
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
    "i2": ml_dtypes.int2,
    "u2": ml_dtypes.uint2,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8e8m0": ml_dtypes.float8_e8m0fnu,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
    "f6e2m3": ml_dtypes.float6_e2m3fn,
    "f6e3m2": ml_dtypes.float6_e3m2fn,
}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}
np.seterr(all="ignore")  # Overflows are what many cases are about.


def every_code(name):
    return np.arange(1 << int(name[1]), dtype=np.uint8).view(TYPES[name])


def drawn(name, *shape):
    return np.random.default_rng(sum(shape)).choice(every_code(name), shape)


def widened(array):
    """As a .npy file holds it."""
    name = NAMES.get(array.dtype)
    return array.astype({"i": np.int8, "u": np.uint8, "f": np.float32}[name[0]]) if name else array


def type_of(array):
    return f"{NAMES.get(array.dtype, array.dtype.name)}{list(array.shape)}"


def near_ties(name):
    """Every value, every point halfway to the next, and the f32s on each side of both."""
    values = np.unique(widened(every_code(name)).astype(np.float64))
    values = values[np.isfinite(values)]
    beyond = values[-1] + (values[-1] - values[-2]) * np.array([0.5, 1])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, beyond, -beyond]).astype(np.float32)
    return np.concatenate([points, np.nextafter(points, f32(np.inf)), np.nextafter(points, f32(-np.inf))])


class SmallCase(Case):
    def graph(self, inputs, nodes, outputs, **more):
        """Writes g.json and its inputs, and returns the arguments that run it."""
        types = {name: type_of(array) for name, array in inputs.items()}
        return [self.write("g.json", {"inputs": types, "nodes": nodes, "outputs": list(outputs)} | more)] + self.feed(
            inputs
        )

    def feed(self, inputs):
        return [f"-i{name}={self.write(name + '.pb', numpy_helper.from_array(x))}" for name, x in inputs.items()]

    def check(self, arguments, expected, devices=DEVICES):
        for device in devices:
            self.ok("run", *arguments, "--device", device, "-o", "out")
            for name, array in expected.items():
                with self.subTest(f"{name} on {device}"):
                    found, wanted = self.load(f"out/{name}.npy"), widened(array)
                    np.testing.assert_array_equal(found, wanted, strict=True)
                    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))

    def compare(self, inputs, nodes, expected, devices=DEVICES, **more):
        self.check(self.graph(inputs, nodes, expected, **more), expected, devices)


class Conversions(SmallCase):
    devices = (*DEVICES, "emu:sm_80")  # The older GPU has no instructions for 8-bit floats.

    def test_every_code_has_its_value(self):
        inputs = {name: every_code(name) for name in TYPES}
        nodes = [node("Cast", [name], f"{name}.wide", to="f32") for name in TYPES]
        self.compare(inputs, nodes, {f"{name}.wide": x.astype(np.float32) for name, x in inputs.items()}, self.devices)

    def test_floats_round_to_even_and_saturate_if_asked(self):
        names = [name for name in TYPES if name[0] == "f" and name != "f8e8m0"]
        x = np.concatenate([f32(-0.0, np.inf, -np.inf, 1e-40, -1e-40, 3e38, np.nan), *map(near_ties, names)])
        nodes, expected = [], {}
        for name in names:
            nodes.append(node("Cast", ["x"], name, to=name))
            has_nan = name[1] == "8"
            expected[name] = numpy_helper.saturate_cast(x if has_nan else np.where(np.isnan(x), 0, x), TYPES[name])
            if has_nan:
                nodes.append(node("Cast", ["x"], f"{name}.free", to=name, saturate=0))
                expected[f"{name}.free"] = x.astype(TYPES[name])
        self.compare({"x": x}, nodes, expected, self.devices)

    def test_powers_of_two_round_as_asked(self):
        inside = near_ties("f8e8m0")
        inside = inside[(inside >= 2.0**-127) & (inside <= 2.0**127)]
        # ONNX's table says what becomes of these.
        outside, clamped = f32(0, 1e-40, 2e38, np.inf, np.nan), f32(2.0**-127, 2.0**-127, 2.0**127, 2.0**127, np.nan)
        nodes, expected = [], {}
        for mode, saturate in [("up", 1), ("down", 1), ("nearest", 1), ("nearest", 0)]:
            name = f"{mode}{saturate}"
            nodes.append(node("Cast", ["x"], name, to="f8e8m0", round_mode=mode, saturate=saturate))
            powers = widened(numpy_helper.to_float8e8m0(inside, round_mode=mode))
            expected[name] = np.concatenate([powers, clamped if saturate else clamped * np.nan])
        self.compare({"x": np.concatenate([inside, outside])}, nodes, expected)

    def test_integers_wrap_and_floats_out_of_range_give_zero(self):
        inputs = {"x": np.arange(-20, 20, 0.75, np.float32), "n": np.arange(-20, 21), "q": every_code("i4")}
        pairs = [(source, name) for source in inputs for name in ("i4", "u2")]
        nodes = [node("Cast", [source], source + name, to=name) for source, name in pairs]
        expected = {source + name: widened(inputs[source]).astype(TYPES[name]) for source, name in pairs}
        self.compare(inputs, nodes, expected)

    def test_a_value_between_two_casts_is_rounded(self):
        x, names = np.linspace(-7, 7, 101, dtype=np.float32), ["f8e5m2", "f6e2m3", "i4"]
        nodes = [node("Cast", ["x"], name + ".q", to=name) for name in names]
        nodes += [node("CastLike", [name + ".q", "x"], name) for name in names]
        self.compare({"x": x}, nodes, {name: x.astype(TYPES[name]).astype(np.float32) for name in names})

    def test_a_formula_that_stores_a_small_float_rounds_it_for_every_reader(self):
        def op(dtype, formula):
            return {"inputs": ["a", "b?"], "outputs": ["y"], "infer": {"y": {"dtype": dtype}}, "compute": [formula]}

        def stored(x):
            return (x * f32(0.37)).astype(TYPES["f8e4m3"]).astype(np.float32)

        def softmax(x):
            return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)

        ops = {
            "my.Store": op("f8e4m3", "y[...] = a[...] * 0.37"),
            "my.Times": op("f32", "y[i, j] = sum(k: a[i, k] * b[k, j])"),
        }
        random = np.random.default_rng(0)
        q, k, v = random.standard_normal((3, 32, 32), np.float32)
        x, w = random.integers(-9, 9, (2, 32, 32), np.int8)
        # An integer product looks through the maps that make its operands, and so does attention.
        nodes = [node("my.Store", [name], name + "8") for name in "qvx"]
        nodes += [node("my.Times", ["x8", "w"], "product"), node("my.Times", ["q8", "k"], "s")]
        nodes += [node("Softmax", ["s"], "p"), node("my.Store", ["p"], "p8"), node("my.Times", ["p8", "v8"], "mixed")]
        expected = {"product": stored(x) @ w, "mixed": stored(softmax(stored(q) @ k)) @ stored(v)}
        arguments = self.graph({"q": q, "k": k, "v": v, "x": x, "w": w}, nodes, expected, ops=ops)
        self.ok("run", *arguments, "--device", "cpu", "-o", "out")
        for name, array in expected.items():
            np.testing.assert_allclose(self.load(f"out/{name}.npy"), array, atol=1e-5, err_msg=name)

    def test_a_convolution_of_powers_of_two_is_padded_with_true_zeros(self):
        random = np.random.default_rng(0)
        x, w = ((2.0 ** random.integers(-2, 3, shape)).astype(TYPES["f8e8m0"]) for shape in [(6, 9, 9), (16, 6, 3, 3)])
        formula = "y[o, i < 7, j < 7] = sum(c, r, s: x[c, i + r, j + s] * w[o, c, r, s])"
        op = {"inputs": ["x", "w"], "outputs": ["y"], "compute": [formula]}
        windows = np.lib.stride_tricks.sliding_window_view(widened(x), (3, 3), axis=(1, 2))
        expected = {"y": np.einsum("cijrs,ocrs->oij", windows, widened(w))}
        self.compare({"x": x, "w": w}, [node("my.Op", ["x", "w"], "y")], expected, ops={"my.Op": op})

    def test_bit_cast_keeps_the_codes(self):
        inputs = {"a": drawn("u4", 7), "b": np.arange(256, dtype=np.uint8), "c": drawn("f6e2m3", 5)}
        targets = {"a": "f4e2m1", "b": "f8e4m3", "c": "f6e3m2"}
        nodes = [node("BitCast", [name], to, to=to) for name, to in targets.items()]
        expected = {to: inputs[name].view(TYPES[to]) for name, to in targets.items()}
        nodes.append(node("BitCast", ["f4e2m1"], "signed", to="i4"))
        self.compare(inputs, nodes, expected | {"signed": inputs["a"].view(TYPES["i4"])})

    def test_formulas_read_numbers_and_cast_as_the_op_does(self):
        x, q = drawn("f8e4m3", 3, 5), drawn("i4", 3, 5)
        formulas = ["y[i] = max(j: x[i, j] * q[i, j])", "z[i, j] = f8e4m3(x[i, j] * 3)", "w[i, j] = i4(q[i, j] + 5)"]
        formulas.append("c[i, j] = f8e4m3(1000) + q[i, j]")
        op = {"inputs": ["x", "q"], "outputs": ["y", "z", "w", "c"], "compute": formulas}
        expected = {
            "y": (widened(x) * widened(q)).max(axis=1),
            "z": numpy_helper.saturate_cast(widened(x) * 3, x.dtype),
            "w": (widened(q) + 5).astype(q.dtype),
            "c": f32(448) + widened(q),
        }
        nodes = [{"op": "my.Op", "inputs": ["x", "q"], "outputs": list(expected)}]
        self.compare({"x": x, "q": q}, nodes, expected, ops={"my.Op": op})


class Moving(SmallCase):
    def test_ops_that_move_elements(self):
        for name in ("i2", "f6e3m2", "f8e5m2"):
            x, rows = drawn(name, 5, 7), np.array([4, 0, -2])
            x[0, 0] = f32(np.inf if name == "f8e5m2" else 1).astype(x.dtype)[0]
            nodes = [
                node("Transpose", ["x"], "turned"),
                node("Reshape", ["turned", [35]], "flat"),
                node("Gather", ["x", "rows"], "picked"),
                node("Concat", ["picked", "x"], "joined", axis=0),
                node("Slice", ["x", [1], [6], [1], [2]], "cut"),
                node("Pad", ["cut", [1, 0, 0, 2]], "padded"),
                node("ScatterND", ["x", [[1], [3], [2]], "picked"], "scattered"),
            ]
            scattered = x.copy()
            scattered[[1, 3, 2]] = x[rows]
            expected = {"flat": x.T.ravel(), "joined": np.concatenate([x[rows], x]), "scattered": scattered}
            self.compare({"x": x, "rows": rows}, nodes, expected | {"padded": np.pad(x[:, 1:6:2], [(1, 0), (0, 2)])})

    def test_one_program_serves_every_length(self):
        nodes = [node("Transpose", ["x"], "t"), node("Concat", ["t", "t"], "y", axis=1)]
        nodes += [node("Cast", ["y"], "z", to="f6e3m2"), node("Identity", ["x"], "same")]
        self.write("g.json", {"inputs": {"x": "u4[n,3]"}, "nodes": nodes, "outputs": ["t", "z", "same"]})
        for length in (0, 1, 6, 9):
            x = drawn("u4", length, 3)
            expected = {"t": x.T, "z": widened(np.tile(x.T, 2)).astype(TYPES["f6e3m2"]), "same": x}
            self.check(["g.json", "--dim", "n=0..9", *self.feed({"x": x})], expected)

    def test_control_flow_carries_and_stacks_them(self):
        def value(name, code=TensorProto.UINT4, shape=(3,)):
            return helper.make_tensor_value_info(name, code, shape)

        def branch(op, *inputs):
            return helper.make_graph([helper.make_node(op, inputs, [op])], op, [], [value(op)])

        flag, count = (value("go", TensorProto.BOOL, ()), value("i", TensorProto.INT64, ()))
        turn = helper.make_node("Gather", ["now", "order"], ["next"])
        body = helper.make_graph([turn], "body", [count, flag, value("now")], [flag, value("next"), value("now")])
        sides = {"then_branch": branch("Gather", "last", "order"), "else_branch": branch("Identity", "x")}
        nodes = [
            helper.make_node("Loop", ["four", "", "x"], ["last", "all"], body=body),
            helper.make_node("If", ["c"], ["chosen"], **sides),
        ]
        constants = [
            numpy_helper.from_array(np.array([1, 2, 0]), "order"),
            numpy_helper.from_array(np.array(4), "four"),
        ]
        inputs = [value("x"), value("c", TensorProto.BOOL, ())]
        graph = helper.make_graph(nodes, "g", inputs, [value("all", shape=(4, 3)), value("chosen")], constants)
        self.write("m.onnx", helper.make_model(graph))
        x = np.array([3, 9, 14], TYPES["u4"])
        for c in (True, False):
            expected = {"all": np.stack([np.roll(x, -i) for i in range(4)]), "chosen": np.roll(x, -5 if c else 0)}
            self.check(["m.onnx", *self.feed({"x": x, "c": np.array(c)})], expected)

    def test_streams_variables_and_saved_state(self):
        rows = drawn("i4", 4, 3)
        variables = {"last": {"type": "i4[3]", "values": -3, "update": "x"}}
        self.graph({"x": rows[0]}, [node("Gather", ["last", [2, 1, 0]], "y")], ["y"], variables=variables)
        run = ["g.json", "--stream", "x=" + self.write("rows.npy", widened(rows)), "--collect", "y"]
        seen = np.concatenate([np.full((1, 3), -3, np.int8), widened(rows)])[:, ::-1]
        self.check([*run, "--steps", "3", "--save-state", "s.safetensors"], {"y": seen[:3]})
        self.check([*run, "--steps", "2", "--load-state", "s.safetensors"], {"y": seen[3:]})

    def test_pieces_on_several_devices_need_not_be_whole_bytes(self):
        x = drawn("u4", 3, 5)
        nodes = [
            node("heddle.Shard", ["x"], "rows", layout=["split(0)"]),
            node("heddle.Shard", ["rows"], "columns", layout=["split(1)"]),
            node("heddle.Shard", ["columns"], "whole", layout=["replicate"]),
        ]
        nodes = [each | {"scope": "all"} for each in nodes]
        self.compare({"x": x}, nodes, {"columns": x, "whole": x}, ["emu"], scopes={"all": {"devices": "gpu:0-2"}})


class ForeignCode(SmallCase):
    def test_a_kernel_gets_the_packed_bytes(self):
        self.write(
            "flip.ptx",
            """.version 7.0
            .target sm_80
            .address_size 64
            .visible .entry flip(.param .u64 data, .param .u8 mask) {
              .reg .b64 %address;
              .reg .b16 %byte, %mask;
              ld.param.u64 %address, [data];
              ld.param.u8 %mask, [mask];
              ld.global.u8 %byte, [%address+1];
              xor.b16 %byte, %byte, %mask;
              st.global.u8 [%address+1], %byte;
              ret;
            }""",
        )
        # The code of -448 is 0xFE, and the second byte has the third and fourth elements.
        kernel = {"ptx": "flip.ptx", "entry": "flip", "grid": [1], "block": [1], "args": ["y", "f8e4m3(-1000)"]}
        op = {"inputs": ["x"], "outputs": ["y"], "inplace": {"y": "x"}, "kernel": kernel}
        nodes = [node("Cast", ["x"], "q", to="u4"), node("my.Flip", ["q"], "y"), node("Cast", ["y"], "z", to="f32")]
        expected = {"z": f32(1, 2, 3 ^ 0xE, 4 ^ 0xF, 5), "q": np.arange(1, 6, dtype=np.uint8)}
        self.compare({"x": f32(1, 2, 3, 4, 5)}, nodes, expected, ["emu"], ops={"my.Flip": op})

    def test_a_host_function_gets_the_true_types(self):
        nodes = [node("Cast", ["x"], "q", to="i4"), node("Cast", ["x"], "f", to="f6e2m3")]
        nodes.append({"op": "heddle.Print", "inputs": ["q", "f"], "outputs": []})
        self.write("g.json", {"inputs": {"x": "f32[n]"}, "nodes": nodes, "outputs": []})
        for device in DEVICES:
            result = self.call(HEDDLE, "run", "g.json", "--dim", "n=1..8", "-i", "x=[-2,1.5,7]", "--device", device)
            self.assertEqual(result.stdout + result.stderr, "[-2  1  7] [-2.   1.5  7. ]\n")


class Quantisation(SmallCase):
    def model(self, nodes, inputs, constants, outputs):
        def declared(name, array):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

        graph = helper.make_graph(
            nodes,
            "g",
            [declared(*each) for each in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])
        expected = dict(zip(outputs, ReferenceEvaluator(model).run(None, inputs), strict=True))
        return [self.write("m.onnx", model), *self.feed(inputs)], expected

    def test_blocks_there_and_back(self):
        x = np.random.default_rng(0).normal(0, 4, (5, 11)).astype(np.float32)
        for name, scale in [("i4", "f32"), ("u2", "f32"), ("f8e4m3", "f32"), ("f4e2m1", "f8e8m0")]:
            scales = 2.0 ** np.arange(-7, 8, dtype=np.float32).reshape(5, 3)
            zeros = drawn(name, 5, 3) if name[0] != "f" else np.zeros((5, 3), TYPES[name])
            constants = {"s": scales.astype(TYPES[scale]) if scale in TYPES else scales * f32(1.1), "z": zeros}
            nodes = [
                helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"], block_size=4),
                helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"], block_size=4, output_dtype=1),
            ]
            self.check(*self.model(nodes, {"x": x}, constants, ["q", "y"]))

    def test_a_product_reads_its_weights_packed(self):
        # These sums are exact in any order.
        x = np.random.default_rng(0).integers(-4, 5, (2, 256)).astype(np.float32)
        scales = 2 ** np.random.default_rng(1).integers(0, 3, (8, 256)).astype(np.float32)
        constants = {"w": drawn("i4", 256, 256), "s": scales, "z": drawn("i4", 8, 256)}
        nodes = [
            helper.make_node("Transpose", ["w"], ["t"]),
            helper.make_node("DequantizeLinear", ["t", "s", "z"], ["d"], axis=0, block_size=32),
            helper.make_node("MatMul", ["x", "d"], ["y"]),
        ]
        arguments, expected = self.model(nodes, {"x": x}, constants, ["y"])
        self.check(arguments, expected)
        for target in ("cpu", "sm_90a"):
            kernels = self.ok("compile", "m.onnx", "--target", target, "--emit", "kernels", "-o", "-")
            self.assertNotRegex(kernels, r"\[(65536|256,256)\]")

    def test_a_lookup_reads_its_table_packed(self):
        scales = 2 ** np.random.default_rng(1).integers(0, 3, (256, 8)).astype(np.float32)
        constants = {"w": drawn("i4", 256, 256), "s": scales, "z": drawn("i4", 256, 8)}
        nodes = [
            helper.make_node("DequantizeLinear", ["w", "s", "z"], ["d"], block_size=32),
            helper.make_node("Gather", ["d", "ids"], ["y"]),
        ]
        self.check(*self.model(nodes, {"ids": np.array([3, -1, 200])}, constants, ["y"]))
        self.assertNotRegex(self.ok("compile", "m.onnx", "--emit", "kernels", "-o", "-"), r"\[(65536|256,256)\]")


class Files(SmallCase):
    def passing(self, inputs):
        nodes = [node("Identity", [name], f"{name}.out") for name in inputs]
        return self.graph(inputs, nodes, [f"{name}.out" for name in inputs])

    def test_onnx_may_list_the_codes_as_integers(self):
        inputs = {name: drawn(name, 7) for name in ("i4", "u2", "f8e4m3", "f4e2m1", "f6e2m3")}
        arguments = self.passing(inputs)
        for name, x in inputs.items():
            tensor = helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, widened(x))
            self.assertTrue(tensor.int32_data)
            self.write(f"{name}.pb", tensor)
        self.check(arguments, {f"{name}.out": x for name, x in inputs.items()}, ["ref"])

    def test_safetensors_files_are_valid_and_keep_every_type(self):
        inputs = {"a": drawn("f8e5m2", 3), "b": drawn("f4e2m1", 2, 4), "c": drawn("f6e2m3", 3), "d": drawn("i4", 3, 3)}
        nodes = [node("Transpose", [name], name.upper()) for name in inputs]
        self.ok("run", *self.graph(inputs, nodes, "ABCD"), "-o", "t.safetensors")
        found = dict(safetensors.deserialize((self.folder / "t.safetensors").read_bytes()))
        self.assertEqual([found[name]["dtype"] for name in "ABCD"], ["F8_E5M2", "F4", "U8", "U8"])
        for name in "bcd":
            self.assertEqual(found[name.upper()]["data"], numpy_helper.from_array(inputs[name].T.copy()).raw_data)
        constants = {name: {"file": "t.safetensors"} for name in "ABCD"}
        self.compare({}, [], {name.upper(): x.T for name, x in inputs.items()}, ["ref"], constants=constants)

    def test_a_wide_file_feeds_an_input_only_if_it_fits(self):
        self.passing({"x": np.zeros(2, TYPES["f8e4m3"])})
        self.check(["g.json", "-i", "x=" + self.write("x.npy", f32(0.5, np.nan))], {"x.out": f32(0.5, np.nan)}, ["cpu"])
        self.write("x.npy", f32(0.5, 17))
        message = "x.npy: error: input 'x': element 1 is 17.0, which f8e4m3 does not hold exactly; --cast converts it"
        self.fails(2, message, "run", "g.json", "-i", "x=x.npy")
        self.check(["g.json", "-i", "x=x.npy", "--cast"], {"x.out": f32(0.5, 16)}, ["cpu"])

    def test_written_values_must_be_in_range(self):
        for dtype, value in [("u4", 16), ("f4e2m1", 7), ("f4e2m1", "nan"), ("f8e4m3", "inf"), ("f8e8m0", 0)]:
            self.write("g.json", {"constants": {"c": {"type": f"{dtype}[1]", "values": [value]}}, "outputs": ["c"]})
            self.assertIn(f"{value} does not fit in {dtype}", self.call(HEDDLE, "check", "g.json").stderr)
        constants = {"c": {"type": "f6e2m3[21]", "values": -1.25}}
        self.compare({}, [], {"c": np.full(21, -1.25, np.float32)}, ["ref"], constants=constants)

    def test_a_golden_case_wants_the_same_codes(self):
        self.write(
            "case/graph.json",
            {"inputs": {"x": "f32[2]"}, "nodes": [node("Cast", ["x"], "y", to="f8e8m0")], "outputs": ["y"]},
        )
        self.write("case/inputs/x.npy", f32(1e-9, 3))
        self.write("case/expected/y.npy", f32(2.0**-29, 4))
        self.ok("test", "case", "--device", ",".join(DEVICES))
        self.write("case/expected/y.npy", f32(2.0**-30, 4))
        self.assertEqual(self.call(HEDDLE, "test", "case", "--device", "ref").returncode, 1)

    def test_arithmetic_is_refused(self):
        self.write("g.json", negation("i4[2]"))
        self.assertIn("Neg 'y': the input 'X' is i4[2]; expected i8, ", self.call(HEDDLE, "check", "g.json").stderr)


if __name__ == "__main__":
    main()
