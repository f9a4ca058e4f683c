"""Fills the wheel. Hatchling calls this when pip builds from pyproject.toml.

It builds with setup.sh and CMake, installs into a temporary folder, and moves the files to their places in a wheel:

    heddle/                            the Python module
    heddle/lib, include, notices       the C API, and the terms of what the binaries embed
    heddle-VERSION.data/scripts/       the command, which pip puts on the PATH as it is
    heddle-VERSION.data/data/share/    its manual page and its completions

If HEDDLE_WHEEL_FROM names a build folder, the hook builds nothing and packs what is there.
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The extension uses only the stable ABI of this version, so it loads in every later one.
PYTHON_TAG = "cp311-abi3"
# What the binaries may need and still be `manylinux`.
SYSTEM_LIBRARIES = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "ld-linux-x86-64.so.2"}


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    """The command has said what went wrong, so a failure adds no traceback."""
    if subprocess.run(command, env=env, check=False).returncode != 0:
        sys.exit("Heddle's wheel was not built. docs/install.md lists what the build needs.")


def is_for_release(folder: Path, root: Path) -> bool:
    """Whether a folder that CMake has configured builds this checkout in the way that a wheel needs."""
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (folder / "CMakeCache.txt").read_text(), re.MULTILINE))
    return (
        Path(cache.get("CMAKE_HOME_DIRECTORY", "/")).resolve() == root.resolve()
        and cache.get("CMAKE_GENERATOR") == "Ninja"
        and cache.get("CMAKE_BUILD_TYPE") in ("", "Release")
        and cache.get("HEDDLE_SANITIZE") == "OFF"
        and cache.get("CMAKE_INSTALL_LIBDIR") == "lib"
        # Flags such as -march=native would make binaries for this machine alone.
        and not (cache.get("CMAKE_C_FLAGS") or cache.get("CMAKE_CXX_FLAGS"))
    )


def build(root: Path) -> Path:
    """Builds in build/, unless that is set up for something else. Gives the folder."""
    folder = root / "build"
    options = ["-DBUILD_TESTING=OFF", "-DCMAKE_INSTALL_LIBDIR=lib"]
    if (folder / "CMakeCache.txt").exists():
        if is_for_release(folder, root):
            options = []
        else:
            folder = root / "build-wheel"

    # Any version's headers give the same module, so a folder that has found some keeps them.
    rules = folder / "build.ninja"
    if not (rules.exists() and "\nbuild heddle_python:" in rules.read_text()):
        headers = Path(sysconfig.get_path("include"))
        if not (headers / "Python.h").exists():
            sys.exit(f"Building Heddle needs Python's headers, and {headers} has none. On Debian, install python3-dev.")
        options.append(f"-DHEDDLE_PYTHON_HEADERS={headers}")

    # pip hides the installed packages through PYTHONPATH, and would also hide the pip that fetches CUDA's files.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["HEDDLE_PIP_PYTHON"] = sys.executable
    script = 'set -euo pipefail; source "$0"; build_product "$@"'
    run("bash", "-c", script, root / "scripts/setup.sh", folder, *options, env=env)
    return folder


def stage(folder: Path, prefix: Path) -> None:
    """Installs the build in `prefix`, and gathers the package's files in `prefix`/heddle."""
    for component in ("Unspecified", "python"):
        run("cmake", "--install", folder, "--strip", "--component", component, "--prefix", prefix)
    package = prefix / "heddle"
    if not package.exists():
        sys.exit(f"{folder} has no Python module. Run scripts/build, which builds it.")
    for path in ("lib", "include", "share/doc/heddle/notices"):
        (prefix / path).rename(package / Path(path).name)
    remove_symlinks(package / "lib")


def remove_symlinks(lib: Path) -> None:
    """A wheel can't hold the two links to the library, and copies would triple its size.

    The file takes the name that the loader looks for, and a linker script stands in for the name that -lheddle finds.
    """
    link = lib / "libheddle.so"
    soname, file = link.readlink().name, link.resolve()
    file.replace(lib / soname)
    link.unlink()
    link.write_text(f"INPUT({soname})\n")
    for config in lib.glob("cmake/Heddle/*.cmake"):
        config.write_text(config.read_text().replace(file.name, soname))


def platform_tag(binaries: list[Path]) -> str:
    """`manylinux` with the newest glibc that a symbol asks for, if the binaries need nothing else of the system."""
    text = subprocess.check_output(["objdump", "--private-headers", *binaries], text=True)
    needed = set(re.findall(r"NEEDED\s+(\S+)", text)) - {binary.name for binary in binaries}
    if others := needed - SYSTEM_LIBRARIES:
        print(f"The wheel is only for systems that have {', '.join(sorted(others))}.", file=sys.stderr)
        return "linux_x86_64"
    return f"manylinux_2_{max(map(int, re.findall(r'GLIBC_2[.]([0-9]+)', text)))}_x86_64"


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("Heddle has no editable install. Run scripts/build, and put build/python on PYTHONPATH.")
        if sysconfig.get_platform() != "linux-x86_64":
            sys.exit(f"Heddle runs on linux-x86_64, and this is {sysconfig.get_platform()}.")
        built = os.environ.get("HEDDLE_WHEEL_FROM")
        folder = Path(built) if built else build(Path(self.root))

        self.staging = tempfile.TemporaryDirectory()
        prefix = Path(self.staging.name)
        stage(folder, prefix)
        package, command = prefix / "heddle", prefix / "bin/heddle"

        binaries = [command, *package.glob("*.so"), *package.glob("lib/*.so.*")]
        build_data["tag"] = f"{PYTHON_TAG}-{platform_tag(binaries)}"
        build_data["pure_python"] = False
        build_data["force_include"][str(package)] = "heddle"
        build_data["shared_scripts"][str(command)] = "heddle"
        for path in ("share/man/man1/heddle.1", "share/bash-completion/completions/heddle"):
            build_data["shared_data"][str(prefix / path)] = path

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()
