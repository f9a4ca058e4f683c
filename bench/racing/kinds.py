"""What a workload's kind says about its files. This loads no framework, so that small processes can ask too."""

from pathlib import Path

# Heddle gets a graph that was written for these, and not an export.
WRITTEN = ("fused", "fused-train", "gradient", "grouped")
TRAINING = ("train", "fused-train")
# The loss of a training step shows the updates of the steps before it.
CHECKED_TRAINING_STEPS = 5


def checked_steps(kind: str) -> int:
    return CHECKED_TRAINING_STEPS if kind in TRAINING else 1


def source_of(kind: str, folder: Path) -> Path:
    return folder / ("graph.json" if kind in WRITTEN else "model.onnx")


def step_of(suite: str, kind: str, folder: Path) -> list[str]:
    """The graph of one step, with the flags that it is compiled with."""
    if kind in TRAINING:
        return [str(folder / "train.json"), "--precision=tf32"]
    # On a GPU, PyTorch rounds every tensor to bf16, while the temporaries of a `compute` are f32.
    return [str(source_of(kind, folder)), *(["--precision=bf16"] if kind == "fused" and suite != "cpu" else [])]
