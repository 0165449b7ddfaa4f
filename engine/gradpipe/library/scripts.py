"""A notation for the rules of calls, in which they read like the maths."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps

from gradpipe.ir import build
from gradpipe.ir.calls import Callee
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Call, Statement, Store, index_over, nest

Index = tuple[Expr, ...]


@dataclass(frozen=True)
class View:
    """A tensor as a formula of its index. If it is just a `tensor`, it needs no copy."""

    dtype: str
    shape: tuple[Expr, ...]
    at: Callable[[Index], Expr]
    tensor: Tensor | None = None

    @staticmethod
    def of(tensor: Tensor) -> "View":
        return View(tensor.dtype, tensor.shape, tensor.__getitem__, tensor)

    def like(self, at: Callable[[Index], Expr]) -> "View":
        return View(self.dtype, self.shape, at)

    def matrices(self, rows: Expr, columns: Expr, entry: Callable[[Index, Expr, Expr], Expr]) -> "View":
        """Others with the batch of these matrices. `entry` takes the index of the batch, the row and the column."""
        return View(self.dtype, (*self.shape[:-2], rows, columns), lambda index: entry(index[:-2], *index[-2:]))

    @property
    def T(self) -> "View":  # noqa: N802
        return self.matrices(self.shape[-1], self.shape[-2], lambda batch, i, j: self.at((*batch, j, i)))

    @property
    def diagonal(self) -> "View":
        return View(self.dtype, self.shape[:-1], lambda index: self.at((*index, index[-1])))

    def cut(self, rows: Expr, columns: Expr) -> "View":
        """The top left corner."""
        return (
            self if self.shape[-2:] == (rows, columns) else View(self.dtype, (*self.shape[:-2], rows, columns), self.at)
        )

    def where(self, keeps: Callable[[Expr, Expr], Expr]) -> "View":
        """With 0 at the other rows and columns."""
        return self.like(lambda index: build.select(keeps(*index[-2:]), self.at(index), 0))

    def times(self, factor: Callable[[Index, Expr, Expr], Expr]) -> "View":
        """Entry by entry, with the chain rule's product, in which 0 wins over inf."""
        return self.like(lambda index: build.apply("chain", factor(index[:-2], *index[-2:]), self.at(index)))

    def __add__(self, other: "View") -> "View":
        return self.like(lambda index: self.at(index) + other.at(index))

    def __sub__(self, other: "View") -> "View":
        return self.like(lambda index: self.at(index) - other.at(index))

    def __neg__(self) -> "View":
        return self.like(lambda index: -self.at(index))


def total(*terms: View | None) -> View:
    """Of those that are there."""
    first, *others = (term for term in terms if term)
    return sum(others, first)


@dataclass
class Script:
    """The statements of one rule. Its new tensors are credited to `stage`."""

    stage: str
    statements: list[Statement] = field(default_factory=list)

    def write(self, tensor: Tensor, view: View, combine: str | None = None) -> None:
        index = index_over(tensor.shape)
        self.statements += nest(index, tensor.shape, Store(tensor, index, view.at(index), combine))

    def stored(self, view: View) -> View:
        if view.tensor:
            return view
        tensor = Tensor("step", view.dtype, view.shape, self.stage)
        self.write(tensor, view)
        return View.of(tensor)

    def tensors(self, views: Sequence[View]) -> tuple[Tensor, ...]:
        return tuple(tensor for view in views if (tensor := self.stored(view).tensor))

    def results(self, callee: Callee, *arguments: View) -> list[View]:
        self.statements.append(call := callee(*self.tensors(arguments), stage=self.stage))
        return list(map(View.of, call.results))

    def call(self, callee: Callee, *arguments: View) -> View:
        (result,) = self.results(callee, *arguments)
        return result

    def summed(self, view: View, axes: int) -> View:
        """Over its last axes."""
        tensor = Tensor("total", view.dtype, view.shape[:-axes], self.stage)
        self.write(tensor, View(view.dtype, tensor.shape, lambda _: build.const(0, view.dtype)))
        index = index_over(view.shape)
        self.statements += nest(index, view.shape, Store(tensor, index[:-axes], view.at(index), "add"))
        return View.of(tensor)


Views = Sequence[View]
MaybeViews = Sequence[View | None]


def tangent_rule(
    rule: Callable[[Script, Views, Views, MaybeViews], Views],
) -> Callable[[Call, Mapping[Tensor, Tensor]], Block]:
    """The rule takes the arguments, the results and the arguments' tangents, and gives those of the results."""

    @wraps(rule)
    def statements(call: Call, tangents: Mapping[Tensor, Tensor]) -> Block:
        script = Script(call.results[0].stage)
        given = [View.of(tangents[tensor]) if tensor in tangents else None for tensor in call.arguments]
        derived = rule(script, [*map(View.of, call.arguments)], [*map(View.of, call.results)], given)
        for result, tangent in zip(call.results, derived, strict=True):
            script.write(tangents[result], tangent)
        return tuple(script.statements)

    return statements


def transpose_rule(rule: Callable[[Script, Views, View, int], View]) -> Callable[[Call, Collection[Tensor]], Block]:
    """The rule takes the arguments, the result's cotangent and the linear argument's position, and gives its share."""

    @wraps(rule)
    def statements(call: Call, linear: Collection[Tensor]) -> Block:
        script = Script(call.results[0].stage)
        (position,) = (k for k, tensor in enumerate(call.arguments) if tensor in linear)
        share = rule(script, [*map(View.of, call.arguments)], View.of(call.results[0]), position)
        script.write(call.arguments[position], share, "add")
        return tuple(script.statements)

    return statements


def like_argument(position: int) -> Callable[..., list[tuple[str, tuple[Expr, ...]]]]:
    """The `types` of a callee whose one result is like an argument."""
    return lambda *arguments: [(arguments[position].dtype, arguments[position].shape)]
