"""A statement seen as a sum: its loops, the conditions on its terms, and the factors of each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts, inequality, is_small
from gradpipe.ir.analysis.nests import facts_in, is_guarded, wrap
from gradpipe.ir.analysis.scopes import Scope
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Select, Tensor, Var, union
from gradpipe.ir.rewrite import replacing
from gradpipe.ir.statements import Block, For, If, Statement, Store, fill, guarded, may_fail, raising
from gradpipe.ir.views import is_inside


@dataclass(frozen=True)
class Sum:
    """Each of the `conditions` is evaluated only if those before it hold."""

    loops: tuple[For, ...]
    conditions: tuple[Expr, ...]
    store: Store

    @staticmethod
    def of(statement: Statement, scope: Scope) -> "Sum | None":
        if scope.is_in_nest or may_fail(statement):
            return None
        loops, conditions, (store, *others) = unwrapped(statement)
        if others or not (isinstance(store, Store) and store.combine == "add" and store.value.dtype in FLOATS):
            return None
        is_read = store.tensor in store.reads | union(part.tensors for part in conditions)
        is_plain = bool(loops) and not is_read and not any(map(is_guarded, loops))
        return Sum(loops, conditions, store) if is_plain else None

    @property
    def kept(self) -> list[For]:
        """The loops whose variables are subscripts of the result."""
        return [loop for loop in self.loops if loop.var in self.store.index]

    @property
    def summed(self) -> list[For]:
        return [loop for loop in self.loops if not any(loop.var in part.free for part in self.store.index)]

    @property
    def stores_inside(self) -> bool:
        """Whether the result has an element for each turn of the `kept` loops, even for one that adds no term."""
        return facts_in(self.kept).holds(is_inside(self.store.index, self.store.tensor.shape))

    def shaping(self, var: Var) -> list[For]:
        """The loops whose ranges depend on the variable."""
        return [loop for loop in self.loops if var in loop.start.free | loop.stop.free]

    def unmasked(self) -> "Sum":
        """A term that is 0 unless a condition holds is a term under that condition."""
        match self.store.value:
            case Select(condition, then, Const(0)):
                conditions = (*self.conditions, *tests_in(condition))
                return Sum(self.loops, conditions, replace(self.store, value=then)).unmasked()
        return self

    def with_values(self, values: dict[Expr, Expr], loops: Iterable[For]) -> "Sum":
        """Over other loops, in terms of which `values` gives the old variables."""
        change, store = replacing(values), self.store
        store = replace(store, index=tuple(map(change, store.index)), value=change(store.value))
        return Sum(tuple(loops), tuple(map(change, self.conditions)), store)

    def from_zero(self) -> "Sum":
        """Each loop whose range is fixed starts at 0."""
        variables, loops, values = {loop.var for loop in self.loops}, [], dict[Expr, Expr]()
        for loop in self.loops:
            if not build.is_const(loop.start, 0) and variables.isdisjoint(loop.start.free | loop.stop.free):
                count = Facts().simplify(build.span(loop.start, loop.stop))
                values[loop.var] = loop.start + (var := build.loop_var(loop.var.name, 0, count))
                loops.append(For(var, build.const(0), count, ()))
            else:
                loops.append(replace(loop, start=replacing(values)(loop.start), stop=replacing(values)(loop.stop)))
        return self.with_values(values, loops) if values else self

    def narrowed(self, var: Var, others: Iterable[Var] = ()) -> "Sum":
        """A condition that bounds the variable, perhaps by some `others` outside it, becomes an end of its loop."""
        (loop,) = (loop for loop in self.loops if loop.var is var)
        unwanted = {each.var for each in self.loops}.difference(others)
        start, stop, remaining = loop.start, loop.stop, []
        for condition in self.conditions:
            atoms, offset = inequality(condition) or ({}, 0)
            scale, rest = atoms.pop(var, 0), build.affine(atoms.items(), offset)
            if not scale or condition.tensors or rest.free & unwanted or not is_small(rest):
                remaining.append(condition)
            elif scale > 0:
                start = build.maximum(start, -(rest // scale))
            else:
                stop = build.minimum(stop, rest // -scale + 1)
        loops = (replace(each, start=start, stop=stop) if each is loop else each for each in self.loops)
        return Sum(tuple(loops), tuple(remaining), self.store)

    def bounded(self, var: Var, condition: Expr, by: Var) -> "Sum":
        """Without the turns of a loop in which the condition fails, if they are at one of its ends."""
        return replace(self, loops=replace(self, conditions=(condition,)).narrowed(var, [by]).loops)

    @property
    def term(self) -> Expr:
        """Its value, or 0 where a condition fails."""
        return reduce(lambda value, test: build.select(test, value, 0), reversed(self.conditions), self.store.value)

    def block(self) -> Block:
        return wrapped(self.loops, self.conditions, (self.store,))


def unwrapped(statement: Statement) -> tuple[tuple[For, ...], tuple[Expr, ...], Block]:
    """The loops and the conditions that stand directly in one another, and what is inside them all."""
    if not (isinstance(statement, For | If) and len(statement.body) == 1):
        return (), (), (statement,)
    loops, conditions, body = unwrapped(*statement.body)
    if isinstance(statement, For):
        return (statement, *loops), conditions, body
    return loops, (*tests_in(statement.condition), *conditions), body


def wrapped(loops: Iterable[For], conditions: Sequence[Expr], body: Block) -> Block:
    return wrap(loops, reduce(lambda inner, test: guarded(test, *inner), reversed(conditions), body))


def ends_of(end: Expr, clamp: str) -> list[Expr]:
    """The ends of which this one is the `min`, or the `max`."""
    is_clamped = isinstance(end, Apply) and end.op == clamp
    return [each for arg in end.args for each in ends_of(arg, clamp)] if is_clamped else [end]


def tests_in(condition: Expr) -> list[Expr]:
    """Those that must all hold, in the order of evaluation. An `and` that guards a load is a `Select`."""
    match condition:
        case Select(first, second, Const(False)):
            return tests_in(first) + tests_in(second)
        case Apply("and", (one, other)):
            return tests_in(one) + tests_in(other)
        case Apply("lt" | "le" as op, (Apply("abs", (Affine(exact=True) as gap,)), limit)) if is_small(gap):
            return [build.apply(op, side, limit) for side in (gap, -gap)]
    return [condition]


def zero_test(value: Expr, loops: Sequence[For], flag: Tensor) -> Block:
    """Raises the flag unless the value is 0 all through the loops."""
    total = Tensor("zero_if_assumed", value.dtype)
    term = Store(total, (), build.apply("abs", build.apply("stop_gradient", value)), "add")
    summing = wrap((loop for loop in loops if loop.var in value.free), [term])
    return *fill(total, 0), *summing, raising(flag, ~build.equal(total[()], 0))


class Factor(NamedTuple):
    """`op` is mul or div, or for a condition, if."""

    op: str
    value: Expr


def factors_of(node: Expr) -> list[Factor]:
    match node:
        case Apply("mul", (x, y)) if x is not y:
            return factors_of(x) + factors_of(y)
        case Apply("div", (x, y)):
            return [*factors_of(x), Factor("div", y)]
        case Apply("neg", (x,)):
            return [*factors_of(x), Factor("mul", build.const(-1, node.dtype))]
        case Select(condition, then, Const(0)) if not condition.tensors and isinstance(then, Apply):
            return [*(Factor("if", test) for test in tests_in(condition)), *factors_of(then)]
    return [Factor("mul", node)]


def product_of(factors: Sequence[Factor], value: Expr) -> Expr:
    """The factors stay inside the conditions."""
    for op in "mul", "div":
        value = reduce(partial(build.apply, op), (factor.value for factor in factors if factor.op == op), value)
    return build.select(build.all_of(factor.value for factor in factors if factor.op == "if"), value, 0)
