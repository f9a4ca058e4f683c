"""The JSON Schema, against every graph file in the checkout and against mistakes."""

import json
import re

from harness import HEDDLE, ROOT, Case, main, negation, node
from jsonschema import Draft202012Validator

SCHEMA = json.loads((ROOT / "docs/graph.schema.json").read_text(encoding="utf-8"))
VALIDATOR = Draft202012Validator(SCHEMA)


class Schema(Case):
    def test_every_example_satisfies_it(self):
        Draft202012Validator.check_schema(SCHEMA)
        folders = ("examples", "testdata/cases", "compiler", "passes")
        paths = [
            path
            for folder in folders
            for path in (ROOT / folder).rglob("*.json")
            if path.name != "case.json" and "build" not in path.relative_to(ROOT).parts
        ]
        self.assertIn(ROOT / "examples/transformer/graph.json", paths)
        for path in paths:
            without_comments = re.sub(r"(?m)^ *//.*", "", path.read_text(encoding="utf-8"))
            errors = VALIDATOR.iter_errors(json.loads(without_comments))
            self.assertEqual([f"{error.json_path}: {error.message}" for error in errors], [], path)

    def test_it_agrees_with_heddle(self):
        changes = [
            ({"$schema": "graph.schema.json", "inputs": {"x": " Float32[3]"}}, True),
            ({"constants": {"w": {"type": "bf16[2]", "values": [1, "-inf"]}}}, True),
            ({"nodes": [node("Clip", ["x", None, {"type": "f32[]", "values": 1}], "y")]}, True),
            ({"heddle": 2}, False),
            ({"output": ["y"]}, False),
            ({"inputs": {"x": "f33[3]"}}, False),
            ({"constants": {"w": {"values": [1]}}}, False),
            ({"nodes": [{"op": "Neg", "input": ["x"], "outputs": ["y"]}]}, False),
            ({"ops": {"a": {"inputs": ["x"], "outputs": ["y"]}}}, False),
            ({"rules": [{"name": "r", "match": []}]}, False),
            ({"scopes": {"": {"precision": "f8"}}}, False),
        ]
        for change, is_valid in changes:
            graph = negation() | change
            code = self.call(HEDDLE, "check", self.write("g.json", graph)).returncode
            self.assertEqual((VALIDATOR.is_valid(graph), code), (is_valid, 0 if is_valid else 2), change)


if __name__ == "__main__":
    main()
