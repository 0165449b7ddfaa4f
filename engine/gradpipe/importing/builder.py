"""Records the inputs and stages that an importer makes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.dtypes import TENSOR_TYPES
from gradpipe.errors import Error
from gradpipe.importing.extents import Extent, Shape, Size, UndecidedError, at_most, product
from gradpipe.importing.folding import MOST_ELEMENTS, folded, settled
from gradpipe.importing.names import Names
from gradpipe.importing.values import PLACEHOLDER, Scope, Statement, UnsupportedError, Value, View
from gradpipe.language.advice import FUNCTIONS
from gradpipe.results import Arrays
from gradpipe.settings import EngineSettings

LONGEST_LIST = 16  # a longer constant is an input
LETTERS = "ijklmnpqrsuv"


def tensor_type(dtype: Any) -> str:
    name = np.dtype(dtype).name
    if name not in (*TENSOR_TYPES, "float16", "bfloat16"):
        raise UnsupportedError(f"with the type {name}")
    return name if name in TENSOR_TYPES else "float32"


def literal(element: Any, dtype: str) -> str:
    if isinstance(element, list):
        return f"[{', '.join(literal(item, dtype) for item in element)}]"
    if isinstance(element, complex):
        return f"complex({element.real}, {element.imag})"
    return f"({np.float32(element) if dtype == 'float32' else element!s})"


class Builder:
    """`source` and `hint` describe and name the stages that are made next."""

    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings
        self.names, self.callees = Names(), Names(FUNCTIONS)
        self.root = self.scope = Scope()
        self.values: dict[str, Value] = {}
        self.inputs: dict[Value, dict[str, Any]] = {}
        self.weights: Arrays = {}
        self.sizes: dict[str, Size] = {}
        self.size_names: set[str] = set()
        self.functions: dict[str, dict[str, Any]] = {}
        self.letters: list[Size] = []
        self.source = self.hint = ""
        self.work = 0

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > (limit := self.settings.max_nodes):
            raise Error("too_large", f"The model has too many operations; the limit is {limit} (the setting max_nodes)")

    # Names

    def size(self, name: str) -> Size:
        """The size that the source calls this."""
        if name not in self.sizes:
            self.size_names.add(own := self.names.claim(name))
            self.sizes[name] = Size.of(own)
        return self.sizes[name]

    def index(self, count: int) -> list[Size]:
        """Index variables, which shadow no name."""
        while len(self.letters) < count:
            self.letters.append(Size.of(self.names.claim(LETTERS[len(self.letters) % len(LETTERS)])))
        return self.letters[:count]

    def function(self, name: str, body: str, *derivatives: str, arguments: Sequence[str] = ("v",)) -> str:
        """What a scalar function is called. Its body and any derivatives are templates of its arguments."""
        if name not in self.functions:
            own, names = self.callees.claim(name), [*map(self.names.claim, arguments)]
            self.functions[name] = {
                "name": own,
                "args": names,
                "expr": body.format(*names),
                **({"derivatives": [each.format(*names) for each in derivatives]} if derivatives else {}),
            }
        return str(self.functions[name]["name"])

    # Values

    def placeholder(self, dtype: str, shape: Sequence[Extent], hint: str = "") -> Value:
        self.spend()
        if len(shape) > self.settings.max_rank:
            raise UnsupportedError(f"with {len(shape)} axes")
        value = Value(self, f"_{len(self.values)}", dtype, tuple(shape), hint=hint or self.hint)
        self.values[value.text] = value
        return value

    def input(self, name: str, dtype: str, shape: Shape, **fields: Any) -> Value:
        """The name has been claimed."""
        value = self.placeholder(dtype, shape)
        value.name, self.inputs[value] = name, fields
        return value

    def weight(self, name: str, array: NDArray[Any], differentiable: bool = True) -> Value:
        array = np.asarray(array, tensor_type(array.dtype), order="C")
        value = self.input(name, array.dtype.name, array.shape)
        if value.is_float and not differentiable:
            self.inputs[value]["differentiable"] = False
        value.known, self.weights[name] = array if array.size <= MOST_ELEMENTS else None, array
        return value

    def constant(self, elements: Any, dtype: str | None = None, name: str = "") -> Value:
        """Sizes may be among the elements."""
        array = settled(elements)
        dtype = dtype or ("int64" if array.dtype == object else tensor_type(array.dtype))
        array = array if array.dtype == object else array.astype(dtype, copy=False)
        if array.ndim and (not array.size or is_uniform(array)):
            return self.filled(array.flat[0] if array.size else 0, dtype, array.shape)
        if array.size > LONGEST_LIST and array.dtype != object:
            value = self.weight(self.names.claim(name or "constant"), array, differentiable=False)
        else:
            value = Value(self, literal(array.tolist(), dtype), dtype, array.shape, array)
        value.is_constant = value.known is not None
        return value

    def filled(self, element: Any, dtype: str, shape: Sequence[Extent]) -> Value:
        scalar = self.constant(element, dtype)
        if not shape:
            return scalar
        value = self.inline(f"broadcast_to({scalar}, {tuple(shape)})", dtype, shape)
        value.view = View(scalar, ())
        return value

    def inline(self, text: str, dtype: str, shape: Sequence[Extent]) -> Value:
        """A value that is written out wherever it is used."""
        self.spend()
        return Value(self, text, dtype, tuple(shape), *self.fold(text, dtype, shape))

    def fold(self, text: str, dtype: str, shape: Sequence[Extent]) -> tuple[NDArray[Any] | None, bool]:
        operands = [self.values[name] for name in PLACEHOLDER.findall(text)]
        is_small = all(isinstance(extent, int) for extent in shape) and at_most(product(shape), MOST_ELEMENTS)
        if not is_small or any(operand.known is None for operand in operands):
            return None, False

        def lookup(name: str) -> Any:
            if name not in self.values and name not in self.size_names:
                raise UndecidedError
            return Size.of(name) if name in self.size_names else self.values[name].known

        known = folded(text, lookup, dtype)
        if known is None or known.shape != tuple(shape):
            return None, False
        return known, all(operand.is_constant for operand in operands)

    def expression(self, text: str, dtype: str, shape: Sequence[Extent], can_merge: bool = True) -> Value:
        """A whole-array expression."""
        known, is_constant = self.fold(text, dtype, shape)
        if known is not None and is_constant and (known.dtype == object or not known.size or is_uniform(known)):
            return self.constant(known, dtype)
        value = self.stage(dtype, shape, {"expr": text}, can_merge)
        value.known, value.is_constant = known, is_constant
        return value

    def stage(self, dtype: str, shape: Sequence[Extent], fields: dict[str, Any], can_merge: bool = False) -> Value:
        """One that defines one tensor, unless an equal one is in sight."""
        key, scope = repr((dtype, fields)), self.scope
        while key not in scope.made and scope.parent and not scope.is_closed:
            scope = scope.parent
        if key not in scope.made:
            scope = self.scope
            scope.made[key] = value = self.placeholder(dtype, shape)
            self.emit({"name": value.text} | fields, [value], can_merge)
        return scope.made[key]

    def named(self, value: Value) -> Value:
        """As an input or a stage of its own."""
        if not value.is_named:
            value = self.stage(value.dtype, value.shape, {"expr": value.text})
        if value.statement:
            value.statement.can_merge = False
        return value

    def copy(self, value: Value, **fields: Any) -> Value:
        result = self.placeholder(value.dtype, value.shape, value.hint)
        self.emit({"name": result.text, "expr": value.text, **fields}, [result])
        return result

    def results(self, text: str, *types: tuple[str, Sequence[Extent]]) -> list[Value]:
        """Of a call that has several."""
        values = [self.placeholder(*each) for each in types]
        self.emit({"names": [value.text for value in values], "expr": text}, values)
        return values

    def emit(self, fields: dict[str, Any], defines: Sequence[Value], can_merge: bool = False) -> Statement:
        statement = Statement(fields, self.scope, self.source, can_merge)
        self.scope.statements.append(statement)
        for value in defines:
            value.statement = statement
        for scope in (scope for scope in fields.values() if isinstance(scope, Scope)):
            scope.owner = statement
        return statement

    @contextmanager
    def nested(self, is_closed: bool = False) -> Iterator[Scope]:
        """What is made meanwhile goes to a new list of stages."""
        outer, source, hint = self.scope, self.source, self.hint
        self.scope = Scope(outer, is_closed)
        try:
            yield self.scope
        finally:
            self.scope, self.source, self.hint = outer, source, hint


def is_uniform(array: NDArray[Any]) -> bool:
    if array.dtype == object:
        return len(set(array.flat)) == 1
    return not product(array.shape) or array.tobytes() == array.flat[0].tobytes() * array.size
