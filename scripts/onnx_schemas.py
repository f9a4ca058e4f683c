"""Prints compiler/library/onnx_schemas.txt: what each version of each of ONNX's ops takes, from the onnx package."""

from collections.abc import Iterator

from onnx import TensorProto, defs

HEADER = """\
# Made by scripts/onnx_schemas.py from ONNX's operator schemas. compiler/exporting/schemas.h describes the lines.
"""
Type, Option = defs.OpSchema.AttrType, defs.OpSchema.FormalParameterOption
LETTERS = {Type.FLOAT: "f", Type.INT: "i", Type.STRING: "s", Type.TENSOR: "t", Type.GRAPH: "g"}
LETTERS |= {Type.FLOATS: "F", Type.INTS: "I"}
MARKS = {Option.Single: "", Option.Optional: "?", Option.Variadic: "*"}


def port(parameter: defs.OpSchema.FormalParameter) -> str:
    names = [text.removeprefix("tensor(").removesuffix(")") for text in parameter.types if text.startswith("tensor(")]
    return f"{sum(1 << TensorProto.DataType.Value(name.upper()) for name in names):x}{MARKS[parameter.option]}"


def lines() -> Iterator[str]:
    schemas = [schema for schema in defs.get_all_schemas_with_history() if schema.domain == ""]
    for schema in sorted(schemas, key=lambda each: (each.name, each.since_version)):
        attributes = [
            f"{name}:{LETTERS.get(each.type, '-')}{'!' if each.required else ''}"
            for name, each in sorted(schema.attributes.items())
        ]
        parts = [attributes, map(port, schema.inputs), map(port, schema.outputs)]
        yield ";".join([f"{schema.name} {schema.since_version}", *([] if schema.deprecated else map(" ".join, parts))])


if __name__ == "__main__":
    print(HEADER + "\n".join(lines()))
