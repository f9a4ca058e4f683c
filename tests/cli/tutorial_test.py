"""Follows docs/tutorial.md: saves its files, runs its commands, and compares what they print."""

import os
import re
import subprocess
from pathlib import Path

from harness import HEDDLE, ROOT, Case, main

BLOCK = re.compile(r"(.*?)```(json|console)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


class Tutorial(Case):
    def test_every_command_prints_what_the_page_shows(self):
        path = {"PATH": f"{Path(HEDDLE).parent}{os.pathsep}{os.environ['PATH']}"}
        commands = 0
        for prose, kind, block in BLOCK.findall((ROOT / "docs/tutorial.md").read_text(encoding="utf-8")):
            if kind == "json":
                self.write(re.findall(r"`(\w+\.json)`", prose)[-1], block)
                continue
            for command, shown in COMMAND.findall(block):
                result = self.call("sh", "-c", command, env=path, stderr=subprocess.STDOUT)
                self.assertEqual(result.stdout, shown, command)
                self.assertEqual(result.returncode, 1 if "changes the result" in shown else 0, command)
                commands += 1
        self.assertGreater(commands, 5)


if __name__ == "__main__":
    main()
