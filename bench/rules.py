"""Times `heddle check` with twenty rules on graphs of 10,000 and 100,000 nodes.

Each graph repeats one block. In it some rules fire and others nearly do, and a few values are used by every block.
"""

import json
import tempfile

from measure import HEDDLE, run, show, show_machine

Json = dict[str, object]

RUNS = 5


def nodes(text: str, prefix: str = "") -> list[Json]:
    """Reads lines of `OUTPUT OP OPERAND...`. An operand is JSON or a name; `_` in a name becomes the prefix."""

    def operand(word: str) -> object:
        return word.replace("_", prefix) if word[0].isalpha() or word[0] == "_" else json.loads(word)

    rows = [line.split() for line in text.strip().splitlines()]
    return [
        {"op": op, "inputs": [operand(word) for word in words], "outputs": [operand(out)]} for out, op, *words in rows
    ]


# An RMS norm, a GELU, a norm of the wrong axis, and two users of a value that every block uses.
BLOCK = """
    _a Pow {x} 2.0
    _b ReduceMean _a [1]
    _c Add _b 0.00001
    _d Sqrt _c
    _e Reciprocal _d
    _f Mul {x} _e
    _g Mul gain _f
    _h Div _g 1.4142135
    _i Erf _h
    _j Add _i 1
    _k Mul _g _j
    _l Mul _k 0.5
    _m Pow _l 2.0
    _n ReduceMean _m [0]
    _o Add _n 0.00001
    _p Sqrt _o
    _q Reciprocal _p
    _r Mul _l _q
    _s Neg _r
    _t Add shared _s
    _u Max shared _r
    _v Min shared _r
    _w Sub _u _v
    _x Tanh _t
    _y Add _w _x
"""

# The other fifteen are heddle:pytorch's.
RULES = {
    "add-neg": ("n Neg b \n y Add a n", "y Sub a b"),
    "neg-neg": ("n Neg a \n y Neg n", "y Identity a"),
    "spread": ("p Max a b \n q Min a b \n y Sub p q", "d Sub a b \n y Abs d"),
    "times-one": ("y Mul a 1", "y Identity a"),
    "common-factor": ("p Mul a b \n q Mul a c \n y Add p q", "s Add b c \n y Mul a s"),
}


def graph(size: int) -> Json:
    body: list[Json] = []
    last = "input"
    while len(body) < size:
        prefix = f"n{len(body)}"
        body += nodes(BLOCK.format(x=last), prefix)
        last = prefix + "y"
    return {
        "include": ["heddle:pytorch"],
        "rules": [{"name": name, "match": nodes(match), "replace": nodes(new)} for name, (match, new) in RULES.items()],
        "inputs": {"input": "f32[4,64]", "shared": "f32[4,64]", "gain": "f32[64]"},
        "nodes": body,
        "outputs": [last],
    }


def seconds(size: int, most: float | None = None) -> float:
    """The fastest of a few runs."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(graph(size), file)
        file.flush()
        best = min((run(HEDDLE, "check", file.name, "--json") for _ in range(RUNS)), key=lambda each: each.seconds)
    counts = json.loads(best.output)["rules"]
    show(f"{len(counts)} rules, {size} nodes, {sum(counts.values())} firings", best.seconds, "s", most=most)
    return best.seconds


def main() -> None:
    show_machine()
    small, large = seconds(10_000), seconds(100_000, most=2)
    show("ten times the nodes take", large / small, "x", most=12)


if __name__ == "__main__":
    main()
