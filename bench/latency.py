"""How long the command line keeps a build waiting: starting, compiling, checking, and emulating."""

import json
import os
import statistics
import tempfile

from measure import HEDDLE, ROOT, Run, run, show, show_machine

NODES = 100_000
WEIGHT_BYTES = 1 << 30


def repeat(count: int, *arguments: str) -> Run:
    runs = [run(HEDDLE, *arguments) for _ in range(count)]
    return Run(runs[0].output, statistics.median(r.seconds for r in runs), max(r.megabytes for r in runs))


def write_deep_graph() -> None:
    """Residual blocks of five nodes, a line at a time so that this process stays small."""
    with open("deep.json", "w") as file:
        file.write('{"inputs": {"v0": "f32[8,64]", "w": "f32[64,64]", "b": "f32[64]"}, "nodes": [\n')
        for i in range(NODES):
            last = f"v{i}"
            op, *operands = [("MatMul", "w"), ("Add", "b"), ("Relu",), ("Softmax",), ("Add", f"v{i - 4}")][i % 5]
            node = {"op": op, "inputs": [last, *operands], "outputs": [f"v{i + 1}"]}
            file.write(json.dumps(node) + (",\n" if i + 1 < NODES else "\n"))
        file.write(f'], "outputs": ["v{NODES}"]}}\n')


def write_heavy_graph() -> None:
    """The weights are a hole in their file. Reading them would still show as resident memory."""
    header = json.dumps({"w": {"dtype": "F32", "shape": [16384, 16384], "data_offsets": [0, WEIGHT_BYTES]}}).encode()
    with open("heavy.safetensors", "wb") as weights:
        weights.write(len(header).to_bytes(8, "little") + header)
        weights.truncate(8 + len(header) + WEIGHT_BYTES)
    nodes = [
        {"op": "Transpose", "inputs": ["w"], "outputs": ["t"]},
        {"op": "MatMul", "inputs": ["x", "t"], "outputs": ["y"]},
    ]
    graph = {"inputs": {"x": "f32[1,16384]"}, "constants": {"w": {"file": "heavy.safetensors"}}, "nodes": nodes}
    with open("heavy.json", "w") as file:
        json.dump(graph | {"outputs": ["y"]}, file)


def seconds_to_compile(layers: int) -> float:
    """The example's transformer block, repeated."""
    folder = ROOT / "examples/transformer"
    graph = json.loads((folder / "graph.json").read_text())
    for constant in graph["constants"].values():
        constant["file"] = str(folder / constant["file"])
    block, [result], last = graph["nodes"], graph["outputs"], "x"
    made = [name for node in block for name in node["outputs"]]
    graph["nodes"] = []
    for layer in range(layers):
        names = {name: f"{name}.{layer}" for name in made} | {"x": last}
        for node in block:
            lists = {key: [names.get(str(entry), entry) for entry in node[key]] for key in ("inputs", "outputs")}
            graph["nodes"].append(node | lists)
        last = names[result]
    with open("layers.json", "w") as file:
        json.dump(graph | {"outputs": [last]}, file)
    flags = ("--dim=batch=1", "--dim=tokens=128", "--target=cpu", "--no-cache", "-o", "layers.heddle")
    return repeat(3, "compile", "layers.json", *flags).seconds


def main() -> None:
    show_machine()
    show("--version", 1000 * repeat(51, "--version").seconds, "ms", most=15)
    classifier = str(ROOT / "testdata/cases/classifier/graph.json")
    small = repeat(11, "compile", classifier, "--dim", "batch=32", "--no-cache", "--emit", "ptx")
    assert ".entry" in small.output
    show("compiling the classifier to PTX, with no cache", 1000 * small.seconds, "ms", most=100)

    show("compiling 600 layers, over 60", seconds_to_compile(600) / seconds_to_compile(60), "", most=10)
    product = ("run", str(ROOT / "bench/gpu/matmul-f16.json"), *(f"--dim={dim}=1024" for dim in "mkn"), "--random=0")
    show("emulating a 1024³ f16 product", repeat(3, *product, "--device=emu", "--no-cache").seconds, "s", most=10)

    write_deep_graph()
    deep = repeat(3, "check", "deep.json")
    assert deep.output == f"v{NODES}: f32[8,64]\n"
    show(f"checking {NODES:,} nodes", deep.seconds, "s", most=2)
    show("  its peak memory", deep.megabytes, "MB", most=500)

    write_heavy_graph()
    heavy = repeat(3, "check", "heavy.json")
    assert heavy.output == "y: f32[1,16384]\n"
    show("checking a graph with 1 GB of weights", 1000 * heavy.seconds, "ms")
    show("  its peak memory", heavy.megabytes, "MB", most=100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
