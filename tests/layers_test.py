"""Checks that each layer includes only itself and the layers below it, and that LLVM stays in one folder."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = ["runtime", "compiler", "passes", "codegen", "cli"]
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for layer in LAYERS
    for path in sorted((ROOT / layer).rglob("*"))
    if path.suffix in (".h", ".cpp")
}


def find_faults(path, text):
    allowed = LAYERS[: LAYERS.index(path.split("/")[0]) + 1]
    for bracket, header in INCLUDE.findall(text):
        top = header.split("/")[0]
        if path.startswith("runtime/include/heddle/") and f"runtime/include/heddle/{header}" in SOURCES:
            continue  # Installed headers find each other side by side.
        if top in ("llvm", "llvm-c"):
            if not path.startswith("codegen/llvm/"):
                yield f"{path} includes {header}, and only codegen/llvm/ may include LLVM"
        elif ".." in header or (top not in allowed and (bracket == '"' or top in LAYERS)):
            yield f"{path} includes {header}, and may include only {', '.join(allowed)}"


def includes_llvm(header, sources, seen):
    """Whether a header brings in LLVM, directly or through others."""
    if header.startswith(("llvm/", "llvm-c/")):
        return True
    if header in seen or header not in sources:
        return False
    seen.add(header)
    return any(includes_llvm(inner, sources, seen) for _, inner in INCLUDE.findall(sources[header]))


class Layers(unittest.TestCase):
    def test_sources_keep_to_their_layers(self):
        self.assertIn("runtime/session.cpp", SOURCES)
        self.assertEqual([fault for path, text in SOURCES.items() for fault in find_faults(path, text)], [])

    def test_no_header_leaks_llvm(self):
        outside = [path for path in SOURCES if not path.startswith("codegen/llvm/")]
        self.assertEqual([path for path in outside if includes_llvm(path, SOURCES, set())], [])

    def test_faults_are_found(self):
        text = '#include <vector>\n#include "runtime/a.h"\n#include "passes/b.h"\n#include <llvm/IR/Module.h>\n'
        self.assertEqual(
            list(find_faults("compiler/c.cpp", text)),
            [
                "compiler/c.cpp includes passes/b.h, and may include only runtime, compiler",
                "compiler/c.cpp includes llvm/IR/Module.h, and only codegen/llvm/ may include LLVM",
            ],
        )
        self.assertTrue(includes_llvm("a.h", {"a.h": '#include "b.h"', "b.h": "#include <llvm/Pass.h>"}, set()))


if __name__ == "__main__":
    unittest.main()
