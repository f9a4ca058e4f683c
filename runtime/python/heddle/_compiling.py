"""Compiling, which is the command's work, and loading what it makes."""

import functools
import operator
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from heddle import _native
from heddle._errors import InputError, RunError
from heddle._session import PathLike, Session

Dim = int | tuple[int, int] | tuple[int, int, int]
PROGRAM_MAGIC = b"\x89HEDDLE"


@functools.cache
def command() -> Path:
    """The command that was installed with this package. One on PATH might write programs that we can't read."""
    beside = Path(__file__).absolute().parent.parent / "bin" / "heddle"
    if beside.is_file():
        return beside
    from importlib import metadata  # It is slow to import.

    for distribution in metadata.distributions(name="heddle"):
        for file in distribution.files or ():
            if file.parts[-2:] == ("bin", "heddle") and (path := Path(file.locate())).is_file():
                return path
    raise RunError("the command 'heddle', which compiles graphs, is missing from this installation; install it again")


def dim_flags(dims: Mapping[str, Dim] | None) -> list[str]:
    if not isinstance(dims, Mapping | None):
        raise InputError(f"dims: expected a dict, such as {{'batch': (1, 8)}}, found {dims!r}")
    flags = []
    for name, dim in (dims or {}).items():
        try:
            numbers = [operator.index(number) for number in (dim if isinstance(dim, Sequence) else [dim])]
            text = {1: "{}", 2: "{}..{}", 3: "{}..{}@{}"}[len(numbers)].format(*numbers)
        except (TypeError, KeyError):
            raise InputError(
                f"the dim {name!r}: expected a number, (low, high) or (low, high, usual), found {dim!r}"
            ) from None
        flags.append(f"--dim={name}={text}")
    return flags


def words_of(flags: Sequence[PathLike]) -> list[str]:
    words = list(flags)
    if isinstance(flags, str) or not all(isinstance(word, str | os.PathLike) for word in words):
        raise InputError(f"flags: expected a list of strings, such as ['--precision', 'f16'], found {flags!r}")
    return [os.fsdecode(word) for word in words]


def as_operand(path: PathLike) -> str:
    """The command must not take it for a flag, or for a standard stream."""
    text = os.fsdecode(path)
    return f"./{text}" if text.startswith("-") else text


def compile(
    path: PathLike,
    output: PathLike,
    target: str | None = None,
    dims: Mapping[str, Dim] | None = None,
    flags: Sequence[PathLike] = (),
) -> None:
    """Compiles the graph at `path` to the file `output`, as `heddle compile` does.

    `target` is "cpu", "cpu:avx2", "sm_90a" and so on; None means the command's default. `dims` gives each named dim a
    number, (low, high) or (low, high, usual). `flags` are more of the command's, such as ["--precision", "f16"].
    """
    words = [as_operand(path), "-o", as_operand(output), *dim_flags(dims), *words_of(flags)]
    if target is not None:
        words.append(f"--target={target}")
    done = subprocess.run([command(), "compile", *words], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    said = done.stderr.decode(errors="backslashreplace").rstrip()
    if done.returncode != 0:
        error = InputError if done.returncode == 2 else RunError
        raise error(said or f"'heddle compile' ended with the status {done.returncode}")
    if said:
        print(said, file=sys.stderr)


def is_program(path: PathLike) -> bool:
    """The command says what is wrong with a file that can't be read."""
    try:
        with open(path, "rb") as file:
            return file.read(len(PROGRAM_MAGIC)) == PROGRAM_MAGIC
    except OSError:
        return False


def split_plugins(words: list[str]) -> tuple[list[str], list[str]]:
    """The files of --plugin, and the other words."""
    plugins, others = [], []
    rest = iter(words)
    for word in rest:
        if word.partition("=")[0] == "--plugin":
            plugins.append(word.partition("=")[2] or next(rest, ""))
        else:
            others.append(word)
    return plugins, others


def load(
    path: PathLike,
    device: str = "auto",
    dims: Mapping[str, Dim] | None = None,
    threads: int = 0,
    flags: Sequence[PathLike] = (),
) -> Session:
    """Loads a compiled program, or a JSON or ONNX graph, which it compiles first with the help of the kernel cache.

    `device` is "cpu", "cuda[:N]" or "emu[:ARCH]". "auto" means the device that a program was compiled for; for a graph
    it means a GPU if there is one, else the CPU. `threads` is how many a step uses, and 0 means one for each core.
    `dims` and `flags` are as for `compile`. A program takes neither, except for the flag "--plugin".
    """
    if not 0 <= threads < 2**31:
        raise InputError(f"expected zero or more threads, found {threads}")
    words = words_of(flags)
    plugins, others = split_plugins(words)

    def start(program: PathLike) -> Session:
        for plugin in plugins:
            _native.load_plugin(os.fsencode(plugin))
        return Session(_native.load(os.fsencode(program), device, threads))

    if is_program(path):
        if dims or others:
            raise InputError(f"{os.fsdecode(path)} is already compiled, so it takes no dims, and no flag but --plugin")
        return start(path)
    with tempfile.TemporaryDirectory(prefix="heddle-") as folder:
        program = Path(folder, "graph.heddle")
        limit = [f"--threads={threads}"] if threads else []
        compile(path, program, None, dims, [f"--device={device}", *limit, *words])
        return start(program)
