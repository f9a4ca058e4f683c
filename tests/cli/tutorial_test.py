"""Follows the README and the tutorial: saves their files, runs their commands, and compares what they print."""

import os
import re
import subprocess
from pathlib import Path

from harness import HEDDLE, ROOT, Case, main

BLOCK = re.compile(r"(.*?)```(json|console)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


class Tutorial(Case):
    def test_readme(self):
        self.assertEqual(self.follow("README.md"), 3)

    def test_tutorial(self):
        self.assertGreater(self.follow("docs/tutorial.md"), 5)

    def follow(self, page):
        path = {"PATH": f"{Path(HEDDLE).parent}{os.pathsep}{os.environ['PATH']}"}
        commands = 0
        for prose, kind, block in BLOCK.findall((ROOT / page).read_text(encoding="utf-8")):
            if kind == "json":
                self.write(re.findall(r"`(\w+\.json)`", prose)[-1], block)
                continue
            for command, shown in COMMAND.findall(block):
                result = self.call("sh", "-c", command, env=path, stderr=subprocess.STDOUT)
                self.assertEqual(result.stdout, shown, command)
                self.assertEqual(result.returncode, 1 if "changes the result" in shown else 0, command)
                commands += 1
        return commands


if __name__ == "__main__":
    main()
