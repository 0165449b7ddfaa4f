"""How the time of a compile grows with the program, for the shapes that strain a compiler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from benchmarks.measuring import print_header, print_row, run_fresh, seconds

import gradpipe

Json = dict[str, Any]


def pipeline(stages: list[Json], last: str, **fields: Any) -> Json:
    loss = {"name": "loss", "expr": f"sum({last})"}
    return {"inputs": [{"name": "x", "shape": ["N"]}], "stages": [*stages, loss], "outputs": ["loss"], **fields}


def stages(count: int) -> Json:
    """A chain of element-wise stages."""
    names = ["x", *(f"s{k}" for k in range(count - 1))]
    chain = [{"name": name, "expr": f"tanh({names[k]}) + {1 / (k + 2)} * x"} for k, name in enumerate(names[1:])]
    return pipeline(chain, names[-1])


def functions(count: int) -> Json:
    """Each calls the one before it, and uses that value in some of its branches."""
    step = {"name": "step", "args": ["v", "u"], "expr": "sin(v) if u > 0 else (v * v if u > -1 else 0.5)"}
    nested = [
        {"name": f"f{k}", "args": ["u"], "expr": f"step({f'f{k - 1}(u)' if k else 'u'}, u + {k / count})"}
        for k in range(count)
    ]
    return pipeline([], f"f{count - 1}(x)", functions=[step, *nested])


def choice(count: int) -> Json:
    """One of many terms, picked by a subscript."""
    terms = " else ".join(f"sin(x[i] * {k + 1}) if k == {k}" for k in range(count))
    return pipeline([{"name": "y", "index": ["i", "k"], "shape": ["N", count], "expr": f"{terms} else 0"}], "y")


def while_loops(count: int) -> Json:
    """Each inside the one before it."""
    inner: list[Json] = []
    for k in reversed(range(count)):
        following = f"0.5 * sin(s{k + bool(inner)})"
        state = {"name": f"s{k}", "init": f"s{k - 1}" if k else "x", "next": following}
        inner = [{"kind": "loop", "steps": 2, "state": [state], "stages": inner, "while": f"sum(s{k}) > 0.1"}]
    return pipeline(inner, "s0")


SHAPES: dict[Callable[[int], Json], int] = {stages: 500, functions: 8, choice: 38, while_loops: 4}


def compiles() -> None:
    """From an empty cache to the first gradient, for a program and for one four times as large."""
    print_header("shape", "size", "seconds", "at four times", "ratio")
    for shape, size in SHAPES.items():
        short, long = (run_fresh(cold_compile, shape(count)) for count in (size, 4 * size))
        print_row(shape.__name__, size, short, long, long / short)


def cold_compile(source: Json) -> float:
    def first_gradient(pipeline: Json) -> None:
        gradpipe.compile(pipeline, "cpu").gradient({"x": np.linspace(-2, 2, 100)})

    first_gradient(pipeline([], "x"))  # imports the compiler
    return seconds(partial(first_gradient, source))
