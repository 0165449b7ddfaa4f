"""A notation for the rules of calls and for solvers, in which they read like the maths."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce, wraps
from itertools import product

from gradpipe.ir import build
from gradpipe.ir.calls import Callee
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Const, Expr, Tensor, Var, ordered
from gradpipe.ir.statements import Block, Call, Carry, For, Loop, Statement, Store, index_over, nest, writes

Index = tuple[Expr, ...]
WRITTEN_OUT = 6  # the most terms


def is_short(*extents: Expr) -> bool:
    return all(isinstance(extent, Const) and 0 < extent.value <= WRITTEN_OUT for extent in extents)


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

    def row(self, *first: Expr) -> "View":
        return View(self.dtype, self.shape[len(first) :], lambda index: self.at((*first, *index)))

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
    """Statements under construction. Its new tensors are credited to `stage`."""

    stage: str
    statements: list[Statement] = field(default_factory=list)

    def write(self, tensor: Tensor, view: View, combine: str | None = None, row: Sequence[Expr] = ()) -> None:
        index = index_over(shape := tensor.shape[len(row) :])
        self.statements += nest(index, shape, Store(tensor, (*row, *index), view.at(index), combine))

    def copy(self, view: View) -> Tensor:
        self.write(tensor := Tensor("temporary", view.dtype, view.shape, self.stage), view)
        return tensor

    def total(self, count: Expr, term: Callable[[Expr], Expr]) -> Expr:
        value = term(k := build.loop_var("k", 0, count))
        total = self.variable(build.const(0, value.dtype))
        self.statements += nest([k], [count], Store(total, (), value, "add"))
        return total[()]

    def variable(self, value: Expr) -> Tensor:
        self.statements.append(Store(tensor := Tensor("scalar", value.dtype, (), self.stage), (), value))
        return tensor

    def kept(self, value: Expr) -> Expr:
        return self.variable(value)[()]

    def states(self, views: Sequence[View]) -> tuple[View, ...]:
        """Copies of their own, which a loop may carry."""
        return tuple(View.of(self.copy(view)) for view in views)

    def made_since(self, var: Var, body: Block) -> tuple[Tensor, ...]:
        """A loop's locals: what its body writes that is younger than its variable."""
        return tuple(tensor for tensor in ordered(writes(body)) if tensor.serial > var.serial)

    @contextmanager
    def sweep(self, *shape: Expr) -> Iterator[tuple["Script", tuple[Var, ...]]]:
        """The body of a `For` over each extent."""
        inner, index = Script(self.stage), index_over(shape)
        yield inner, index
        body = tuple(inner.statements)
        if index:
            body = (For(index[-1], build.const(0), shape[-1], body, self.made_since(index[-1], body)),)
        self.statements += nest(index[:-1], shape[:-1], *body)

    @contextmanager
    def repeat(self, most: Expr) -> Iterator["Steps"]:
        """The body of a `Loop`."""
        count = Tensor("steps", INT, (), self.stage)
        steps = Steps(self.stage, count=count, counter=build.loop_var("step", 0, most))
        yield steps
        body, var = tuple(steps.statements), steps.counter
        loop = Loop(var, build.const(0), most, body, self.made_since(var, body), carries=tuple(steps.carries))
        self.statements.append(loop if steps.goes_on is None else replace(loop, condition=steps.goes_on, count=count))

    def stored(self, view: View) -> View:
        return view if view.tensor else View.of(self.copy(view))

    def tensors(self, views: Sequence[View]) -> tuple[Tensor, ...]:
        return tuple(tensor for view in views if (tensor := self.stored(view).tensor))

    def results(self, callee: Callee, *arguments: View) -> list[View]:
        self.statements.append(call := callee(*self.tensors(arguments), stage=self.stage))
        return list(map(View.of, call.results))

    def call(self, callee: Callee, *arguments: View) -> View:
        (result,) = self.results(callee, *arguments)
        return result

    def summed(self, view: View, axes: int) -> View:
        """Over its last axes. A few terms are written out."""
        if is_short(*view.shape[-axes:]):
            terms = list(product(*(map(build.const, range(extent.bounds[0])) for extent in view.shape[-axes:])))
            sums = View(view.dtype, view.shape[:-axes], lambda i: reduce(Expr.__add__, (view.at(i + k) for k in terms)))
            return self.stored(sums)
        tensor = Tensor("total", view.dtype, view.shape[:-axes], self.stage)
        self.write(tensor, View(view.dtype, tensor.shape, lambda _: build.const(0, view.dtype)))
        index = index_over(view.shape)
        self.statements += nest(index, view.shape, Store(tensor, index[:-axes], view.at(index), "add"))
        return View.of(tensor)


@dataclass(kw_only=True)
class Steps(Script):
    """If it is given a condition on which it `goes_on`, the loop sets `count` to the steps that ran."""

    counter: Var
    count: Tensor
    carries: list[Carry] = field(default_factory=list)
    goes_on: Expr | None = None

    def carry(self, states: Sequence[View], following: Sequence[View]) -> None:
        self.carries += map(Carry, self.tensors(states), self.tensors(self.states(following)))

    def assign(self, variable: Tensor, following: Expr) -> None:
        self.carries.append(Carry(variable, self.variable(following)))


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
