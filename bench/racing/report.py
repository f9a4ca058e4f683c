"""The CPU race's figures as Markdown tables, and its goals."""

from dataclasses import dataclass
from statistics import geometric_mean

from measure import show, table

# The speeds over the fastest peer that some kinds of workload should reach. The others should match it.
GOALS = {"memory": 1.2, "fused": 1.2, "fused-train": 1.2}


@dataclass
class Limits:
    gflops: float
    gigabytes: float  # A second.
    nanoseconds: float  # That a cache line takes between two cores.


@dataclass
class Result:
    name: str
    kind: str
    flops: int
    bytes: int
    limits: Limits
    milliseconds: dict[str, float]  # These three are by contestant.
    cold_seconds: dict[str, float]
    megabytes: dict[str, float]
    compiled_seconds: float
    fastest_milliseconds: float  # Heddle's fastest step, to set beside the limits, which are fastest trials too.
    speed_over_one_thread: float | None

    def speed_over(self) -> float:
        """Heddle's speed over the fastest peer."""
        times = [time for name, time in self.milliseconds.items() if name != "heddle"]
        return min(times, default=float("nan")) / self.milliseconds["heddle"]

    def share_of_limit(self) -> float:
        least = max(self.flops / self.limits.gflops, self.bytes / self.limits.gigabytes) / 1e6
        return least / self.milliseconds["heddle"]


def cells(figures: dict[str, float], names: list[str], style: str) -> list[str]:
    return [format(figures[name], style) if name in figures else "" for name in names]


def show_tables(results: list[Result]) -> None:
    names = list(dict.fromkeys(name for result in results for name in result.milliseconds))
    print("\nMilliseconds a step\n")
    table(
        ["workload", *names, "speed over the fastest peer", "share of the limit"],
        (
            [
                r.name,
                *cells(r.milliseconds, names, ".3g"),
                f"{r.speed_over():.2f}",
                f"{r.share_of_limit():.0%}" if r.bytes else "",
            ]
            for r in results
        ),
    )
    print("Seconds from process start to the first result\n")
    table(
        ["workload", "heddle, from a program", *names],
        ([r.name, f"{r.compiled_seconds:.2f}", *cells(r.cold_seconds, names, ".2f")] for r in results),
    )
    print("Peak host memory in MB\n")
    table(["workload", *names], ([r.name, *cells(r.megabytes, names, ".0f")] for r in results))


def show_goals(results: list[Result]) -> None:
    for r in results:
        show(f"{r.name}: speed over the fastest peer", r.speed_over(), "", least=GOALS.get(r.kind, 1))
        if r.kind == "model" and "openvino" in r.milliseconds:
            show(f"{r.name}: speed over OpenVINO", r.milliseconds["openvino"] / r.milliseconds["heddle"], "", least=1)
        if r.name == "dense-1024":
            fastest = r.share_of_limit() * r.milliseconds["heddle"] / r.fastest_milliseconds
            show(f"{r.name}: share of the FMA peak, median step", r.share_of_limit(), "", least=0.85)
            show(f"{r.name}: share of the FMA peak, fastest step", fastest, "", least=0.85)
        if r.speed_over_one_thread:
            show(f"{r.name}: speed over one thread", r.speed_over_one_thread, "", least=1.8)
            show(f"{r.name}: a cache line between the cores", r.limits.nanoseconds, "ns")
        if most := {"minilm-1x128": 1, "resnet50": 2.5}.get(r.name):
            show(f"{r.name}: first result with no cache", r.cold_seconds["heddle"], "s", most=most)
        if r.kind == "model" and "onnxruntime" in r.megabytes:
            show(
                f"{r.name}: memory over ONNX Runtime's", r.megabytes["heddle"] / r.megabytes["onnxruntime"], "", most=1
            )
        if r.name == "minilm-1x128" and "onnxruntime" in r.cold_seconds:
            ratio = r.compiled_seconds / r.cold_seconds["onnxruntime"]
            show(f"{r.name}: a program's start over ONNX Runtime's", ratio, "", most=0.33)
    if speeds := [r.speed_over() for r in results if r.kind == "model"]:
        show("the models' geometric mean", geometric_mean(speeds), "", least=1.15)
