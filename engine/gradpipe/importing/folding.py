"""The value of a small expression whose operands are known, so that arithmetic on shapes leaves no stage behind.

The language has NumPy's notation, so this is a short table. An array that holds a `Size` has the dtype `object`.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.dtypes import TENSOR_TYPES
from gradpipe.importing.extents import Extent, Size, UndecidedError, is_equal, is_less, least, most, product

MOST_ELEMENTS = 256


def sized(plain: Callable[..., Any], symbolic: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """An element-wise function, with its form for sizes if it has one."""

    def function(*operands: Any) -> Any:
        arrays = [np.asarray(operand) for operand in operands]
        if all(array.dtype != object for array in arrays):
            return plain(*arrays)
        if not symbolic or any(array.dtype.kind in "fc" for array in arrays):
            raise UndecidedError
        return settled(np.frompyfunc(symbolic, len(arrays), 1)(*arrays))

    return function


def settled(elements: Any) -> NDArray[Any]:
    """With a plain dtype, unless a size is among them."""
    array = np.asarray(elements)
    return np.array(array.tolist()) if array.dtype == object and array.size else array


def cast(dtype: str, x: Any) -> NDArray[Any]:
    array = settled(x)
    if array.dtype == object and array.size and dtype in ("int32", "int64"):
        return array
    if array.dtype.kind == "f" and "int" in dtype:
        limits = np.iinfo(dtype)
        array = np.nan_to_num(array.astype(float)).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return array.astype(dtype)


def small(shape: Any) -> Any:
    if not isinstance(count := product(np.ravel(shape).tolist()), int) or count > MOST_ELEMENTS:
        raise UndecidedError
    return shape


def extreme(pair: Callable[..., Any], whole: Callable[..., Any], *operands: Any, **keywords: Any) -> Any:
    return reduce(pair, operands) if operands[1:] else whole(*operands, **keywords)


def power(base: Extent, exponent: int) -> Extent:
    return product([base] * small(exponent)) if exponent >= 0 else NotImplemented


minimum, maximum = sized(np.minimum, least), sized(np.maximum, most)
OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: sized(np.add, operator.add),
    ast.Sub: sized(np.subtract, operator.sub),
    ast.Mult: sized(np.multiply, operator.mul),
    ast.Div: sized(np.divide),
    ast.FloorDiv: sized(np.floor_divide, operator.floordiv),
    ast.Mod: sized(np.mod, operator.mod),
    ast.Pow: sized(np.power, power),
    ast.USub: sized(np.negative, operator.neg),
    ast.Not: sized(np.logical_not),
    ast.And: sized(np.logical_and),
    ast.Or: sized(np.logical_or),
    ast.Eq: sized(np.equal, is_equal),
    ast.NotEq: sized(np.not_equal, lambda a, b: not is_equal(a, b)),
    ast.Lt: sized(np.less, is_less),
    ast.Gt: sized(np.greater, lambda a, b: is_less(b, a)),
    ast.LtE: sized(np.less_equal, lambda a, b: not is_less(b, a)),
    ast.GtE: sized(np.greater_equal, lambda a, b: not is_less(a, b)),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: sized(getattr(np, name)) for name in ("floor", "ceil", "sqrt", "log", "exp", "sign", "isinf", "isnan")},
    **{name: getattr(np, name) for name in ("reshape", "transpose", "concatenate", "flip", "sum", "prod")},
    **{dtype: partial(cast, dtype) for dtype in TENSOR_TYPES},
    "abs": sized(np.abs, lambda a: most(a, -a)),
    "min": partial(extreme, minimum, np.min),
    "max": partial(extreme, maximum, np.max),
    "clamp": lambda x, low, high: minimum(maximum(x, low), high),
    "where": lambda condition, a, b: np.where(cast("bool", condition), a, b),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, small(shape)),
    "arange": lambda count: np.arange(small(count)),
    "floordiv": OPERATORS[ast.FloorDiv],  # as JAX spells a size
    "mod": OPERATORS[ast.Mod],
}


def folded(text: str, lookup: Callable[[str], Any], dtype: str) -> NDArray[Any] | None:
    """None if it needs something that is unknown, or that would fail."""

    def value(node: ast.AST | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return float(name) if name in ("inf", "nan") else lookup(name)
            case ast.Tuple(items):
                return tuple(map(plain, map(value, items)))
            case ast.List(items):
                return list(map(plain, map(value, items)))
            case ast.Slice(start, stop, step):
                return slice(value(start), value(stop), value(step))
            case ast.Subscript(base, index):
                return np.asarray(value(base))[value(index)]
            case ast.Attribute(base, "T"):
                return np.asarray(value(base)).T
            case ast.UnaryOp(op, operand):
                return OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) | ast.BoolOp(op, [left, right]):
                return OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments, keywords):
                return FUNCTIONS[name](*map(value, arguments), **{k.arg or "": value(k.value) for k in keywords})
        raise UndecidedError

    try:
        with np.errstate(all="raise"):
            return cast(dtype, value(ast.parse(text, mode="eval").body))
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        return None


def plain(item: Any) -> Any:
    return item.item() if isinstance(item, np.ndarray | np.generic) and not item.ndim else item


def parsed_extent(text: str, sizes: Mapping[str, Size]) -> Extent:
    if len(text) > 200 or (found := folded(text, sizes.__getitem__, "int64")) is None or found.ndim:
        raise ValueError(f"{text!r:.80} is not a size expression")
    extent: Extent = found.item()
    return extent
