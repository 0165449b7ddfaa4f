"""Walks a jaxpr. An entry of the table takes the equation, its operands, and its parameters by name."""

import inspect
import linecache
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal

from gradpipe.importing.arrays import broadcast, cast
from gradpipe.importing.builder import Builder, tensor_type
from gradpipe.importing.extents import Extent, Shape
from gradpipe.importing.folding import parsed_extent
from gradpipe.importing.refusals import blaming
from gradpipe.importing.values import UnsupportedError, Value

Entry = TypeVar("Entry", bound=Callable[..., Any])

PRIMITIVES: dict[str, Callable[..., Any]] = {}
ON_BITS = ("bitcast_convert_type", "broadcast_in_dim", "or", "random_bits", "shift_right_logical")  # so, on `uint64`
PLACE = re.compile(r"(.*?):(\d+)(:\d+)? \(")
ASSIGNMENT = re.compile(r"\s*([^\W\d]\w*)\s*(:[^=]+)?[-+*/@]?=(?!=)")


def primitive(*names: str) -> Callable[[Entry], Entry]:
    def register(entry: Entry) -> Entry:
        PRIMITIVES.update(dict.fromkeys(names, entry))
        return entry

    return register


@dataclass
class Equation:
    """`dtype` and `shape` are those of its first result."""

    walker: "Walker"
    eqn: Any
    used: list[bool]  # for each result

    @property
    def builder(self) -> Builder:
        return self.walker.builder

    @property
    def name(self) -> str:
        return str(self.eqn.primitive.name)

    @property
    def dtype(self) -> str:
        return dtype_of(self.eqn.outvars[0].aval)

    @property
    def shape(self) -> Shape:
        return self.extents(self.eqn.outvars[0].aval.shape)

    def extents(self, dimensions: Iterable[Any]) -> Shape:
        return tuple(map(self.walker.extent, dimensions))


class Walker:
    def __init__(self, builder: Builder, name_of: Callable[[np.ndarray], str]) -> None:
        self.builder, self.name_of = builder, name_of
        self.captured: dict[int, tuple[Any, Value]] = {}  # with the array, which keeps its id in use
        self.missing: list[tuple[str, str]] = []
        self.order = 0  # of the derivative whose rule is being walked

    @contextmanager
    def at_order(self, order: int) -> Iterator[None]:
        outer, self.order = self.order, order
        try:
            yield
        finally:
            self.order = outer

    def extent(self, dimension: Any) -> Extent:
        if not jax.export.is_symbolic_dim(dimension):
            return int(dimension)
        return parsed_extent(str(dimension).replace("^", "**"), self.builder.sizes)

    def constant(self, given: Any) -> Value:
        if id(given) not in self.captured:
            with blaming("A constant", self.builder.source):
                array = as_array(given)
                if array.ndim and jax.numpy.issubdtype(array.dtype, np.inexact):
                    value = self.builder.weight(self.builder.names.claim(self.name_of(array)), array)
                else:
                    value = self.builder.constant(array, name=self.name_of(array) if array.ndim else "")
            self.captured[id(given)] = given, value
        return self.captured[id(given)][1]

    def walk(self, closed: Any, arguments: Sequence[Value], used: Sequence[bool] | None = None) -> list[Any]:
        """The results, with None for those that are not `used`."""
        jaxpr, builder = getattr(closed, "jaxpr", closed), self.builder
        constants = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        wanted = list(zip(jaxpr.outvars, used or [True] * len(jaxpr.outvars), strict=True))

        def value(atom: Any) -> Value:
            if isinstance(atom, Literal):
                return builder.constant(np.asarray(atom.val), dtype_of(atom.aval))
            return values[atom] if atom in values else self.constant(constants[atom])

        outer = builder.source, builder.hint
        is_library = "/jax/" in (jaxpr.debug_info.func_src_info or "").replace("\\", "/")
        for eqn, flags in needed(jaxpr, [atom for atom, is_used in wanted if is_used]):
            # The lines in a library's jaxpr are those of whoever called it first.
            builder.source, builder.hint = (None if is_library and outer[0] else origin(eqn)) or outer
            builder.hint = builder.hint or eqn.params.get("name", eqn.primitive.name)
            results = self.equation(Equation(self, eqn, flags), [*map(value, eqn.invars)])
            values.update(zip(eqn.outvars, results, strict=True))
        builder.source, builder.hint = outer
        return [value(atom) if is_used else None for atom, is_used in wanted]

    def equation(self, equation: Equation, operands: list[Value]) -> list[Any]:
        builder, eqn = self.builder, equation.eqn
        builder.spend()
        if not (entry := PRIMITIVES.get(equation.name)):  # Going on finds the others that are missing.
            self.missing.append((equation.name, builder.source))
            return [self.stand_in(var.aval) for var in eqn.outvars]
        with blaming(equation.name, builder.source):
            if equation.name not in ON_BITS and any(str(x.aval.dtype) == "uint64" for x in (*eqn.invars, *eqn.outvars)):
                raise UnsupportedError("with the type uint64")
            names = inspect.getfullargspec(entry).kwonlyargs
            results = entry(equation, *operands, **{name: eqn.params[name] for name in names if name in eqn.params})
            results = [results] if isinstance(results, Value) else results
            return [
                broadcast(cast(x, dtype_of(var.aval)), equation.extents(var.aval.shape)) if is_used else None
                for x, var, is_used in zip(results, eqn.outvars, equation.used, strict=True)
            ]

    def stand_in(self, aval: Any) -> Value:
        is_float = jax.numpy.issubdtype(aval.dtype, np.inexact)
        return self.builder.placeholder("float32" if is_float else "int32", [*map(self.extent, aval.shape)])


def dtype_of(aval: Any) -> str:
    """The bits of a key or a `uint64` are kept in an `int64`."""
    return "int64" if str(aval.dtype) in ("key<fry>", "uint64") else own_dtype(aval)


def own_dtype(aval: Any) -> str:
    if jax.numpy.issubdtype(aval.dtype, jax.dtypes.extended):
        raise UnsupportedError(f"with the type {aval.dtype}")
    return tensor_type(aval.dtype)


def as_array(given: Any) -> np.ndarray:
    aval = jax.typeof(given)
    if dtype_of(aval) != "int64":
        return np.asarray(given)
    if jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key):
        words = np.asarray(jax.random.key_data(given), np.int64)
        return np.asarray(words[..., 0] << 32 | words[..., 1])
    return np.asarray(given).astype(np.int64)


def needed(jaxpr: Any, results: Iterable[Any]) -> list[tuple[Any, list[bool]]]:
    """The equations that the results depend on, each with which of its own are used."""
    live, found = {atom for atom in results if not isinstance(atom, Literal)}, []
    for eqn in reversed(jaxpr.eqns):
        if any(flags := [var in live for var in eqn.outvars]):
            found.append((eqn, flags))
            live.update(atom for atom in eqn.invars if not isinstance(atom, Literal))
    return found[::-1]


def origin(eqn: Any) -> tuple[str, str] | None:
    """Its line in the user's source, and the name that the line assigns."""
    place = PLACE.match(source_info_util.summarize(eqn.source_info))
    if not place or Path(place[1]).parent == Path(__file__).parent:
        return None
    assigned = ASSIGNMENT.match(linecache.getline(place[1], int(place[2])))
    return f"{Path(place[1]).name}:{place[2]}", assigned[1] if assigned else ""
