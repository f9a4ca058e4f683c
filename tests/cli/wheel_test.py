"""Builds the wheel with pip, installs it in new virtual environments, and uses Heddle from there alone.

`Offline` packs the existing build and downloads nothing. `Online` fetches NumPy and MiniLM, and `FromGit` also compiles
the last commit from nothing, which takes minutes.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from harness import HEDDLE, ROOT, Case, main, negation, run_onnx_runtime

BUILD = Path(HEDDLE).parent
OUR_PACKAGES = Path(sysconfig.get_path("platlib"))
WHEELS = tempfile.TemporaryDirectory()
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
PIP_WHEEL = (*PIP, "wheel", "--no-deps", "--no-build-isolation", "--no-index")
C_LIBRARY = {"libc.so.6", "libm.so.6", "ld-linux-x86-64.so.2"}

NEGATE = """
import heddle, numpy
for device in ("cpu", "emu"):
    print(heddle.load("graph.json", device=device).run({"x": numpy.float32([1, -2, 3])})["y"])
"""

# One session takes two shapes, from each library that the arguments name.
ENCODE = """
import importlib, sys
import heddle, numpy
session = heddle.load("model.onnx", device="cpu", dims={"batch_size": (1, 8), "sequence_length": (1, 128)})
for library in sys.argv[1:]:
    for case in ("batch", "one"):
        inputs = {name: importlib.import_module(library).asarray(each) for name, each in numpy.load(f"{case}.npz").items()}
        numpy.save(f"{library}-{case}.npy", session.run(inputs)["last_hidden_state"])
"""


def run(*command, **variables):
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


def blocks(page, kind):
    return re.findall(rf"```{kind}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@functools.cache
def wheel():
    run(*PIP_WHEEL, "--wheel-dir", WHEELS.name, ROOT, HEDDLE_WHEEL_FROM=str(BUILD))
    (path,) = Path(WHEELS.name).iterdir()
    print(f"{path.name} has {path.stat().st_size:,} bytes")
    return path


def later_pythons():
    """One interpreter of each version after ours, from the PATH or pyenv."""
    folders = os.get_exec_path()
    if shutil.which("pyenv"):
        folders += Path(run("pyenv", "root").strip()).glob("versions/*/bin")
    found = {}
    for path in (path for folder in folders for path in Path(folder).glob("python3.[1-9][0-9]")):
        is_later = int(path.suffix[1:]) > sys.version_info.minor
        if is_later and subprocess.run([path, "-c", ""], capture_output=True, check=False).returncode == 0:
            found.setdefault(path.name, path)
    return sorted(found.values())


class InVenv(Case):
    def setUp(self):
        super().setUp()
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME"):
            self.env.pop(name, None)
        self.venv = self.folder / "venv"
        self.python, self.heddle = self.venv / "bin/python", self.venv / "bin/heddle"

    def succeeds(self, *command, **more):
        result = self.call(*command, **more)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def install(self, *arguments, python=sys.executable):
        run(python, "-m", "venv", "--clear", "--without-pip", self.venv)
        (self.packages,) = self.venv.glob("lib/*/site-packages")
        # The tests' pip is too old for the newest Pythons, so they get their own.
        pip = (*PIP, "--python", self.python)
        if python != sys.executable:
            run(self.python, "-m", "ensurepip")
            pip = (self.python, "-m", "pip")
        run(*pip, "install", *arguments)


class Offline(InVenv):
    def test_name_size_and_contents(self):
        version = self.ok("--version").split()[1]
        self.assertRegex(wheel().name, rf"^heddle-{version}-cp311-abi3-manylinux_2_\d+_x86_64\.whl$")
        self.assertLess(wheel().stat().st_size, 40e6)
        with zipfile.ZipFile(wheel()) as archive:
            names, data, info = set(archive.namelist()), f"heddle-{version}.data", f"heddle-{version}.dist-info"
            self.assertEqual({name.split("/")[0] for name in names}, {"heddle", data, info})
            expected = {f"{data}/scripts/heddle", f"{data}/data/share/man/man1/heddle.1", "heddle/py.typed"}
            expected |= {"heddle/lib/libheddle.so.0", "heddle/include/heddle/heddle.h"}
            if shutil.which("dpkg"):
                expected |= {"heddle/notices/llvm.txt", "heddle/notices/libdevice.txt"}
            self.assertLessEqual(expected, names)
            metadata = archive.read(f"{info}/METADATA").decode()
            self.assertEqual(re.findall("^Requires-Dist: (.*)", metadata, re.MULTILINE), ["numpy"])
            for name in names:
                self.assertNotIn("__pycache__", name)
                content = archive.read(name)
                for folder in (ROOT, BUILD):
                    self.assertFalse(bytes(folder) + b"/" in content, f"{name} names {folder}")

    def test_installed(self):
        self.install("--no-index", "--no-deps", wheel())
        for folder in OUR_PACKAGES.glob("numpy*"):
            (self.packages / folder.name).symlink_to(folder)
        self.package = self.packages / "heddle"
        for check in (self.check_command_and_module, self.check_binaries, self.check_c_api):
            with self.subTest(check.__name__):
                check()

    def check_command_and_module(self):
        self.write("graph.json", negation())
        nothing = {"PATH": "/nonexistent"}
        shown = self.succeeds(self.heddle, "run", "graph.json", "-i", "x=[1, -2, 3]", env=nothing)
        self.assertEqual(shown, self.ok("run", "graph.json", "-i", "x=[1, -2, 3]"))
        self.assertEqual(self.succeeds(self.python, "-c", NEGATE, env=nothing), "[-1.  2. -3.]\n" * 2)

    def check_binaries(self):
        (extension,) = self.package.glob("*.abi3.so")
        versions = []
        for binary in (self.heddle, self.package / "lib/libheddle.so.0", extension):
            text = run("readelf", "--wide", "--dynamic", "--sections", "--version-info", binary)
            self.assertNotIn(".symtab", text)
            self.assertLessEqual(set(re.findall(r"\(NEEDED\).*\[(.*)\]", text)) - {"libheddle.so.0"}, C_LIBRARY)
            self.assertEqual(re.findall(r"PATH\).*\[(.*)\]", text), ["$ORIGIN/lib"] if binary == extension else [])
            versions += map(int, re.findall(r"GLIBC_2\.(\d+)", text))
        self.assertIn(f"manylinux_2_{max(versions)}_", wheel().name)
        if os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.36":  # Debian 12's, of which the manual promises this.
            self.assertEqual(max(versions), 34)

    def check_c_api(self):
        example, lib = ROOT / "examples/c-api", self.package / "lib"
        compiler = re.search("CMAKE_C_COMPILER:.*=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
        self.succeeds(self.heddle, "compile", example / "graph.json", "--target", "cpu", "-o", "p.heddle")
        flags = run("pkg-config", "--cflags", "--libs", "heddle", PKG_CONFIG_PATH=str(lib / "pkgconfig")).split()
        self.succeeds(compiler, example / "classify.c", *flags, f"-Wl,-rpath,{lib}", "-o", "classify")
        self.succeeds("cmake", "-S", example, "-B", "b", f"-DCMAKE_PREFIX_PATH={self.package}", env={"CC": compiler})
        self.succeeds("cmake", "--build", "b")
        for program in ("./classify", "b/classify"):
            self.assertIn("(2, 0): 0.867 0.117 0.016\n", self.succeeds(program, "p.heddle"))

    def test_pip_names_missing_packages_and_installs_none(self):
        for name in ("scripts", "pyproject.toml", "CMakeLists.txt", "README.md"):
            (shutil.copytree if name == "scripts" else shutil.copy)(ROOT / name, self.folder / name)
        self.write("bin/dpkg-query", '#!/bin/sh\ncase "$*" in *llvm*) ;; *) echo installed ;; esac\n')
        for name in ("sudo", "apt-get"):
            self.write(f"bin/{name}", f"#!/bin/sh\ntouch {self.folder}/called\n")
        for path in (self.folder / "bin").iterdir():
            path.chmod(0o755)
        result = self.call(*PIP_WHEEL, ".", env={"PATH": f"{self.folder}/bin:{os.environ['PATH']}"})
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("apt-get install llvm-22-dev\n", result.stderr)
        self.assertNotIn("Traceback", result.stderr)
        self.assertNotIn("called", self.listing())


class WithMiniLm(InVenv):
    def setUp(self):
        from minilm_test import REPOSITORY, REVISION, hf_hub_download, padded_batch

        super().setUp()
        shutil.copy(hf_hub_download(REPOSITORY, "onnx/model.onnx", revision=REVISION), self.folder / "model.onnx")
        batch, self.expected = padded_batch(), {}
        for case, inputs in (("batch", batch), ("one", {name: each[:1, :5] for name, each in batch.items()})):
            np.savez(self.folder / f"{case}.npz", **inputs)
            [self.expected[case]] = run_onnx_runtime(self.folder / "model.onnx", inputs)

    def borrow_pytorch(self):
        """It has gigabytes, so the new environment finds the tests' copy, after its own packages."""
        (self.packages / "tests.pth").write_text(f"{OUR_PACKAGES}\n")

    def check_minilm(self, *libraries, inside=()):
        ranges = ("--dim", "batch_size=1..8", "--dim", "sequence_length=1..128")
        self.succeeds(*inside, self.heddle, "run", "model.onnx", *ranges, "-i", "batch.npz", "-o", "out")
        self.succeeds(*inside, self.python, "-c", ENCODE, *libraries)
        results = {f"{library}-{case}.npy": case for library in libraries for case in self.expected}
        for name, case in (results | {"out/last_hidden_state.npy": "batch"}).items():
            error = np.linalg.norm(self.load(name) - self.expected[case]) / np.linalg.norm(self.expected[case])
            print(f"{self.packages.parent.name}, {name}: relative L2 error {error:.1e}")
            self.assertLess(error, 1e-4)
            (self.folder / name).unlink()


class Online(WithMiniLm):
    def test_the_readme(self):
        install = shlex.split(blocks("README.md", "sh")[0], comments=True)
        self.assertEqual(install[:3], ["pip", "install", "."])
        self.install(wheel(), *install[3:])
        self.assertEqual(
            self.succeeds(self.python, "-c", blocks("README.md", "python")[0]), blocks("README.md", "text")[0]
        )

    def test_later_pythons(self):
        if not (pythons := later_pythons()):
            self.skipTest("this machine has no later Python")
        for python in pythons:
            with self.subTest(python.name):
                self.install(wheel(), python=python)
                self.check_minilm("numpy")

    def test_numpy_and_pytorch(self):
        self.install(wheel())
        self.borrow_pytorch()
        self.check_minilm("numpy", "torch")

    def test_in_a_root_with_nothing_but_python(self):
        unshare = ("unshare", "--map-root-user", "--mount")
        if self.call(*unshare, "true").returncode != 0:
            self.skipTest("this machine allows no namespaces")
        self.install(wheel())
        self.borrow_pytorch()

        # The root gets the interpreter, and the libraries that it, NumPy and PyTorch load. It has not even a shell.
        root, python, standard = self.folder / "root", self.python.resolve(), Path(os.__file__).parent
        theirs = [python, *standard.glob("lib-dynload/*.so")]
        theirs += [*self.packages.glob("numpy/_core/*.so"), *OUR_PACKAGES.glob("torch/_C*.so")]
        mounts = [Path("/proc"), Path("/dev"), standard, OUR_PACKAGES, self.cache, self.folder]
        for file in {python, *map(Path, re.findall(r"\s(/\S+) \(0x", run("ldd", *theirs)))}:
            if not any(map(file.is_relative_to, mounts)):
                copy = root / file.relative_to("/")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        self.python.unlink()
        self.python.symlink_to(python)
        for folder in mounts:
            (root / folder.relative_to("/")).mkdir(parents=True, exist_ok=True)
        script = "".join(f"mount --rbind '{folder}' '{root}{folder}' && " for folder in mounts)
        script += f"exec unshare --root='{root}' --wd='{self.folder}' \"$@\""
        self.check_minilm("numpy", "torch", inside=(*unshare, "sh", "-c", script, "sh"))


class FromGit(WithMiniLm):
    def test_numpy_and_pytorch(self):
        start = time.monotonic()
        self.install(f"git+{ROOT.as_uri()}")
        print(f"pip took {time.monotonic() - start:.0f} s")
        self.borrow_pytorch()
        self.check_minilm("numpy", "torch")


if __name__ == "__main__":
    main()
