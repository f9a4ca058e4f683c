"""Makes the .tar.gz and the .deb, unpacks them elsewhere, and uses Heddle from there alone.

usage: package_test.py BUILD-FOLDER C-COMPILER
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

BUILD, C_COMPILER = Path(sys.argv[1]), sys.argv[2]
SOURCE = Path(__file__).resolve().parent.parent
C_LIBRARY = {"libc.so.6", "libm.so.6", "ld-linux-x86-64.so.2"}
POINTS = [(2, 0), (0, 1), (-1, -1)]


def run(*command, cwd=None, **variables):
    result = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


def probabilities(x, y):
    scores = np.exp([x, y, -x - y])
    return scores / scores.sum()


class Package(unittest.TestCase):
    generator = "TGZ"

    @classmethod
    def unpack(cls, folder):
        run("tar", "-xf", *folder.glob("*.tar.gz"), "--strip-components=1", "-C", folder / "root")
        return folder / "root"

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        os.environ["HEDDLE_CACHE_DIR"] = str(cls.folder / "cache")
        run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", cls.generator, "-B", cls.folder)
        shutil.rmtree(cls.folder / "_CPack_Packages")
        (cls.folder / "root").mkdir()
        cls.prefix = cls.unpack(cls.folder)
        cls.heddle = cls.prefix / "bin/heddle"
        cls.library = next(cls.prefix.rglob("libheddle.so"))
        cls.example = cls.prefix / "share/doc/heddle/examples/c-api"

    def check_classifier(self, classify, **variables):
        expected = "".join("({}, {}): {:.3f} {:.3f} {:.3f}\n".format(*p, *probabilities(*p)) for p in POINTS)
        for target, device in (("cpu", "auto"), ("sm_80", "emu")):
            program = self.folder / "classifier.heddle"
            run(self.heddle, "compile", self.example / "graph.json", "--target", target, "-o", program)
            self.assertEqual(run(classify, program, device, **variables), expected)

    def test_runs_a_graph(self):
        for device in ("cpu", "emu"):
            out = self.folder / device
            run(
                self.heddle, "run", "graph.json", "-i", "point=[[2,0]]", "--device", device, "-o", out, cwd=self.example
            )
            np.testing.assert_allclose(np.load(out / "probabilities.npy")[0], probabilities(2, 0), rtol=1e-5)

    def test_runs_the_readme_example(self):
        run(sys.executable, "-B", SOURCE / "tests/cli/tutorial_test.py", self.heddle, "Tutorial.test_readme")

    def test_example_builds_with_cmake(self):
        build = self.folder / "build"
        run("cmake", "-S", self.example, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}", CC=C_COMPILER)
        run("cmake", "--build", build)
        self.check_classifier(build / "classify")

    def test_example_builds_with_pkg_config(self):
        flags = run("pkg-config", "--cflags", "--libs", "heddle", PKG_CONFIG_PATH=self.library.parent / "pkgconfig")
        classify = self.folder / "classify"
        run(C_COMPILER, "-std=c99", "-pedantic", "-Werror", self.example / "classify.c", *flags.split(), "-o", classify)
        self.check_classifier(classify, LD_LIBRARY_PATH=self.library.parent)

    def test_plugin_example_builds_and_serves_a_stored_program(self):
        example, plugin, program = self.example.parent / "plugin", self.folder / "plugin.so", self.folder / "p.heddle"
        flags = run("pkg-config", "--cflags", "heddle", PKG_CONFIG_PATH=self.library.parent / "pkgconfig").split()
        run(
            C_COMPILER,
            "-std=c99",
            "-pedantic",
            "-Werror",
            "-shared",
            "-fPIC",
            *flags,
            example / "plugin.c",
            "-o",
            plugin,
        )
        given = ("--plugin", plugin, "-i", "x=[[1, 5, 3, 4], [8, 6, 7, 2]]")
        expected = "y: f32[2,2]\n[[5.5 4.5]\n [8.5 7.5]]\n"
        self.assertEqual(run(self.heddle, "run", example / "graph.json", "--device", "cpu", *given), expected)
        depfile = self.folder / "p.d"
        run(self.heddle, "compile", example / "graph.json", "--plugin", plugin, "-o", program, "--depfile", depfile)
        self.assertIn("plugin.so", depfile.read_text(encoding="utf-8"))
        self.assertEqual(run(self.heddle, "run", program, "--device", "emu", *given), expected)

        run(self.heddle, "compile", example / "graph.json", "--plugin", plugin, "--target", "cpu", "-o", program)
        library, session = ctypes.CDLL(self.library), ctypes.c_void_p()
        self.assertEqual(library.heddle_load(bytes(program), None, 1, ctypes.byref(session)), 2)
        self.assertEqual(library.heddle_load_plugin(bytes(plugin)), 0)
        self.assertEqual(library.heddle_load(bytes(program), None, 1, ctypes.byref(session)), 0)
        library.heddle_free(session)

    def test_needs_only_the_c_library(self):
        for binary in (self.heddle, self.library):
            dynamic = run("readelf", "--dynamic", binary)
            self.assertLessEqual(set(re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)), C_LIBRARY)
            self.assertNotRegex(dynamic, "RPATH|RUNPATH")

    def test_nothing_points_into_the_checkout(self):
        for path in filter(Path.is_file, self.prefix.rglob("*")):
            for folder in (SOURCE, BUILD):
                self.assertFalse(bytes(folder) + b"/" in path.read_bytes(), f"{path} names {folder}")

    def test_library_exports_the_header_and_holds_no_llvm(self):
        declared = re.findall(r"HEDDLE_API .*\b(heddle_\w+)\(", (self.prefix / "include/heddle/heddle.h").read_text())
        exported = re.findall(r" [^A] (\w+)", run("nm", "--dynamic", "--defined-only", self.library))
        self.assertCountEqual(exported, declared)
        self.assertFalse(b"LLVM ERROR" in self.library.read_bytes())
        self.assertTrue(b"LLVM ERROR" in self.heddle.read_bytes())


@unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "this system has no Debian tools")
class DebianPackage(Package):
    generator = "DEB"

    @classmethod
    def unpack(cls, folder):
        run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "root")
        return folder / "root/usr"

    def test_depends_on_the_c_library_alone(self):
        depends = run("dpkg-deb", "--field", *self.folder.glob("*.deb"), "Depends")
        self.assertRegex(depends, r"^libc6 \(>= [\d.]+\)$")

    def test_holds_the_notices(self):
        notices = self.prefix / "share/doc/heddle/notices"
        self.assertIn("libdevice.10.bc", (notices / "libdevice.txt").read_text(errors="replace"))
        self.assertIn("LLVM", (notices / "llvm.txt").read_text())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
