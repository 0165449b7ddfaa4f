"""A draft's decorator holds its inputs and its stages, the last a scalar. Its body takes `jax.numpy` or `torch`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.race.drafts.portable import Array
from benchmarks.race.workloads import Values, Workload
from numpy.random import Generator

Form = Callable[..., Array]

DRAFTS: dict[str, Workload] = {}


def draft(sizes: dict[str, int], inputs: dict[str, str], *stages: str | dict[str, Any]) -> Callable[[Form], Form]:
    """An input is its shape, and perhaps `; data`, `; < SIZE` or a boundary. A stage is `y[i, j] of N, M = ...`."""

    def register(form: Form) -> Form:
        declared = [declaration(name, text) for name, text in inputs.items()]
        written = [stage if isinstance(stage, dict) else parsed(stage) for stage in stages]
        pipeline = {"name": form.__name__, "inputs": declared, "stages": written, "outputs": [written[-1]["name"]]}
        DRAFTS[form.__name__] = Workload(pipeline, (), partial(sample, inputs, sizes), form)
        return form

    return register


def declaration(name: str, text: str) -> dict[str, Any]:
    shape, _, note = (part.strip() for part in text.partition(";"))
    fields = {"name": name, "shape": shape.split(), "dtype": "int32" if note.startswith("<") else "float32"}
    return fields | ({"differentiable": False} if note == "data" else {"boundary": note} if note.isalpha() else {})


def parsed(text: str) -> dict[str, Any]:
    name, index, shape, expr = re.fullmatch(r"(\w+)(?:\[(.*?)\])?(?: of (.*?))? = (.*)", text).groups()
    fields = {"index": index, "shape": shape}
    return {"name": name, "expr": expr} | {key: value.split(", ") for key, value in fields.items() if value}


def sample(inputs: dict[str, str], sizes: dict[str, int], random: Generator, _: object) -> Values:
    def known(extent: str) -> int:
        return sizes.get(extent) or int(extent)

    def drawn(text: str) -> Array:
        shape, _, note = text.partition(";")
        lengths = list(map(known, shape.split()))
        return random.integers(known(note.split()[1]), size=lengths) if "<" in note else random.normal(0, 0.5, lengths)

    return {name: drawn(text) for name, text in inputs.items()}
