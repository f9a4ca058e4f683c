"""Imports the package that was built beside the binary, and starts scripts that do so too."""

import os
import sys
import textwrap
from contextlib import chdir
from pathlib import Path
from unittest import mock

from harness import HEDDLE, Case, node

PACKAGES = Path(HEDDLE).parent / "python"
sys.path.insert(0, str(PACKAGES))

import heddle

# Its `y` is x + past, and its `grown` is `rows` with x as one more.
CARRIER = {
    "inputs": {"x": "f32[1,2]", "past": "f32[1,2]", "rows": "f32[n,2]"},
    "nodes": [node("Add", ["x", "past"], "y"), node("Concat", ["rows", "x"], "grown", axis=0)],
    "outputs": ["y", "grown"],
}
TOTAL = {
    "inputs": {"x": "f32[2]"},
    "variables": {"total": {"type": "f32[2]", "values": 0, "update": "sum"}},
    "nodes": [node("Add", ["total", "x"], "sum")],
    "outputs": ["sum"],
}


class PythonCase(Case):
    def setUp(self):
        super().setUp()
        self.env["PYTHONPATH"] = os.pathsep.join([str(PACKAGES), str(Path(__file__).parent)])
        self.enterContext(mock.patch.dict(os.environ, self.env, clear=True))
        self.enterContext(chdir(self.folder))

    def session(self, graph, device="cpu", **more):
        return heddle.load(self.write("graph.json", graph), device, **more)

    def refused(self, message, function, *arguments, error=heddle.InputError, **more):
        with self.assertRaises(error) as caught:
            function(*arguments, **more)
        self.assertEqual(str(caught.exception), message)

    def script(self, text, **more):
        """What it prints. It must end well and say nothing else."""
        self.write("script.py", "import heddle\nimport numpy as np\n" + textwrap.dedent(text))
        result = self.call(sys.executable, "-B", "-W", "ignore::DeprecationWarning", "script.py", timeout=120, **more)
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        return result.stdout
