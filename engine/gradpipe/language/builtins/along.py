"""Reductions, and the other functions that run along axes."""

from collections.abc import Sequence
from functools import partial, reduce
from math import inf
from typing import Annotated

from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.views import flat_position
from gradpipe.language.applications import Application
from gradpipe.language.arrays import UNIT, Array, formal_index
from gradpipe.language.builtins.arguments import (
    ZERO,
    Argument,
    Axes,
    Constant,
    Flag,
    MaybeAxis,
    MaybeOperand,
    Operand,
    Size,
    one_of,
    or_none,
    to_number,
)
from gradpipe.language.builtins.linear import svd
from gradpipe.language.builtins.shaping import diagonal, flattened
from gradpipe.language.builtins.table import builtin
from gradpipe.language.deferred import domain_of
from gradpipe.language.joining import concatenated, with_new_axis
from gradpipe.language.reductions import reduction_of, with_derivative_of
from gradpipe.language.sites import Site
from gradpipe.language.values import Scalar, Value, forms_of, of_exprs, of_parts

ONCE = ("sum", "mean", "any", "all", "argmin", "argmax")  # the others evaluate their terms several times
MOST_DIFFERENCES = 64


@builtin("sum", "prod", "min", "max", "any", "all", "argmin", "argmax")
@builtin("mean", "logsumexp", makes_floats=True)
def reduction(use: Application, a: Operand, axis: Axes = None, *, keepdims: Flag = False) -> Array:
    gone = sorted(use.axes(axis, a.rank))
    formals, extents = formal_index(a.rank), [a.shape[k] for k in gone]
    inner = [formals[k] for k in gone]
    source = a if use.name in ONCE else use.addressable(a)

    def element(index: list[Expr]) -> Scalar:
        kept = iter([i for k, i in enumerate(index) if not (keepdims and k in gone)])
        term = source.at([formals[k] if k in gone else next(kept) for k in range(a.rank)])
        return reduction_of(use, domain_of(inner, extents), term, flat_position(inner, extents))

    axes = [UNIT if k in gone else each for k, each in enumerate(a.axes) if keepdims or k not in gone]
    return Array.generate(axes, element)


@builtin("amin", "amax")
def shared_extreme(use: Application, a: Operand, axis: Axes = None, *, keepdims: Flag = False) -> Array:
    """As min and max, except that equal extremes share the derivative."""
    a = use.addressable(use.settled(a))
    extreme = partial(along, use, use.name[1:], use("stop_gradient", a), axis)
    if not use.real(a.value).is_float:
        return extreme(keepdims)
    is_extreme = use("==", a, use.stored(extreme(True)))
    total = along(use, "sum", use("where", is_extreme, a, Array.literal(0)), axis, keepdims)
    mean = use("/", total, use("max", along(use, "sum", is_extreme, axis, keepdims), Array.literal(1)))
    value = use.stored(extreme(True))
    gone = [] if keepdims else use.axes(axis, a.rank)

    def element(index: list[Expr]) -> Scalar:
        kept = iter(index)
        (most,) = forms_of(value.at([ZERO if k in gone else next(kept) for k in range(a.rank)]))
        return Value.of(with_derivative_of(most, *forms_of(mean.at(index))))

    return Array.generate(mean.axes, element)


def along(use: Application, name: str, a: Array, axis: Sequence[int] | None, keepdims: bool = False) -> Array:
    return reduction(use.called(name), a, tuple(use.axes(axis, a.rank)), keepdims=keepdims)


@builtin()
def trace(use: Application, a: Operand, offset: Size = ZERO, axis1: Constant = 0, axis2: Constant = 1) -> Array:
    use.need_rank(a, 2)
    pair = use.axes([axis1, axis2], a.rank)
    return along(
        use, "sum", diagonal(use, a.permuted([k for k in range(a.rank) if k not in pair] + pair), offset), [-1]
    )


def squared_magnitude(use: Application, a: Array) -> Array:
    squares = [use("*", Array(a.axes, part), Array(a.axes, part)) for part in a.value.parts]
    return use("+", *squares) if a.is_complex else squares[0]


@builtin("var", "std", makes_floats=True)
def variance(
    use: Application, a: Operand, axis: Axes = None, *, ddof: MaybeOperand = None, keepdims: Flag = False
) -> Array:
    a = use.addressable(a)
    squares = squared_magnitude(use, use("-", a, along(use, "mean", a, axis, keepdims=True)))
    count = Array.scalar(build.product(a.shape[k] for k in use.axes(axis, a.rank)))
    freedom = use("max", use("-", count, ddof), Array.literal(0)) if ddof else count
    spread = use("/", along(use, "sum", squares, axis, keepdims), freedom)
    return use("sqrt", spread) if use.name == "std" else spread


def to_order(use: Application, given: Argument) -> float | str:
    return one_of("fro", "nuc")(use, given) if isinstance(given, str) else to_number(use, given)


@builtin(makes_floats=True)
def norm(
    use: Application,
    x: Operand,
    ord: Annotated[float | str | None, or_none(to_order)] = None,
    axis: Axes = None,
    keepdims: Flag = False,
) -> Array:
    x, axes = use.floating(x), use.axes(axis, x.rank)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return use("sqrt", along(use, "sum", squared_magnitude(use, x), axes, keepdims))
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(use, use("abs", x), ord, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, inf, -inf, 2, -2, "nuc"):
        raise use.place.error(
            f"There is no norm of order {ord!r} over {len(axes)} of the axes; give another `ord` or `axis`"
        )
    if ord in (2, -2, "nuc"):
        _, values, _ = svd(use, x.permuted([k for k in range(x.rank) if k not in axes] + axes))
        result = along(use, "sum" if ord == "nuc" else "max" if ord == 2 else "min", values, [-1])
        return reduce(with_new_axis, sorted(axes), result) if keepdims else result
    summed = axes[0 if ord in (1, -1) else 1]
    sums = along(use, "sum", use("abs", x), [summed], keepdims=True)
    return along(use, "max" if ord in (1, inf) else "min", sums, axes, keepdims)


def vector_norm(use: Application, sizes: Array, order: float, axes: Sequence[int], keepdims: bool) -> Array:
    if abs(order) == inf:
        most = along(use, "max" if order > 0 else "min", sizes, axes, keepdims)
        return use("where", Array.scalar(sizes.shape[axes[0]] > 0), most, Array.literal(0)) if order > 0 else most
    if order == 0:
        return use(sizes.dtype, along(use, "sum", use("bool", sizes), axes, keepdims))
    total = along(use, "sum", use("**", sizes, Array.literal(order)), axes, keepdims)
    return use("**", total, Array.literal(1 / order))


@builtin("softmax", "log_softmax", makes_floats=True)
def softmax(use: Application, x: Operand, axis: Axes = (-1,)) -> Array:
    use.real(x.value)
    x = use.addressable(use.floating(x))
    top = along(use, "max", use("stop_gradient", x), axis, keepdims=True)
    (element,), (most,) = forms_of(x.value), forms_of(top.value)
    shifted = Array(x.axes, Value.of(build.apply("gap", element, build.select(most > -inf, most, 0))))
    if use.name == "log_softmax":
        return use("-", shifted, use("log", along(use, "sum", use("exp", shifted), axis, keepdims=True)))
    shares = use.stored(use("exp", shifted))
    return use("/", shares, along(use, "sum", shares, axis, keepdims=True))


@builtin("cumsum", "cumprod")
def cumulative(use: Application, a: Operand, axis: MaybeAxis = None) -> Array:
    a = use.settled(use("unary +", flattened(use, a) if axis is None else a))
    running, op = use.axis(axis or 0, a.rank), "+" if use.name == "cumsum" else "*"

    def emit(site: Site, terms: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        index = formal_index(a.rank)
        before = (*index[:running], index[running] - 1, *index[running + 1 :])
        term = of_exprs([part[index] for part in terms])
        combined = use.scalar(op, of_exprs([part[before] for part in results]), term)
        value = use.scalar("where", Value.of(index[running] > 0), combined, term)
        with site.sweep(domain_of(index, a.shape)) as inner:
            for result, part in zip(results, forms_of(value), strict=True):
                inner.store(result, index, part)

    like = [Tensor(use.name, part.dtype, a.shape) for part in a.value.parts]
    parts = use.procedure((op, running), [a], like, emit)
    return Array(a.axes, of_parts([part.value.parts[0] for part in parts]))


@builtin()
def diff(
    use: Application,
    a: Operand,
    n: Constant = 1,
    axis: Constant = -1,
    prepend: MaybeOperand = None,
    append: MaybeOperand = None,
) -> Array:
    if not 0 <= n <= MOST_DIFFERENCES:
        raise use.place.error(f"The order n of diff must be from 0 to {MOST_DIFFERENCES}")
    axis = use.axis(axis, a.rank)
    if n and (prepend or append):
        edge = (*a.axes[:axis], UNIT, *a.axes[axis + 1 :])
        a = concatenated(
            use, [part if part.rank else Array(edge, part.value) for part in (prepend, a, append) if part], axis
        )
    for _ in range(n):
        a = use.reusable(a)
        axes = (*a.axes[:axis], use.made_axis(build.maximum(a.shape[axis] - 1, 0)), *a.axes[axis + 1 :])
        later = a.reindexed(axes, lambda index: [*index[:axis], index[axis] + 1, *index[axis + 1 :]])
        a = use("!=" if a.dtype == "bool" else "-", later, Array(axes, a.value))
    return a
