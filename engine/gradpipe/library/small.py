"""Matrices too small to be worth a call to the host: plain loops for each item, with vectors across the batch."""

from collections.abc import Callable, Sequence
from math import nan

from gradpipe.ir import build
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Store
from gradpipe.library.scripts import Script, View

LARGEST = 32
Formula = Callable[..., Sequence[View]]


def is_small(extent: Expr) -> bool:
    return extent.bounds[1] <= LARGEST


def for_each_item(arguments: Sequence[Tensor], results: Sequence[Tensor], formula: Formula) -> Block:
    """`formula` takes a script and an item of each argument, the first being a matrix, and gives one of each result."""
    script = Script(results[0].stage)
    with script.sweep(*arguments[0].shape[:-2]) as (inner, batch):
        items = formula(inner, *(View.of(argument).row(*batch) for argument in arguments))
        for result, item in zip(results, items, strict=True):
            inner.write(result, item, row=batch)
    return tuple(script.statements)


def for_each_column(factors: Sequence[Tensor], b: Tensor, x: Tensor, solve: Callable[..., None]) -> Block:
    """`solve` takes a script, a column of `b` to turn into that of `x`, and an item of each factor."""
    script = Script(x.stage)
    with script.sweep(*b.shape[:-2], b.shape[-1]) as (inner, (*batch, j)):
        column = inner.copy(View.of(b).T.row(*batch, j))
        solve(inner, column, *(View.of(factor).row(*batch) for factor in factors))
        with inner.sweep(b.shape[-2]) as (each, (i,)):
            each.statements.append(Store(x, (*batch, i, j), column[i]))
    return tuple(script.statements)


def swap(script: Script, tensor: Tensor, first: tuple[Expr, ...], second: tuple[Expr, ...]) -> None:
    held = script.kept(tensor[first])
    script.statements += [Store(tensor, first, tensor[second]), Store(tensor, second, held)]


def substitute(script: Script, x: Tensor, a: View, lower: bool, has_diagonal: bool = True) -> None:
    """In place. All of `x` becomes NaN if the diagonal has a zero."""
    (n,) = x.shape
    one = script.variable(build.const(1, x.dtype))
    if has_diagonal:
        with script.repeat(n) as step:
            step.assign(one, build.select(build.equal(a.diagonal.at((step.counter,)), 0), nan, one[()]))

    def place(k: Expr) -> Expr:
        return k if lower else n - 1 - k

    with script.repeat(n) as step:
        i = place(step.counter)
        known = step.total(step.counter, lambda k: a.at((i, place(k))) * x[place(k)])
        step.statements.append(Store(x, (i,), (x[i] - known) * (one[()] / a.at((i, i)) if has_diagonal else 1)))


def lu(script: Script, a: View, noise: float) -> list[View]:
    (n, _), f = a.shape, script.copy(a.T)
    pivots = Tensor("pivots", INT, (n,), script.stage)
    with script.repeat(n) as step:
        k = step.counter
        row, largest = step.variable(k), step.variable(build.apply("abs", f[k, k]))
        with step.repeat(n - k - 1) as search:
            size = build.apply("abs", f[k, k + 1 + search.counter])
            search.assign(row, build.select(size > largest[()], k + 1 + search.counter, row[()]))
            search.assign(largest, build.maximum(size, largest[()]))
        step.statements.append(Store(pivots, (k,), row[()]))
        with step.repeat(n) as each:
            swap(each, f, (each.counter, k), (each.counter, row[()]))
        scale = step.kept(build.select(build.equal(f[k, k], 0), 0, 1 / f[k, k]))
        with step.repeat(n - k - 1) as below:
            i = k + 1 + below.counter
            below.statements.append(Store(f, (k, i), multiplier := below.kept(f[k, i] * scale)))
            with below.repeat(n - k - 1) as right:
                j = k + 1 + right.counter
                right.statements.append(Store(f, (j, i), f[j, i] - multiplier * f[j, k]))
        cancelled = step.total(k, lambda j: build.apply("abs", f[j, k] * f[k, j]))
        step.statements.append(Store(f, (k, k), build.select(largest[()] < noise * cancelled, 0, f[k, k])))
    return [View.of(f), View.of(pivots)]


def lu_solve(script: Script, x: Tensor, columns: View, pivots: View, transposed: bool) -> None:
    (n,) = x.shape
    if transposed:
        substitute(script, x, columns, lower=True)
        substitute(script, x, columns, lower=False, has_diagonal=False)
    with script.repeat(n) as step:
        k = n - 1 - step.counter if transposed else step.counter
        swap(step, x, (k,), (pivots.at((k,)),))
    if not transposed:
        substitute(script, x, columns.T, lower=True, has_diagonal=False)
        substitute(script, x, columns.T, lower=False)


def cholesky(script: Script, a: View) -> list[View]:
    (n, _), f = a.shape, script.copy(a.where(lambda i, j: j <= i))
    one = script.variable(build.const(1, a.dtype))
    with script.repeat(n) as step:
        j = step.counter
        pivot = step.kept(f[j, j] - step.total(j, lambda k: f[j, k] * f[j, k]))
        step.statements.append(Store(f, (j, j), root := step.kept(build.apply("sqrt", pivot))))
        with step.repeat(n - j - 1) as below:
            i = j + 1 + below.counter
            known = below.total(j, lambda k: f[i, k] * f[j, k])
            below.statements.append(Store(f, (i, j), (f[i, j] - known) / root))
        step.assign(one, build.select(pivot > 0, one[()], nan))
    return [a.like(lambda index: one[()] * f[index])]
