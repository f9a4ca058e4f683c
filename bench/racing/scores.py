"""What a GPU race has found so far. It is kept in race.json, and shown as a table beside the goals."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from measure import show, table

NO_TIME = "no time"
LOGGED_CHARACTERS = 20_000  # Of each failure.


@dataclass
class Kind:
    peers: tuple[str, ...]
    rivals: tuple[str, ...]  # The goal is a speed over the fastest of these.
    title: str
    goal: float
    tolerance: float = 5e-2  # Relative L2.


ATTENTIONS = ("eager", "flash", "cudnn", "xla")
PYTORCH = ("eager", "compiled")
# With 30 layers in bf16, PyTorch differs from itself by 0.036 when only its attention kernel is changed.
MODEL = Kind(("eager", "compiled", "xla"), ("compiled",), "torch.compile", 1.2, tolerance=0.1)
KINDS = {
    "memory": Kind(("eager", "compiled", "xla", "copy"), ("copy",), "a copy of as many bytes", 0.9),
    "product": Kind(("eager", "xla"), ("eager",), "cuBLAS", 0.95),
    "bytes": Kind(("eager",), ("eager",), "cuBLAS", 0.9),
    "codes": Kind(("eager",), ("eager",), "cuBLAS in bf16", 3),
    "attention": Kind(ATTENTIONS, ATTENTIONS, "the fastest peer", 0.9),
    "model": MODEL,
    "decode": MODEL,
    "train": Kind(("eager",), ("eager",), "PyTorch eager", 1, tolerance=1e-3),
    "fused": Kind(PYTORCH, PYTORCH, "PyTorch's best", 1.2, tolerance=0.1),
    "fused-train": Kind(PYTORCH, PYTORCH, "PyTorch's best", 1.2, tolerance=1e-3),
    "recurrent": Kind(("eager",), ("eager",), "cuDNN", 1),
    "gradient": Kind(("flash", "cudnn"), ("flash",), "FlashAttention-2", 1),
    "grouped": Kind(("eager", "dense"), ("dense",), "a dense product", 0.8),
}


@dataclass
class Cell:
    status: str = NO_TIME  # Or "ok", or the failure.
    median_ms: float | None = None
    turns_ms: list[float] = field(default_factory=list)
    error: float | None = None
    seconds_to_prepare: float | None = None

    def text(self) -> str:
        return f"{self.median_ms:.4g}" if self.status == "ok" else NO_TIME if self.status == NO_TIME else "FAILED"


class Scores:
    def __init__(self, folder: Path, machine: str, kinds: dict[str, str], peers: list[str]) -> None:
        self.folder, self.machine, self.kinds = folder, machine, kinds
        self.cells = {
            name: {who: Cell() for who in ("heddle", *KINDS[kind].peers) if who == "heddle" or who in peers}
            for name, kind in kinds.items()
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "race.log").write_text("")
        self.save()

    def save(self) -> None:
        workloads = {
            name: {"kind": self.kinds[name], "contestants": {who: asdict(cell) for who, cell in cells.items()}}
            for name, cells in self.cells.items()
        }
        draft = self.folder / ".race.json"
        draft.write_text(json.dumps({"machine": self.machine, "workloads": workloads}, indent=1) + "\n")
        draft.replace(self.folder / "race.json")

    def fail(self, name: str, who: str, reason: str, log: Path) -> None:
        cell = self.cells[name][who]
        cell.status = reason
        if cell.error is not None and not math.isfinite(cell.error):
            cell.error = None  # JSON has no such number, and the reason gives it.
        self.save()
        print(f"{name}: {who} FAILED: {reason}", flush=True)
        self.keep_log(name, who, log)

    def keep_log(self, name: str, who: str, log: Path) -> None:
        text = log.read_text(errors="replace")[-LOGGED_CHARACTERS:] if log.exists() else ""
        with (self.folder / "race.log").open("a") as file:
            file.write(f"== {name}, {who}: {self.cells[name][who].status}\n{text}\n")

    def unfinished(self) -> list[str]:
        return [name for name, cells in self.cells.items() if any(cell.status == NO_TIME for cell in cells.values())]

    def has_failures(self) -> bool:
        return any(cell.status not in ("ok", NO_TIME) for cells in self.cells.values() for cell in cells.values())

    def show_row(self, name: str) -> None:
        print(name, *(f"{who} {cell.text()}" for who, cell in self.cells[name].items()), sep="; ", flush=True)

    def show_table(self) -> None:
        columns = list(dict.fromkeys(who for cells in self.cells.values() for who in cells))
        print("\nMilliseconds a step\n")
        rows = self.cells.items()
        table(
            ["workload", *columns],
            ([name, *(cells[who].text() if who in cells else "" for who in columns)] for name, cells in rows),
        )

    def show_goals(self) -> None:
        for name, cells in self.cells.items():
            times = {who: cell.median_ms for who, cell in cells.items() if cell.status == "ok" and cell.median_ms}
            kind, ours = KINDS[self.kinds[name]], times.get("heddle")
            theirs = [times[who] for who in kind.rivals if who in times]
            if ours and theirs:
                show(f"{name}: speed over {kind.title}", min(theirs) / ours, "", least=kind.goal)
