"""Reading ONNX as exporters write it, and importing it. The onnx package makes the files."""

import json

import ml_dtypes
import numpy as np
import onnx
from harness import HEDDLE, Case, f32, main
from onnx import TensorProto, helper, numpy_helper, parser

DTYPES = [
    np.bool_,
    np.int8,
    np.int16,
    np.int32,
    np.int64,
    np.uint8,
    np.uint16,
    np.uint32,
    np.uint64,
    np.float16,
    ml_dtypes.bfloat16,
    np.float32,
    np.float64,
]


def model(text, opset=18):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "my" : 1]>\n{text}')


def adding(weight):
    result = model("g (float[1] x) => (float[n] y) { y = Add(x, w) }")
    result.graph.initializer.append(weight)
    return result


def external(location, **more):
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    for key, value in ({"location": location} | more).items():
        weight.external_data.add(key=key, value=str(value))
    return adding(weight)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


class Onnx(Case):
    def gives(self, proto, expected, *flags):
        """Checks the model's outputs, and those of its import."""
        self.ok("import", self.write("m.onnx", proto), "-o", "m.json")
        for graph in ("m.onnx", "m.json"):
            self.ok("run", graph, *flags, "--device", "ref", "-o", graph + ".out")
            for name, value in expected.items():
                np.testing.assert_array_equal(
                    self.load(f"{graph}.out/{name}.npy"), value, f"{graph} {name}", strict=True
                )

    def rejects(self, proto, message, path="m.onnx"):
        self.fails(2, f"{path}: error: {message}", "check", self.write(path, proto))

    def test_typed_and_raw_data_of_every_dtype(self):
        proto, expected = model("g () => () {}"), {}
        for dtype in map(np.dtype, DTYPES):
            ends = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype.kind in "iu" else [-0.0, -np.inf]
            for raw, count in ((False, 1), (True, 1), (False, 9), (True, 0)):
                name, array = f"{dtype.name}_{raw}_{count}", np.array([[*ends, 1.1]] * count, dtype).reshape(count, 3)
                code = helper.np_dtype_to_tensor_dtype(dtype)
                proto.graph.initializer.append(
                    helper.make_tensor(name, code, array.shape, array.tobytes() if raw else array, raw)
                )
                proto.graph.output.add(name=name)
                expected[name] = array.astype(np.float32) if dtype == ml_dtypes.bfloat16 else array
        self.gives(proto, expected)

    def test_constant_nodes_and_sparse_tensors(self):
        proto = model("""g () => (float a, float[2] b, int64 c, int64[2] d, float[2,2] e, float[3] f) {
            a = Constant<value_float = 0.1>()    b = Constant<value_floats = [1.0, 2.5]>()
            c = Constant<value_int = -3>()       d = Constant<value_ints = [4, 5]>() }""")
        for name, indices, dims in (("e", [[1, 0]], [2, 2]), ("f", [2], [3])):
            parts = numpy_helper.from_array(f32(7), name), numpy_helper.from_array(np.array(indices))
            proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dims))
        self.gives(
            proto,
            {
                "a": np.float32(0.1),
                "b": f32(1, 2.5),
                "c": np.int64(-3),
                "d": np.array([4, 5]),
                "e": f32([0, 0], [7, 0]),
                "f": f32(0, 0, 7),
            },
        )
        proto.graph.sparse_initializer[1].dims[0] = 2
        self.rejects(proto, "initializer 'f': the sparse index 2 is outside f32[2]")

    def test_dims_and_initializers_among_the_inputs(self):
        proto = model(
            "g (float[batch,?,1] x, float[?] z, float[1] w) => (float[] y) <float[1] w = {2}> { y = Mul(x, w) }"
        )
        proto.graph.input[0].type.tensor_type.shape.dim[2].dim_value = -1
        proto.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "Max(1, n)"
        self.gives(proto, {"y": f32([[2], [4]])}, "-i", "x=[[[1],[2]]]", "-i", "z=[1,2,3]")
        self.assertEqual(json.loads(self.read("m.json"))["inputs"], {"x": "f32[batch,x.1,x.2]", "z": "f32[Max(1_ n)]"})
        dims = [word for dim in ("batch=4", "x.1=5", "x.2=6", "Max(1, n)=1") for word in ("--dim", dim)]
        self.assertEqual(self.ok("check", "m.onnx", *dims), "y: f32[4,5,6]\n")

    def test_an_input_overrides_its_initializer(self):
        proto = model("g (float[n] w, float[2] x) => (float[2] y) <float[1] w = {2}> { y = Mul(x, w) }")
        run = ("run", self.write("m.onnx", proto), "-i", "x=[1,2]")
        for flags, y in (
            ("", "[2. 4.]"),
            ("--random 1", "[2. 4.]"),
            ("-i w=[3,4]", "[3. 8.]"),
            ("--const w=[5]", "[ 5. 10.]"),
            ("--stream w=[[1],[3]] --steps 2", "[3. 6.]"),
        ):
            self.assertEqual(self.ok(*run, *flags.split()), f"y: f32[2]\n{y}\n", flags)
        self.fails(2, "m.onnx: error: input 'w': expected f32[n], found f32[]", *run, "-i", "w=1")

    def test_one_dim_name_for_two_lengths(self):
        text = "g (float[n] a, float[n] b, float[n] c) => (float[] y) {{ y = {}(a, b, c) }}"
        self.write("m.onnx", model(text.format("Concat<axis = 0>")))
        given = ("check", "m.onnx", "-i", "a=[1,2]", "-i", "b=[1,2,3]")
        self.assertEqual(self.ok(*given, "-i", "c=[1]"), "y: f32[6]\n")
        self.assertEqual(self.ok(*given, "--dim", "c.0=4"), "y: f32[9]\n")
        self.assertEqual(self.ok("check", "m.onnx", "--dim", "n=2", "--dim", "b.0=7"), "y: f32[11]\n")
        clash = "the dim 'n' is 2 in input 'a' and 3 in input 'b'"
        self.fails(2, f"m.onnx: error: {clash}; give input 'c' its length with --dim c.0=N", *given)
        self.fails(
            2, "m.onnx: error: input 'b': expected f32[n], found f32[3]; 'n' is 2 from --dim", *given, "--dim=n=2"
        )
        self.write("m.onnx", model(text.format("Sum")))
        result = self.call(HEDDLE, *given, "-i", "c=[1]")
        self.assertEqual((result.returncode, result.stderr.splitlines()[1:]), (2, [f"heddle: note: {clash}"]))

    def test_an_input_with_no_rank(self):
        proto = model("g (float[] x) => (float[] y) { y = Neg(x) }")
        self.gives(proto, {"y": f32([-1, -2])}, "-i", "x=[[1,2]]")
        self.gives(proto, {"y": np.float32(-3)}, "-i", "x=3")
        self.assertEqual(json.loads(self.read("m.json"))["inputs"], {"x": "f32[...]"})
        for graph in ("m.onnx", "m.json"):
            self.assertEqual(self.ok("check", graph, "--dim", "x.0=4", "--dim", "x.1=5"), "y: f32[4,5]\n")
            self.assertEqual(self.call(HEDDLE, "check", graph, "--dim", "x.0=4", "--dim", "x.2=5").returncode, 2)
        self.rejects(proto, "the input 'x' has no declared rank; give its shape with --dim x.0=N --dim x.1=N and so on")

    def test_a_loop_that_never_starts(self):
        head = """g (float[n,3] x, float[1] start) => (float[] last, float[] ys) <int64 zero = {0}, bool no = {0}> {
            dims = Shape(x)    count = Gather(dims, zero)
            last, ys = Loop(%s, start) <body = b (int64 i, bool going, float[] v) => (bool more, float[] w, float[] y) {
                %s }> }"""
        for operands, body in (
            ('count, ""', "more = Identity(going)  y = Gather(x, i)  w = Neg(v)"),
            ('count, ""', "more = Identity(going)  y = ReduceSum<keepdims = 0>(x, first)  w = Concat<axis = 0>(v, v)"),
            ('"", no', "more = Identity(going)  y = ReduceSum<keepdims = 0>(x, first)  w = Neg(v)"),
            ('"", no', "more = Less(i, count)  y = Gather(x, i)  w = Neg(v)"),
        ):
            proto = model(head % (operands, body))
            proto.graph.initializer.append(numpy_helper.from_array(np.array([0]), "first"))
            empty = np.zeros((0, 3), np.float32)
            self.gives(proto, {"last": f32(7), "ys": empty}, "-i", "start=[7]", "-i", "x=" + self.write("x.npy", empty))

    def test_local_functions(self):
        proto = model("""g (float[2] x) => (float[2] t, float[2] y, float[2] z) {
                t = my.Leak<slope = 0.5>(x)    y = my.Twice(x)    z = my.Bound(x) }
            <domain: "my", opset_import: ["" : 18]> Leak<slope: float = 0.25>(x) => (y) {
                one = Constant<value_float = 1.0>()    t = Add(x, one)    y = LeakyRelu<alpha: float = @slope>(t) }
            <domain: "my", opset_import: ["" : 18, "my" : 1]> Twice<slope>(a) => (b) {
                t = my.Leak<slope: float = @slope>(a)    b = my.Leak(t) }
            <domain: "my", opset_import: ["" : 18]> Bound(a, low) => (b) { b = Clip(a, low) }""")
        self.gives(proto, {"t": f32(-8, 2), "y": f32(-0.75, 3), "z": f32(-17, 1)}, "-i", "x=[-17,1]")

    def test_functions_without_end(self):
        head, function = (
            "g (float x) => (float y) { y = my.F0(x) }",
            '<domain: "my", opset_import: ["my" : 1]> F{} (a) => (b) {{ {} }}\n',
        )
        self.rejects(
            model(head + function.format(0, "b = my.F0(a)")),
            "graphs and functions nest more than 64 deep; does a function call itself?",
        )
        doubling = "".join(function.format(i, f"t = my.F{i + 1}(a) b = my.F{i + 1}(t)") for i in range(50))
        self.rejects(model(head + doubling), "the model's functions expand to too many nodes")

    def test_subgraphs_keep_their_own_names(self):
        proto = model("""g (bool c, float[1] x) => (float[1] y) { y = If(c) <
            then_branch = a () => (float[1] t) <float[1] k = {2}> { t = Mul(x, k) },
            else_branch = b () => (float[1] k) <float[1] k = {5}> {} > }""")
        for condition, y in (("true", 6), ("false", 5)):
            self.gives(proto, {"y": f32(y)}, "-i", f"c={condition}", "-i", "x=[3]")

    def test_external_data(self):
        self.write("data/w.bin", b"skip" + f32(1, 2).tobytes())
        self.gives(external("data/w.bin", offset=4), {"y": f32(2, 3)}, "-i", "x=[1]")
        self.ok("compile", "m.onnx", "-o", "m.ir", "--depfile", "m.d")
        self.assertIn("\ndata/w.bin:\n", self.read("m.d"))
        message = "initializer 'w': 'data/w.bin' is truncated: expected 8 bytes at offset 8, but it has 12 in all"
        self.rejects(external("data/w.bin", offset=8), message)
        self.rejects(external("data/w.bin", length=4), "initializer 'w': expected 8 bytes for f32[2], found 4")

    def test_external_data_stays_in_the_folder(self):
        self.write("other.bin", bytes(8))
        (self.folder / "in").mkdir()
        (self.folder / "in/link").symlink_to("../other.bin")
        for location in ("../other.bin", str(self.folder / "other.bin"), "link"):
            self.rejects(
                external(location),
                f"initializer 'w': its external data '{location}' is outside the model's folder",
                "in/m.onnx",
            )

    def test_a_download_cache_of_links(self):
        self.write("blobs/1", external("w.bin"))
        self.write("blobs/2", bytes(8))
        (self.folder / "snapshot").mkdir()
        (self.folder / "snapshot/m.onnx").symlink_to("../blobs/1")
        (self.folder / "snapshot/w.bin").symlink_to("../blobs/2")
        self.assertEqual(self.ok("check", "snapshot/m.onnx"), "y: f32[2]\n")

    def test_a_file_of_five_gigabytes(self):
        # protobuf won't write one, so this spells the last three fields itself and leaves the weights a hole.
        size, whole = 5 << 30, model("g () => (int64[1] y) { y = Shape(w) }")
        tensor = (
            TensorProto(name="w", data_type=TensorProto.UINT8, dims=[size]).SerializeToString() + b"\x4a" + varint(size)
        )
        graph = whole.graph.SerializeToString() + b"\x2a" + varint(len(tensor) + size) + tensor
        whole.ClearField("graph")
        head = whole.SerializeToString() + b"\x3a" + varint(len(graph) + size) + graph
        with open(self.folder / self.write("m.onnx", head), "ab") as file:
            file.truncate(len(head) + size)
        self.assertEqual(self.ok("run", "m.onnx"), f"y: i64[1]\n[{size}]\n")

    def test_unsupported_ops_are_listed_together(self):
        proto = model("g (float[1] x) => (float[1] y) { a = my.Up(x)  b = my.Up(a)  y = Mystery(b) }")
        self.rejects(
            proto, "2 unsupported ops: 'Mystery' (1 node), 'my.Up' (2 nodes); a file given to --include can define them"
        )
        ops = {
            name: {"inputs": ["x"], "outputs": ["y"], "compute": [f"y[i] = x[i] {step}"]}
            for name, step in (("my.Up", "+ 1"), ("Mystery", "* 2"))
        }
        self.gives(proto, {"y": f32(6)}, "-i", "x=[1]", "--include", self.write("lib/ops.json", {"ops": ops}))
        (self.folder / "out").mkdir()
        self.ok("import", "m.onnx", "--include", "lib/ops.json", "-o", "out/m.json")
        self.assertEqual(self.ok("check", "out/m.json"), "y: f32[1]\n")

    def test_what_heddle_lacks_is_named(self):
        self.rejects(model("g (string[1] x) => () {}"), "input 'x': its dtype is string, which Heddle doesn't support")
        self.rejects(model("g (seq(float[1]) x) => () {}"), "input 'x': expected a tensor, found a sequence")
        self.rejects(model("g () => () {}", opset=99), "expected an opset from 1 to 29, found 99")
        self.rejects(model("g () => (float y) { y = Neg(x) }"), "Neg 'y': nothing defines the value 'x'")
        self.rejects(
            adding(helper.make_tensor("w", TensorProto.COMPLEX64, [1], [1])),
            "initializer 'w': its dtype is complex64, which Heddle doesn't support",
        )
        huge = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1 << 40, 1 << 40])
        self.rejects(
            adding(huge), f"initializer 'w': the shape [{1 << 40},{1 << 40}] is past the limit of 2^48 elements"
        )

    def test_a_truncated_file(self):
        whole = adding(numpy_helper.from_array(f32(1, 2), "w"))
        del whole.opset_import[1]
        data = whole.SerializeToString()
        for size in range(0, len(data), 3):
            result = self.call(HEDDLE, "check", self.write("m.onnx", data[:size]))
            self.assertEqual(result.returncode, 2)
            self.assertRegex(result.stderr, "^m.onnx: error: the file is truncated", size)

    def test_import_replaces_only_its_own_weights(self):
        proto = model("g (float[20] x) => (float[20] y) { y = Mul(x, w) }", 13)
        proto.graph.initializer.append(numpy_helper.from_array(np.ones(20, np.float32), "w"))
        self.write("m.onnx", proto)
        self.write("theirs.safetensors", "precious")
        self.refuses(
            "the weights would replace 'theirs.safetensors', which is not the weights of a graph that Heddle wrote; "
            "remove it, or give -o another name",
            *("import", "m.onnx", "-o", "theirs.json"),
        )
        self.assertEqual(self.read("theirs.safetensors"), "precious")
        for _ in range(2):
            self.assertEqual(self.ok("import", "m.onnx", "-o", "ours.json"), "")

    def test_import_is_readable(self):
        proto = model(
            "g (float[n,20] x) => (float[n,20] y) { a = Mul(x, w)  h = Constant<value = float {0.5}>()  b = Clip(a, , h)  y = Elu<alpha = 0.1>(b) }",
            13,
        )
        proto.graph.initializer.append(numpy_helper.from_array(np.ones(20, np.float32), "w"))
        onnx.checker.check_model(proto)
        self.assertEqual(self.ok("import", self.write("m.onnx", proto), "-o", "net.json"), "")
        self.assertEqual(
            self.read("net.json"),
            """{
  "heddle": 1,
  "name": "g",
  "opset": 13,
  "inputs": {
    "x": "f32[n,20]"
  },
  "constants": {
    "w": {"type": "f32[20]", "file": "net.safetensors"}
  },
  "nodes": [
    {"op": "Mul", "inputs": ["x", "w"], "outputs": ["a"]},
    {"op": "Clip", "inputs": ["a", null, {"type": "f32[]", "values": 0.5}], "outputs": ["b"]},
    {"op": "Elu", "inputs": ["b"], "attrs": {"alpha": 0.1}, "outputs": ["y"]}
  ],
  "output_types": {
    "y": "f32[n,20]"
  },
  "outputs": ["y"]
}
""",
        )
        self.refuses("the model's weights need a file; name the graph's with -o", "import", "m.onnx")
        (self.folder / "m.json").symlink_to("m.onnx")
        self.refuses("writing 'm.json' would replace the input 'm.onnx'", "import", "m.onnx", "-o", "m.json")


if __name__ == "__main__":
    main()
