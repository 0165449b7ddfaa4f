"""Constructors of expressions. They fold constants and identities, and keep integer sums affine."""

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from math import isfinite

import numpy as np

from gradpipe.ir import expr as e
from gradpipe.ir import operators
from gradpipe.ir.dtypes import BOOL, FLOATS, INT, MAX_EXTENT, RANGES, Number, convert

MOST_BRANCHING = 5  # no value whose selects nest this deeply is moved into one more
OPPOSITES = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}  # not (x < y) is y <= x, unless NaN is possible


def const(value: Number, dtype: str = INT) -> e.Expr:
    return _const(value, dtype, repr(value))  # repr tells -0.0 from 0.0, and NaN is NaN


@lru_cache(4096)
def _const(value: Number, dtype: str, text: str) -> e.Expr:
    value = convert(value, dtype)
    return e.intern(e.Const, value, dtype, key=(repr(value), dtype))


def is_const(node: e.Expr, value: Number) -> bool:
    return isinstance(node, e.Const) and node.value == value


def lift(*operands: e.Operand) -> tuple[e.Expr, ...]:
    """Python numbers take the type of the expression beside them."""
    for operand in operands:
        if not isinstance(operand, e.Expr):
            break
    else:
        return operands  # type: ignore[return-value]
    dtype = next((operand.dtype for operand in operands if isinstance(operand, e.Expr)), INT)
    return tuple(operand if isinstance(operand, e.Expr) else const(operand, dtype) for operand in operands)


def loop_var(name: str, start: e.Operand, stop: e.Operand) -> e.Var:
    """A fresh variable for `range(start, stop)`."""
    low, high = lift(start, stop)
    return e.Var(name, (low.bounds[0], max(low.bounds[0], high.bounds[1] - 1)))


def load(tensor: e.Tensor, index: Iterable[e.Operand] = ()) -> e.Expr:
    return e.intern(e.Load, tensor, lift(*index))


def terms(node: e.Expr) -> tuple[dict[e.Expr, int], int]:
    """An `int64` as scaled atoms and an offset."""
    if isinstance(node, e.Affine):
        return dict(zip(node.args, node.scales, strict=True)), node.offset
    return ({}, int(node.value)) if isinstance(node, e.Const) else ({node: 1}, 0)


def affine(parts: dict[e.Expr, int] | Iterable[tuple[e.Expr, int]], offset: int = 0) -> e.Expr:
    """`offset` plus each part times its scale."""
    total: dict[e.Expr, int] = {}
    for part, factor in parts.items() if isinstance(parts, dict) else parts:
        atoms, constant = terms(part)
        offset += factor * constant
        for atom, scale in atoms.items():
            total[atom] = _wrapped(total.get(atom, 0) + factor * scale)
    kept = tuple([atom for atom in e.ordered(total) if total[atom] or atom.may_fault])
    scales, offset = tuple(map(total.__getitem__, kept)), _wrapped(offset)
    if not kept:
        return const(offset)
    return kept[0] if (scales, offset) == ((1,), 0) else e.intern(e.Affine, kept, scales, offset)


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def apply(op: str, *operands: e.Operand) -> e.Expr:
    """An operator of the table. The operands must already have one type."""
    args = lift(*operands)
    dtype = operators.OPERATORS[op].result or args[0].dtype
    if dtype == INT and op in ("add", "sub"):
        if is_const(args[1], 0):
            return args[0]
        return affine([(args[0], 1), (args[1], 1 if op == "add" else -1)])
    values = [arg.value for arg in args if isinstance(arg, e.Const)] if isinstance(args[-1], e.Const) else ()
    if len(values) == len(args):
        return const(evaluate(op, values, args[0].dtype), dtype)
    shorter = (_float_identity if args[0].dtype in FLOATS else _integer_identity)(op, args)
    if shorter is not None:
        return shorter
    return e.intern(e.Apply, op, args, dtype, _bounds(op, args) if dtype in RANGES else None)


def evaluate(op: str, values: Sequence[Number], dtype: str) -> Number:
    """An operator's reference value on operands of type `dtype`, before conversion to its result's type."""
    scalar = np.dtype(dtype).type
    with np.errstate(all="ignore"):
        result = operators.OPERATORS[op].value(*map(scalar, values))
    return result if isinstance(result, int) else result.item() if hasattr(result, "item") else result


def cast(node: e.Expr, dtype: str) -> e.Expr:
    """The language's cast: see `dtypes.convert`."""
    if node.dtype == dtype:
        return node
    if isinstance(node, e.Const):
        return const(node.value, dtype)
    if isinstance(node, e.Apply) and node.op == "cast" and _fits(node.args[0], node.dtype):
        return cast(node.args[0], dtype)
    return e.intern(e.Apply, "cast", (node,), dtype, node.bounds if _fits(node, dtype) else None)


def select(condition: e.Expr, then: e.Operand, otherwise: e.Operand) -> e.Expr:
    first, second = lift(then, otherwise)
    match condition:
        case e.Const(taken):
            return first if taken else second
        case e.Apply("not", (opposite,)):
            return select(opposite, second, first)
    if first is second and not condition.may_fault:
        return first
    if first.dtype == BOOL and not any(side.tensors or side.may_fault for side in (first, second)):
        return (condition & first) | second if is_const(second, False) else _either(condition, first, second)
    return e.intern(e.Select, condition, first, second)


def require(ok: e.Expr, value: e.Expr, fault: e.Fault, details: Iterable[e.Expr] = ()) -> e.Expr:
    return value if is_const(ok, True) else e.intern(e.Require, ok, value, fault, tuple(details))


def after(checked: e.Expr, value: e.Expr) -> e.Expr:
    """`value`, with whatever error the integer `checked` raises."""
    return select(equal(checked, checked), value, value)


def span(start: e.Expr, stop: e.Expr) -> e.Expr:
    """The length of `range(start, stop)`, or at most 0 if it is empty. There `stop - start` may wrap to any number."""
    may_wrap = stop.bounds[0] - start.bounds[1] < RANGES[INT][0]
    return (maximum(stop, start) if may_wrap else stop) - start


def trip_count(start: e.Expr, stop: e.Expr) -> e.Expr:
    return maximum(span(start, stop), 0)


def equal(left: e.Operand, right: e.Operand) -> e.Expr:
    return apply("eq", left, right)


def minimum(left: e.Operand, right: e.Operand) -> e.Expr:
    return apply("min", left, right)


def maximum(left: e.Operand, right: e.Operand) -> e.Expr:
    return apply("max", left, right)


def within(index: e.Expr, start: e.Operand, stop: e.Operand) -> e.Expr:
    return (index >= start) & (index < stop)


def all_of(conditions: Iterable[e.Expr]) -> e.Expr:
    """A conjunction that evaluates every operand. For a lazy one, use `select`."""
    return reduce(lambda left, right: left & right, conditions, const(True, BOOL))


def conjuncts(condition: e.Expr) -> list[e.Expr]:
    """The conditions that hold when this one does, in the order of their evaluation."""
    match condition:
        case e.Apply("and", (left, right)) | e.Select(left, right, e.Const(False)):
            return conjuncts(left) + conjuncts(right)
        case e.Apply("not", (e.Apply("or", (left, right)) | e.Select(left, e.Const(True), right),)):
            return conjuncts(~left) + conjuncts(~right)
        case e.Const(True):
            return []
    return [condition]


def product(factors: Iterable[e.Expr]) -> e.Expr:
    """Of integers."""
    return reduce(lambda left, right: left * right, factors, const(1))


def _either(condition: e.Expr, first: e.Expr, second: e.Expr) -> e.Expr:
    return condition | second if is_const(first, True) else (condition & first) | (~condition & second)


def _fits(node: e.Expr, dtype: str) -> bool:
    """Whether an integer keeps its value in another integer type."""
    if node.dtype not in RANGES or dtype not in RANGES:
        return False
    return RANGES[dtype][0] <= node.bounds[0] and node.bounds[1] <= RANGES[dtype][1]


def _float_identity(op: str, args: tuple[e.Expr, ...]) -> e.Expr | None:
    """Only what holds for NaN and inf too. The sign of a zero sum is not kept."""
    x, y = args[0], args[-1]
    if op in ("mul", "chain", "add") and isinstance(y, e.Const) and not isinstance(x, e.Const):
        return apply(op, y, x)
    if op in ("mul", "chain"):
        return _product_identity(op, x, y)
    match op:
        case "add" if is_const(x, 0):
            return y
        case "div" | "sub" if is_const(y, 1 if op == "div" else 0):
            return x
        case "stop_gradient" if _is(x, op):
            return x
        case "lt" | "le" if _is(x, "custom") or _is(y, "custom"):
            return apply(op, *(arg.args[0] if _is(arg, "custom") else arg for arg in args))
        case "lt" | "le" | "eq" | "ne" if all(isinstance(n, e.Const) for side in args for n in side.args[1:] or [side]):
            for choice in (side for side in args if isinstance(side, e.Select)):  # a mask that was written in numbers
                sides = (apply(op, *(n if side is choice else side for side in args)) for n in choice.args[1:])
                return select(choice.condition, *sides)
        case "neg" if _is(x, "neg"):
            return x.args[0]
        case "neg" if _is(x, "chain"):
            return apply("chain", -x.args[0], x.args[1])  # so that a sum of such terms is still one of products
        case "add" if x is y:
            return 2 * x
        case "add" | "sub" if _is(y, "neg"):
            return x - y.args[0] if op == "add" else x + y.args[0]
        case "add" if _is(x, "neg"):
            return y - x.args[0]
    return None


def _product_identity(op: str, x: e.Expr, y: e.Expr) -> e.Expr | None:
    if isinstance(x, e.Const):
        if abs(x.value) == 1:
            return y if x.value == 1 else -y
        if op == "chain" and x.value == 0 and not y.may_fault:
            return x
        if op == "chain" and x.value and isfinite(x.value):
            return x * y
    for mask, other in ((x, y), (y, x)) if op == "chain" else ():
        is_mask = isinstance(mask, e.Select) and is_const(mask.then, 1) and is_const(mask.otherwise, 0)
        if is_mask and other.branching < MOST_BRANCHING:
            return select(mask.args[0], other, 0)
    return None


def _is(node: e.Expr, op: str) -> bool:
    return isinstance(node, e.Apply) and node.op == op


def _integer_identity(op: str, args: tuple[e.Expr, ...]) -> e.Expr | None:
    x, y = (args[-1], args[0]) if op in ("mul", "and", "or") and isinstance(args[0], e.Const) else (args[0], args[-1])
    match op, x, y:
        case "neg", _, _:
            return affine([(x, -1)])
        case "mul", _, e.Const(scale):
            return affine([(x, int(scale))])
        case "floordiv", _, e.Const(1):
            return x
        case "not", e.Apply("not"), _:
            return x.args[0]
        case "not", e.Apply(test, (left, right)), _ if test in OPPOSITES and (
            left.dtype in RANGES or test in ("eq", "ne")
        ):
            return apply(OPPOSITES[test], *((left, right) if test in ("eq", "ne") else (right, left)))
        case "and" | "or", _, e.Const(bool(value)):
            return x if value == (op == "and") else None if x.may_fault else y
    if x.may_fault or y.may_fault:
        return None
    if op in ("and", "or", "min", "max") and x is y:
        return x
    low, high = (0, 0) if x is y else (x.bounds[0] - y.bounds[1], x.bounds[1] - y.bounds[0])
    if op in ("min", "max") and (high <= 0 or low >= 0):
        return x if (high <= 0) == (op == "min") else y
    if op in OPPOSITES:
        signs = [sign for sign, occurs in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if occurs]
        possible = {getattr(operator, op)(sign, 0) for sign in signs}
        return const(possible.pop(), BOOL) if len(possible) == 1 else None
    return None


def _bounds(op: str, args: tuple[e.Expr, ...]) -> e.Bounds | None:
    (low, high), (least, most) = args[0].bounds, args[-1].bounds
    match op:
        case "min":
            return min(low, least), min(high, most)
        case "max":
            return max(low, least), max(high, most)
        case "mul":
            corners = [x * y for x in (low, high) for y in (least, most)]
            return (min(corners), max(corners)) if max(map(abs, corners)) <= RANGES[INT][1] else None
        case "floordiv" if least >= 0:
            return min(low // max(least, 1), 0), max(high // max(least, 1), 0)
        case "mod" if least >= 0:
            return 0, max(most - 1, 0)
        case "shr" if low >= 0:
            return 0, high
        case "and" if least >= 0:
            return 0, most
    return (0, MAX_EXTENT) if op in operators.BOUNDARIES else None


e.Expr.apply, e.Expr.load = apply, load
