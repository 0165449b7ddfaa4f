"""Small matrices as lists of expressions. Code for them has no loops but the batch's, across which vectors then go."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from gradpipe.ir import build
from gradpipe.ir.expr import Const, Expr, Tensor
from gradpipe.ir.statements import Block, Store, index_over, nest

LARGEST = 6  # the code grows as its cube
Matrix = list[list[Expr]]


def is_small(*extents: Expr) -> bool:
    return all(isinstance(extent, Const) and 0 < extent.value <= LARGEST for extent in extents)


def entries(tensor: Tensor, *index: Expr) -> Any:
    """Nested lists of the elements after the first subscripts."""
    if len(index) == len(tensor.shape):
        return tensor[index]
    return [entries(tensor, *index, build.const(k)) for k in range(tensor.shape[len(index)].bounds[0])]


def for_each_item(
    arguments: Sequence[Tensor], results: Sequence[Tensor], formula: Callable[..., Sequence[Any]]
) -> Block:
    """`formula` takes the `entries` of each argument, the first being a matrix, and gives those of each result."""
    shape = arguments[0].shape[:-2]
    batch = index_over(shape)
    stores = []
    for result, nested in zip(results, formula(*(entries(tensor, *batch) for tensor in arguments)), strict=True):
        for index in product(*(range(extent.bounds[0]) for extent in result.shape[len(batch) :])):
            value = nested
            for k in index:
                value = value[k]
            stores.append(Store(result, (*batch, *map(build.const, index)), value))
    return nest(batch, shape, *stores)


def for_each_column(factors: Sequence[Tensor], b: Tensor, x: Tensor, formula: Callable[..., Sequence[Expr]]) -> Block:
    """`formula` takes the `entries` of the factors and of a column of `b`, and gives that column of `x`."""
    *shape, rows, columns = b.shape
    *batch, column = index_over([*shape, columns])
    given = [entries(tensor, *batch) for tensor in factors]

    def stores(j: Expr) -> list[Store]:
        values = formula(*given, [b[*batch, i, j] for i in range(rows.bounds[0])])
        return [Store(x, (*batch, build.const(i), j), value) for i, value in enumerate(values)]

    if is_small(columns):
        return nest(batch, shape, *(store for j in range(columns.bounds[0]) for store in stores(build.const(j))))
    return nest([*batch, column], [*shape, columns], *stores(column))


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def less_products(start: Expr, first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    """Over as many terms as the shorter has."""
    for x, y in zip(first, second, strict=False):
        start -= x * y
    return start
