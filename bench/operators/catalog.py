"""Every case, and the reason for each built-in op that has none."""

from operators import control, elementwise, movement, products, reductions, selections, vision

_FAMILIES = (elementwise, movement, reductions, selections, products, vision, control)
CASES = [case for family in _FAMILIES for case in family.CASES]

_REASONS = {
    "it is an old spelling of ops that have cases": "heddle.AlongAxis heddle.FromAxis",
    "ONNX Runtime lacks it": "heddle.Assert heddle.Grad heddle.Print heddle.Shard heddle.StopGradient heddle.Watch",
    "it is worked out when compiling, and leaves at most a Split or a Concat": """ConcatFromSequence Optional
        OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
        SequenceLength SequenceMap SplitToSequence""",
    "ONNX Runtime lacks opset 29": "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack",
    "ONNX Runtime lacks the Swish that it is made of": "SwiGLU",
    "it is one of the bundled library's, which ONNX Runtime lacks": """heddle.Adam heddle.Gelu heddle.GeluTanh
        heddle.LayerNorm heddle.RmsNorm heddle.Rope heddle.Sgd heddle.SwiGlu""",
}
LEFT_OUT = {op: reason for reason, ops in _REASONS.items() for op in ops.split()}
