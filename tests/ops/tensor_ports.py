"""Heddle's graphs take and give only tensors, so a case with other ports is wrapped in nodes that make and unpack them."""

import numpy as np
import onnx
from onnx import helper


def tensor_type(kind):
    """That of a port, or of what its sequence or its optional holds."""
    which = kind.WhichOneof("value")
    return tensor_type(getattr(kind, which).elem_type) if which in ("sequence_type", "optional_type") else kind.tensor_type


def has_other_ports(graph):
    return any(not port.type.HasField("tensor_type") for port in [*graph.input, *graph.output])


def built(name, kind, value, nodes):
    """Adds the nodes that make an input. Yields the name and the value of each tensor that they read."""
    if kind.HasField("optional_type"):
        held = [] if value is None else [f"{name}_held"]
        for inner in held:
            yield from built(inner, kind.optional_type.elem_type, value, nodes)
        nodes.append(helper.make_node("Optional", held, [name], type=kind.optional_type.elem_type))
    elif kind.HasField("sequence_type"):
        items = [f"{name}_{n}" for n in range(len(value))]
        yield from zip(items, value, strict=True)
        nodes.append(helper.make_node("SequenceConstruct" if items else "SequenceEmpty", items, [name]))
    else:
        yield name, np.asarray(value)


def unpacked(name, kind, value, nodes):
    """Adds the nodes that take an output apart. Yields the name and the expected value of each tensor that they give."""
    if kind.HasField("optional_type"):
        nodes.append(helper.make_node("OptionalHasElement", [name], [f"{name}_is_held"]))
        yield f"{name}_is_held", np.array(value is not None)
        if value is not None:
            nodes.append(helper.make_node("OptionalGetElement", [name], [f"{name}_held"]))
            yield from unpacked(f"{name}_held", kind.optional_type.elem_type, value, nodes)
    elif kind.HasField("sequence_type"):
        nodes.append(helper.make_node("SequenceLength", [name], [f"{name}_length"]))
        yield f"{name}_length", np.array(len(value))
        for n, item in enumerate(value):
            nodes.append(helper.make_node("Constant", [], [f"{name}_at_{n}"], value_int=n))
            nodes.append(helper.make_node("SequenceAt", [name, f"{name}_at_{n}"], [f"{name}_{n}"]))
            yield f"{name}_{n}", item
    else:
        yield name, value


def with_tensor_ports(original, data_sets):
    """Returns a model and its data sets. The lengths of sequences are built into it, so there must be only one."""
    if not has_other_ports(original.graph):
        return original, data_sets
    [(inputs, outputs)] = data_sets
    model, before, after, feed, expected = onnx.ModelProto(), [], [], {}, {}
    model.CopyFrom(original)
    for port, value in zip(original.graph.input, inputs, strict=True):
        feed.update(built(port.name, port.type, value, before))
    for port, value in zip(original.graph.output, outputs, strict=True):
        expected.update(unpacked(port.name, port.type, value, after))
    del model.graph.input[:], model.graph.node[:], model.graph.output[:]
    for name, value in feed.items():
        model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        )
    model.graph.node.extend([*before, *original.graph.node, *after])
    for name, value in expected.items():
        dtype = helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype)
        model.graph.output.append(helper.make_tensor_value_info(name, dtype, [None] * np.ndim(value)))
    return model, [(feed.values(), expected.values())]
