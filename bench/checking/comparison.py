"""Runs a graph on the device, and compares its outputs with those of `cpu`."""

import json
import re
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

from checking.case import Failure, Trial
from checking.graph import Json
from checking.inputs import write_inputs


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float


EXACT = Tolerance(0, 0)

# An input whose name has this in it becomes a constant, which the compiler may lay out as it likes.
CONSTANT = "const_"

# The greatest relative error of one rounding.
ROUNDING = {"bf16": 2**-8, "f16": 2**-11, "tf32": 2**-11, "f32": 2**-24}


@dataclass
class Comparison:
    """Several cases may share one, and then `cpu` runs only once."""

    graph: Json | Path  # A file gets the inputs of `--random`, and any other graph those of inputs.py.
    tolerance: Tolerance = EXACT
    flags: tuple[str, ...] = ()  # For both devices.
    device_flags: tuple[str, ...] = ()
    streams: dict[str, str] = field(default_factory=dict)  # The types of inputs that change with each step.
    stats: dict[str, int] = field(default_factory=dict)  # What `--stats` must say on the device.
    sizes: dict[str, int] = field(default_factory=dict)  # The inputs' values of the graph's named dims.
    ranges: tuple[str, ...] = ()  # The `--dim` flags of the device's program.

    def __post_init__(self) -> None:
        self.lock = threading.Lock()
        self.prepared: Prepared | None = None

    def __call__(self, trial: Trial, *more: str | Path) -> str:
        prepared = self.prepare(trial)
        limits = (f"--rtol={self.tolerance.rtol}", f"--atol={self.tolerance.atol}")
        # The statistics are printed in place of the outputs.
        flags = (*self.device_flags, *self.ranges, *more)
        output = trial.on_device(*prepared.command, *flags, "--expect", prepared.expected, *limits, "--stats=-")
        for key, expected in self.stats.items():
            found = re.search(rf'"{key}": (\d+)', output)
            if not found or int(found[1]) != expected:
                raise Failure(f"expected {key} to be {expected}, found {found[1] if found else 'nothing'}")
        return ""

    def prepare(self, trial: Trial) -> "Prepared":
        with self.lock:
            if not self.prepared:
                prepared = self.write(Path(tempfile.mkdtemp(dir=trial.scratch)))
                # Winograd's algorithm would round where the plain sum is exact.
                on_cpu = ("--device=cpu", "--disable-rule=heddle.winograd")
                trial.on_host(*prepared.command, *on_cpu, "-o", prepared.expected)
                self.prepared = prepared
            return self.prepared

    def sized(self, type: str) -> str:
        return re.sub(r"(?<=[\[,])[a-z]\w*", lambda dim: str(self.sizes[dim[0]]), type)

    def write(self, folder: Path) -> "Prepared":
        expected = folder / "expected.safetensors"
        if isinstance(self.graph, Path):
            return Prepared(self.graph, ["run", str(self.graph), "--random=0", *self.flags], expected)
        graph, inputs, streams = folder / "graph.json", folder / "inputs.safetensors", folder / "streams.safetensors"
        graph.write_text(json.dumps(self.graph))
        types = {name: self.sized(type) for name, type in self.graph["inputs"].items() if name not in self.streams}
        constants = {name: types.pop(name) for name in list(types) if CONSTANT in name}
        write_inputs(inputs, types)
        write_inputs(folder / "constants.safetensors", constants)
        write_inputs(streams, self.streams)
        feeds = [f"--input={inputs}", *(f"--stream={name}={streams}" for name in self.streams)]
        fixed = tuple(f"--const={name}={folder / 'constants.safetensors'}" for name in constants)
        return Prepared(graph, ["run", str(graph), *feeds, *fixed, *self.flags], expected, fixed)


@dataclass(frozen=True)
class Prepared:
    graph: Path
    command: list[str]
    expected: Path
    constants: tuple[str, ...] = ()  # The `--const` flags, which the command has too.
