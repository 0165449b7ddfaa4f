"""From an expression's tree to its typed value, an `Array`. Functions are inlined on the way."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from itertools import groupby
from typing import Any

from gradpipe.dtypes import INEXACT, PART_TYPES, part_type
from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOATS, INT, NO_OVERFLOW
from gradpipe.ir.expr import Const, Expr, Var
from gradpipe.ir.rewrite import replacing
from gradpipe.language import tree
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array, Axis, shared_index
from gradpipe.language.builtins import BUILTINS
from gradpipe.language.builtins.arguments import Argument, Results, to_array, to_constant
from gradpipe.language.builtins.products import matmul
from gradpipe.language.context import Binding, Context
from gradpipe.language.deferred import Domain, Range, without_surrogates
from gradpipe.language.operations import Use
from gradpipe.language.reductions import reduction_of
from gradpipe.language.scopes import counted
from gradpipe.language.shapes import demand_not_huge, demand_not_negative
from gradpipe.language.subscripts import Subscript, Window, subscripted, window
from gradpipe.language.values import Complex, Scalar, Value, arithmetic_type, float_type, promoted, rewritten

LONG_SUM = 32
NOT_A_SIZE = (
    "This is not a size expression, which may use only literals, sizes, params, integer scalar inputs, "
    "a finished loop's count, and scalar stages made of those"
)


@dataclass(frozen=True)
class Evaluator:
    """`ambient` is the type of a float that meets no other.

    `lone_subscripts` collects the axes that each name subscripts all by itself.
    """

    context: Context
    ambient: str
    lone_subscripts: dict[tree.Symbol, list[Axis]] = field(default_factory=lambda: defaultdict(list))
    calls: dict[Hashable, Array] = field(default_factory=dict)
    known: dict[tree.Node, Argument] = field(default_factory=dict, init=False)

    @staticmethod
    def for_type(context: Context, dtype: str | None) -> "Evaluator":
        """For an expression whose result is to be cast to `dtype`."""
        return Evaluator(context, part_type(dtype) if dtype in INEXACT else context.unit.float_type)

    def use(self, name: str, place: tree.Place) -> Application:
        return Application(name, place, self.ambient, self.context.title, self.context)

    def result(self, node: tree.Node, dtype: str | None = None) -> Array:
        return self.cast(self.array(node), dtype, node.place)

    def cast(self, array: Array, dtype: str | None, place: tree.Place) -> Array:
        use = self.use("dtype", place)
        if array.is_complex and dtype and dtype not in PART_TYPES:
            raise place.error(
                f"This expression is complex, but must be {dtype}; give a complex `dtype`, or take real(z) or abs(z)"
            )
        return use(dtype, array) if dtype else use.settled(array)

    def element(self, node: tree.Node, dtype: str | None = None) -> Array:
        """An expression in index notation."""
        return single(self.result(node, dtype), node)

    def integers(self, node: tree.Node, what: str, along: Axis | None = None) -> Array:
        array = self.array(node)
        if along and array.dtype == BOOL and array.rank and array.shape[0] is along.extent:
            self.context.unit.warn(
                self.context.stage,
                f"The subscript at {node.place.pointer} is no mask: false reads element 0, and true element 1. "
                "To select, write where(mask, x, 0); if you meant this, cast it with int64(...)",
            )
        if array.value.parts[0].is_float:
            raise node.place.error(f"{what} must be an integer, not a float; divide with //, or cast with int64(...)")
        return Array(array.axes, Value.of(array.value.parts[0].to(INT)))

    def integer(self, node: tree.Node, what: str) -> Expr:
        return single(self.integers(node, what), node).expr

    def array(self, node: tree.Node) -> Array:
        value = self.evaluate(node)
        if type(value) is tuple:
            raise node.place.error(
                "A tuple or a shape is not an array; use square brackets, as in [a, b] or x.shape[0]"
            )
        return to_array(self.use("an operand", node.place), value)

    def evaluate(self, node: tree.Node) -> Argument:
        if node not in self.known:
            self.known[node] = self._evaluate(node)
        return self.known[node]

    def _evaluate(self, node: tree.Node) -> Argument:
        match node:
            case tree.Constant(_, complex() as number):
                return Array((), Complex(Value.literal(number.real), Value.literal(number.imag)))
            case tree.Constant(_, int() | float() as number):
                return Array.literal(number)
            case tree.Word(_, str() | None as word):
                return word
            case tree.Listing(_, items, is_tuple):
                return tuple(map(self.evaluate, items)) if is_tuple else list(map(self.evaluate, items))
            case tree.Name(place, symbol):
                if (binding := self.binding(node)).order:
                    raise place.error(f"A scan reads only its own earlier elements; give {symbol.name!r} subscripts")
                return binding.array.located(place)
            case tree.Read():
                return self.read(node)
            case tree.Operation(place, name, operands):
                inner = replace(self, ambient=part_type(name)) if name in INEXACT else self
                return inner.use(name, place)(name, *[inner.array(part) for part in operands])
            case tree.Comparison(place, first, links):
                sides = [self.array(first), *(self.array(link.operands[0]) for link in links)]
                return self.use("and", place)("and", *map(self.linked, links, sides, sides[1:]))
            case tree.Chain():
                return self.chain(node)
            case tree.Reduce():
                return replace(self).reduction(node)
            case tree.Builtin():
                return self.builtin(node)
            case tree.Call(place, tree.Function() as function, arguments):
                return self.call(function, [self.array(argument) for argument in arguments], place)
            case tree.Call():
                results = self.context.unit.call_block(self.context, node)
                return Results(results) if results[1:] else results[0].located(node.place)
        raise node.place.error("This is not supported here: slices and ... stand only among subscripts")

    def chain(self, node: tree.Chain) -> Argument:
        """From the left, except that a long sum of one type is added in pairs, which keeps it shallow."""
        if type(self.evaluate(node.first)) is tuple and all(link.name == "+" for link in node.links):
            shapes = [self.evaluate(part) for part in (node.first, *(link.operands[0] for link in node.links))]
            if len(tuples := [shape for shape in shapes if type(shape) is tuple]) == len(shapes):
                return tuple(extent for shape in tuples for extent in shape)
        value = self.array(node.first)
        for is_sum, run in groupby(node.links, lambda link: link.name in ("+", "-")):
            steps = [(link, self.array(link.operands[0])) for link in run]
            dtypes = {arithmetic_type(x.value) for x in (value, *(operand for _, operand in steps))}
            if is_sum and len(steps) > LONG_SUM and len(dtypes) == 1:
                terms = [value, *(self.linked(link, Array.literal(0), x) for link, x in steps)]
                value = pairwise_sum(self.use("+", node.place), terms)
            else:
                for link, operand in steps:
                    value = self.linked(link, value, operand)
        return value

    def linked(self, link: tree.Operation, left: Array, right: Array) -> Array:
        use = self.use(link.name, link.place)
        return matmul(use, left, right) if link.name == "@" else use(link.name, left, right)

    def binding(self, node: tree.Name) -> Binding:
        if node.symbol not in self.context.unit.bindings:  # an input's shape reads an input that has none yet
            raise node.place.error(NOT_A_SIZE)
        return self.context.unit.bindings[node.symbol]

    def builtin(self, node: tree.Builtin) -> Argument:
        entry, by_position, by_name = BUILTINS[node.name], list[Any](), {}
        for name, argument in node.arguments:
            parameter = entry.parameters[name]
            convert = parameter.annotation.__metadata__[0]
            value = convert(self.use(f"The argument `{name}` of {node.name}", argument.place), self.evaluate(argument))
            if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
                by_position.append(value)
            else:
                by_name[name] = value
        result: Argument = entry.rule(self.use(node.name, node.place), *by_position, **by_name)
        return result

    def read(self, node: tree.Read) -> Argument:
        use, base = self.use("a slice", node.place), node.base
        if isinstance(base, tree.Name):
            name, source = repr(base.symbol.name), self.binding(base)
        elif isinstance(items := self.evaluate(base), tuple) and (picked := self.picked(items, node)) is not None:
            return picked
        else:
            name, source = "an array", Binding(to_array(use, items))
        axes = list(source.array.axes)
        named = [s for s in node.subscripts if not isinstance(s, tree.Word)]
        if len(named) > len(axes):
            raise node.place.error(
                f"{name} has {counted(len(axes), 'axis', 'axes')} but is given {counted(len(named), 'subscript')}; "
                "give at most one for each axis"
            )
        subscripts: list[Subscript] = []
        spare = len(axes) - len(named)
        for subscript in node.subscripts:
            match subscript:
                case tree.Word(_, None):
                    subscripts.append(None)
                case tree.Word():
                    subscripts += [Window.over(axes.pop(0)) for _ in range(spare)]
                case tree.Slice(place):
                    bounds = self.bounds(subscript, axis := axes.pop(0))
                    subscripts.append(window(replace(use, place=place), axis, bounds, bool(source.boundary)))
                case _:
                    if isinstance(subscript, tree.Name):
                        self.lone_subscripts[subscript.symbol].append(axes[0])
                    subscripts.append(self.integers(subscript, "A subscript", axes.pop(0)))
        runs = groupby(node.subscripts, lambda subscript: isinstance(subscript, tree.Word | tree.Slice))
        apart = sum(not is_basic for is_basic, _ in runs) > 1
        return subscripted(use, name, source, [*subscripts, *map(Window.over, axes)], apart).located(node.place)

    def bounds(self, node: tree.Slice, axis: Axis) -> list[Expr | None]:
        start, stop, step = (self.integer(part, "A slice's bound") if part else None for part in node.parts)
        ends = [
            end + axis.extent if end is not None and isinstance(written, tree.Constant) and end.bounds[0] < 0 else end
            for end, written in zip((start, stop), node.parts, strict=False)
        ]
        return [*ends, step]

    def picked(self, items: tuple[Argument, ...], node: tree.Read) -> Argument:
        """One or some of a shape's extents, or of a call's results, as in Python. None if the choice is no constant."""
        use = self.use("This subscript", node.place)
        match node.subscripts:
            case (tree.Slice(_, parts),):
                first, last, stride = (to_constant(use, self.evaluate(part)) if part else None for part in parts)
                return items[first:last:stride] if stride != 0 else None
            case (subscript,) if isinstance(position := self.integer(subscript, "This subscript"), Const):
                if not -len(items) <= position.value < len(items):
                    raise subscript.place.error(f"There is no item {position.value} among {len(items)}")
                return items[int(position.value)]
        return None

    def reduction(self, node: tree.Reduce) -> Array:
        """Arrays in a generator broadcast together, and each element of the result has its own reduction."""
        use, held = self.use(node.name, node.place), Held()
        domain = self.domain(node.clauses, held)
        position = self.array(tree.Name(node.place, node.clauses[0].variable)).expr
        term = held.hold(self.array(node.term))
        return held.release(use, reduction_of(use, domain, term.value, position))

    def domain(self, clauses: Sequence[tree.Clause], held: "Held | None" = None) -> Domain:
        """Binds the clauses' variables."""

        def one(array: Array, node: tree.Node) -> Array:
            return held.hold(array) if held else single(array, node)

        domain: list[Range | Expr] = []
        for clause in clauses:
            use = self.use("range", clause.place)
            bounds = [one(self.integers(bound, "An argument of range"), bound).expr for bound in clause.bounds]
            loop, value = unit_range(use, clause.variable.name, *bounds)
            self.context.unit.bindings[clause.variable] = Binding(Array.scalar(value))
            domain += [loop, *(use.truth(one(self.array(test), test).value) for test in clause.conditions)]
        return tuple(domain)

    def call(self, function: tree.Function, arguments: list[Array], place: tree.Place) -> Array:
        key = function, self.ambient, *arguments
        if key not in self.calls:
            use, held = self.use(function.name, place), Held()
            scalars = [held.hold(argument) for argument in arguments]
            self.context.unit.bindings.update(zip(function.arguments, map(Binding, scalars), strict=True))
            body = Evaluator(self.context, self.ambient, calls=self.calls)
            value, *slopes = (single(body.array(n), n).value for n in (function.value, *function.derivatives))
            if slopes:
                real = use.called(f"{function.name!r} has `derivatives`, so it").real
                value = with_slopes(real(value), [real(x.value) for x in scalars], [*map(real, slopes)])
            self.calls[key] = held.release(use, value)
        return self.calls[key]


class Held:
    """Arrays held at one element, so that they count as scalars in a function's body or a generator."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.stand_ins: dict[Var, Var] = {}

    def hold(self, array: Array) -> Array:
        self.arrays.append(array)
        for var in shared_index(array.rank):
            self.stand_ins.setdefault(var, Var("held"))
        return Array((), rewritten(array.stretchable, replacing(self.stand_ins))) if array.rank else array

    def release(self, use: Application, element: Scalar) -> Array:
        back = replacing({stand_in: var for var, stand_in in self.stand_ins.items()})
        return Array(use.broadcast(*self.arrays), rewritten(element, back))


def single(array: Array, node: tree.Node) -> Array:
    if array.rank:
        raise (array.axes[-1].place or node.place).error(
            f"One number is needed here, but this has {counted(array.rank, 'axis', 'axes')}, the last of them "
            f"{array.axes[-1].origin}; give it subscripts, or reduce it"
        )
    return array


def pairwise_sum(use: Application, terms: Sequence[Array]) -> Array:
    half = len(terms) // 2
    return use("+", pairwise_sum(use, terms[:half]), pairwise_sum(use, terms[half:])) if half else terms[0]


def unit_range(use: Use, name: str, *bounds: Expr) -> tuple[Range, Expr]:
    """Python's `range` as a loop with a step of 1, and the value that the user's variable has in it."""
    start, stop, *steps = bounds if len(bounds) > 1 else (build.const(0), *bounds)
    if not steps or build.is_const(steps[0], 1):
        var = build.loop_var(name, start, stop)
        return Range(var, start, stop), var
    step = use.checked(~build.equal(steps[0], 0), steps[0], "has a range whose step is zero")
    if isinstance(step, Const) and all(abs(end) < NO_OVERFLOW for part in (start, stop, step) for end in part.bounds):
        # The form that the prover understands.
        count = ((stop - start if step.value > 0 else start - stop) - 1) // abs(step.value) + 1
    else:  # `stop - start` may wrap, so each end is divided by itself
        is_past = build.select(step > 0, stop % step > start % step, stop % step < start % step)
        runs = build.select(step > 0, start < stop, start > stop)
        count = build.select(runs, stop // step - start // step + build.cast(is_past, INT), 0)
    var = build.loop_var(name, 0, count)
    return Range(var, build.const(0), count), start + var * step


def with_slopes(value: Value, arguments: list[Value], slopes: list[Value]) -> Value:
    """The value, with the user's derivatives in place of its own. Even a step of integers then is a float."""
    pairs = [(x, slope) for x, slope in zip(arguments, slopes, strict=True) if x.dtype in FLOATS]

    def attach(result: Expr) -> Expr:
        result = build.apply("stop_gradient", without_surrogates(result))
        for x, slope in pairs:
            result = build.apply("custom", result, x.to(result.dtype), slope.to(result.dtype))
        return result

    return promoted(float_type(value), attach, value) if pairs else value


def size(context: Context, extent: tree.Extent, what: str) -> Expr:
    value = Evaluator.for_type(context, None).integer(extent.value, what)
    if not context.unit.is_size(value):
        raise extent.value.place.error(NOT_A_SIZE)
    return value


def shape(context: Context, entries: tree.Shape) -> tuple[Expr, ...]:
    """A declared shape, checked."""
    extents = []
    for axis, entry in enumerate(entries):
        value = size(context, entry, "An extent")
        if context.frame.level_of(value):
            raise entry.value.place.error(
                "Inside a loop, a shape can't depend on a counter, an index or an inner loop's count; "
                "use the largest extent, and mask the rest"
            )
        value = demand_not_negative(context, entry.place, value, f"the extent of axis {axis}")
        demand_not_huge(context, entry.place, value)
        context.unit.spellings.setdefault(value, entry.text)
        extents.append(value)
    return tuple(extents)
