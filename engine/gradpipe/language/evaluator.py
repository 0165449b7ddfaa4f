"""From an expression's tree to its typed value. Functions are inlined on the way."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS, INT, NO_OVERFLOW
from gradpipe.ir.expr import Const, Expr
from gradpipe.language import tree
from gradpipe.language.context import Array, Binding, Context
from gradpipe.language.operations import OPERATIONS, Use
from gradpipe.language.reads import read
from gradpipe.language.reductions import Domain, Range, reduce, without_surrogates
from gradpipe.language.scopes import counted
from gradpipe.language.shapes import Axis, Broadcast, axes_of, demand_not_huge, demand_not_negative
from gradpipe.language.values import Value, arithmetic_type, convert, float_type, promoted

LONG_SUM = 32
NOT_A_SIZE = (
    "This is not a size expression, which may use only literals, sizes, params, integer scalar inputs, "
    "a finished loop's count, and scalar stages made of those"
)


@dataclass(frozen=True)
class Evaluator:
    """`ambient` is the type of a float that meets no other. Without a `broadcast`, this is index notation.

    `lone_subscripts` collects the axes that each name subscripts all by itself.
    """

    context: Context
    ambient: str
    broadcast: Broadcast | None = None
    lone_subscripts: dict[tree.Symbol, list[Axis]] = field(default_factory=lambda: defaultdict(list))
    calls: dict[Hashable, Value] = field(default_factory=dict)
    reductions: dict[tree.Reduce, Value] = field(default_factory=dict, init=False)

    @staticmethod
    def for_type(context: Context, dtype: str | None, broadcast: Broadcast | None = None) -> "Evaluator":
        """For an expression whose result is to be cast to `dtype`."""
        return Evaluator(context, dtype if dtype in FLOATS else context.unit.float_type, broadcast)

    def use(self, name: str, place: tree.Place) -> Use:
        return Use(name, place, self.ambient, self.context.title)

    def result(self, node: tree.Node, dtype: str | None = None) -> Expr:
        value = self.value(node).settled(self.ambient)
        return convert(value, dtype or value.dtype)

    def integer(self, node: tree.Node, what: str) -> Expr:
        value = self.value(node)
        if value.is_float:
            raise node.place.error(f"{what} must be an integer, not a float; divide with //, or cast with int64(...)")
        return value.to(INT)

    def value(self, node: tree.Node) -> Value:
        match node:
            case tree.Constant(_, number):
                return Value.literal(number)
            case tree.Name(place, symbol):
                return self.bare(self.binding(symbol, place), place)
            case tree.Read():
                return self.element(node)
            case tree.Operation(place, name, operands):
                inner = replace(self, ambient=name) if name in FLOATS else self
                return OPERATIONS[name].rule(inner.use(name, place), *[inner.value(part) for part in operands])
            case tree.Comparison(place, first, links):
                sides = [self.value(first), *(self.value(link.operands[0]) for link in links)]
                tests = map(self.linked, links, sides, sides[1:])
                return OPERATIONS["and"].rule(self.use("and", place), *tests)
            case tree.Chain():
                return self.chain(node)
            case tree.Reduce():
                if node not in self.reductions:
                    self.reductions[node] = self.reduction(node)
                return self.reductions[node]
            case tree.Call(_, tree.Function() as function, arguments):
                return self.call(function, [self.value(argument) for argument in arguments])
            case tree.Call(place, block):
                if self.broadcast is None:
                    raise place.error(
                        f"The block {block.name!r} can be called only in a whole-array expression; "
                        "call it in a stage of its own, and read that"
                    )
                return self.bare(self.context.unit.call_block(self.context, node), place)
        raise AssertionError(type(node).__name__)

    def chain(self, node: tree.Chain) -> Value:
        """From the left, except that a long sum of one type is added in pairs, which keeps it shallow."""
        value = self.value(node.first)
        for is_sum, run in groupby(node.links, lambda link: link.name in ("+", "-")):
            steps = [(link, self.value(link.operands[0])) for link in run]
            if is_sum and len(steps) > LONG_SUM and {arithmetic_type(x) for _, x in steps} == {arithmetic_type(value)}:
                terms = [value, *(self.linked(link, Value.literal(0), x) for link, x in steps)]
                value = promoted(arithmetic_type(value), pairwise_sum, *terms)
            else:
                for link, operand in steps:
                    value = self.linked(link, value, operand)
        return value

    def linked(self, link: tree.Operation, left: Value, right: Value) -> Value:
        return OPERATIONS[link.name].rule(self.use(link.name, link.place), left, right)

    def binding(self, symbol: tree.Symbol, place: tree.Place) -> Binding:
        if symbol not in self.context.unit.bindings:  # an input's shape reads an input that has none yet
            raise place.error(NOT_A_SIZE)
        return self.context.unit.bindings[symbol]

    def bare(self, binding: Binding, place: tree.Place) -> Value:
        if isinstance(binding, Value):
            return binding
        if binding.order:
            raise place.error(f"A scan reads itself one earlier element at a time; give {binding.name!r} subscripts")
        if self.broadcast:
            return Value.of(self.broadcast.read(binding, place))
        if binding.shape:
            raise place.error(
                f"{binding.name!r} has {counted(len(binding.shape), 'axis', 'axes')}, and only a scalar stands bare "
                "here; give it subscripts, or reduce it"
            )
        return Value.of(binding.tensor[()])

    def element(self, node: tree.Read) -> Value:
        array = self.binding(node.symbol, node.place)
        rank = len(array.shape) if isinstance(array, Array) else 0
        if rank != len(node.subscripts):
            raise node.place.error(
                f"{node.symbol.name!r} has {counted(rank, 'axis', 'axes')} but is given "
                f"{counted(len(node.subscripts), 'subscript')}; give one for each axis"
            )
        if isinstance(array, Value):
            return array
        for subscript, axis in zip(node.subscripts, axes_of(array.name, array.shape), strict=True):
            if isinstance(subscript, tree.Name):
                self.lone_subscripts[subscript.symbol].append(axis)
        index = [self.integer(subscript, "A subscript") for subscript in node.subscripts]
        return Value.of(read(array, index, node.place, self.context.title))

    def reduction(self, node: tree.Reduce) -> Value:
        if node.clauses:
            inner = replace(self)
            domain = inner.domain(node.clauses)
            position = inner.result(tree.Name(node.place, node.clauses[0].variable))
            term = inner.value(node.term)
        else:
            broadcast = Broadcast(self.context)
            term = replace(self, broadcast=broadcast).value(node.term)
            domain, position = broadcast.domain, broadcast.flat_position()
        return reduce(self.use(node.name, node.place), domain, term, position)

    def domain(self, clauses: Sequence[tree.Clause]) -> Domain:
        """Binds the clauses' variables."""
        domain: list[Range | Expr] = []
        for clause in clauses:
            use = self.use("range", clause.place)
            bounds = [self.integer(bound, "An argument of range") for bound in clause.bounds]
            loop, value = unit_range(use, clause.variable.name, *bounds)
            self.context.unit.bindings[clause.variable] = Value.of(value)
            domain += [loop, *(use.truth(self.value(condition)) for condition in clause.conditions)]
        return tuple(domain)

    def call(self, function: tree.Function, arguments: list[Value]) -> Value:
        key = function, self.ambient, *arguments
        if key not in self.calls:
            self.context.unit.bindings.update(zip(function.arguments, arguments, strict=True))
            body = Evaluator(self.context, self.ambient, calls=self.calls)
            value = body.value(function.value)
            slopes = [body.value(derivative) for derivative in function.derivatives]
            self.calls[key] = with_slopes(value, arguments, slopes) if slopes else value
        return self.calls[key]


def pairwise_sum(*terms: Expr) -> Expr:
    half = len(terms) // 2
    return pairwise_sum(*terms[:half]) + pairwise_sum(*terms[half:]) if half else terms[0]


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
