"""The stages that define one tensor: maps, scans and scatters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT64, FLOATS, INT, identity
from gradpipe.ir.expr import Expr, Tensor, Var
from gradpipe.language import tree
from gradpipe.language.context import Array, Binding, Context
from gradpipe.language.evaluator import Evaluator, shape
from gradpipe.language.reads import inside
from gradpipe.language.reductions import (
    Domain,
    Range,
    domain_of,
    may_carry_derivative,
    variables,
    with_derivative_of,
    without_surrogates,
)
from gradpipe.language.shapes import Axis, Broadcast, demand_equal
from gradpipe.language.sites import Site, search
from gradpipe.language.values import Value, convert


@dataclass(frozen=True)
class Elements:
    """A tensor that is not stored yet: its value at a formal index."""

    value: Expr
    index: tuple[Var, ...]
    shape: tuple[Expr, ...]

    @staticmethod
    def of(binding: Binding) -> "Elements":
        if isinstance(binding, Value):
            return Elements(binding.to(binding.dtype), (), ())
        index = formal_index(len(binding.shape))
        return Elements(binding.tensor[index], index, binding.shape)

    def write(self, context: Context, tensor: Tensor, prefix: Sequence[Expr] = (), combine: str | None = None) -> None:
        """Store them in a tensor, after a `prefix` of its index."""
        with context.site().sweep(domain_of(self.index, self.shape)) as site:
            site.store(tensor, (*prefix, *self.index), convert(self.value, tensor.dtype), combine)

    def stored(self, context: Context, name: str) -> Tensor:
        tensor = context.allocate(name, self.value.dtype, self.shape)
        self.write(context, tensor)
        return tensor

    def bound(self, context: Context, declared: tree.Declaration) -> Binding:
        """What a name for them means. A size expression stays one, so that shapes can use it."""
        if not self.shape and context.unit.is_size(self.value):
            return Value.of(self.value)
        return Array.of(self.stored(context, declared.symbol.name), declared.boundary)


def formal_index(rank: int) -> tuple[Var, ...]:
    return tuple(Var("ijklmn"[axis % 6]) for axis in range(rank))


def whole_array(context: Context, node: tree.Node, declared: tree.Declaration | None = None) -> Elements:
    """A whole-array expression, cast and broadcast as declared."""
    dtype, broadcast = declared.dtype if declared else None, Broadcast(context)
    value = Evaluator.for_type(context, dtype, broadcast).result(node, dtype)
    if declared and declared.shape is not None:
        remedy = "reduce it, or change `shape`"
        broadcast.stretch_to(declared.symbol.name, shape(context, declared.shape), node.place, remedy)
    return Elements(value, tuple(broadcast.index), broadcast.shape)


def lower_map(context: Context, stage: tree.Map) -> Binding:
    declared = stage.tensor
    if not stage.index:
        return whole_array(context, stage.value, declared).bound(context, declared)
    index = tuple(map(context.bind_variable, stage.index))
    evaluator = Evaluator.for_type(context, declared.dtype)
    if declared.shape is None:
        value = evaluator.result(stage.value, declared.dtype)
        extents = tuple(inferred(context, symbol, evaluator.lone_subscripts[symbol]) for symbol in stage.index)
    else:
        extents = shape(context, declared.shape)
        value = evaluator.result(stage.value, declared.dtype)
    return Elements(value, index, extents).bound(context, declared)


def inferred(context: Context, variable: tree.Symbol, axes: list[Axis]) -> Expr:
    if not axes:
        raise variable.place.error(
            f"{variable.name!r} never stands alone as a subscript, so its extent is unknown; give the stage a `shape`"
        )
    for axis in axes[1:]:
        rule = f"{variable.name!r} runs over both, so they must be equally long, unless the stage has a `shape`"
        demand_equal(context, variable.place, axes[0], axis, rule)
    return axes[0].extent


def lower_scan(context: Context, stage: tree.Scan) -> Binding:
    declared, bindings = stage.tensor, context.unit.bindings
    others = [symbol for symbol in stage.usage.reads - {declared.symbol} if symbol.role != "variable"]
    reads_floats = any(bindings[symbol].dtype in FLOATS for symbol in others)
    if not (declared.dtype or reads_floats or stage.usage.makes_floats):
        raise declared.place.error(
            f"Nothing else in the scan {declared.symbol.name!r} is a float, so its type is unclear; give it a `dtype`"
        )
    extents = shape(context, declared.shape or ())
    order = tuple(
        Range(context.bind_variable(symbol), build.const(0), extent, symbol in stage.reverse)
        for symbol, extent in zip(stage.index, extents, strict=True)
    )
    tensor = context.allocate(declared.symbol.name, declared.dtype or context.unit.float_type, extents)
    array = Array.of(tensor, declared.boundary)
    bindings[declared.symbol] = replace(array, order=order)
    value = Evaluator.for_type(context, tensor.dtype).result(stage.value, tensor.dtype)
    with context.site().sweep(order) as site:
        site.frame.homes[tensor] = site.frame
        site.store(tensor, variables(order), value)
    context.frame.homes[tensor] = context.frame
    return array


def lower_scatter(context: Context, stage: tree.Scatter) -> Binding:
    declared, op = stage.tensor, "add" if stage.combine == "sum" else stage.combine
    name, extents = declared.symbol.name, shape(context, declared.shape or ())
    evaluator = Evaluator.for_type(context, declared.dtype)
    domain = evaluator.domain(stage.over)
    writer, remedy = f"{context.title} writes", "keep `at` inside the shape, or skip the point with an `if` in `over`"
    at = [
        inside(evaluator.integer(node, "An entry of `at`"), extent, axis, node.place, writer, remedy)
        for axis, (node, extent) in enumerate(zip(stage.at, extents, strict=True))
    ]
    term = evaluator.result(stage.value)
    if term.dtype in FLOATS and declared.dtype == FLOAT64:
        term = convert(term, FLOAT64)
    elif term.dtype not in FLOATS and op == "add":
        term = convert(term, INT)

    dtype, has_surrogate = declared.dtype or term.dtype, op != "add" and may_carry_derivative(term)
    is_final = dtype == term.dtype and not has_surrogate
    site = context.site()
    combined = site.filled(name if is_final else f"{name}_{op}", term.dtype, identity(op, term.dtype), extents)
    with site.sweep(domain) as inner:
        inner.store(combined, at, term if op == "add" else without_surrogates(term), op)
    if is_final:
        return Array.of(combined, declared.boundary)
    index = formal_index(len(extents))
    value = combined[index]
    if has_surrogate:
        value = with_derivative_of(value, first_extremes(site, op, domain, term, at, extents)[index])
    return Elements(convert(value, dtype), index, extents).bound(context, declared)


def first_extremes(site: Site, op: str, domain: Domain, term: Expr, at: list[Expr], extents: Sequence[Expr]) -> Tensor:
    """For each element, the term at its first extreme: as a sum, which has a derivative."""
    formals = variables(domain)
    _, witnesses = search(site, op, domain, term, formals, at, extents)
    picked = site.filled(f"first_{op}", term.dtype, 0, extents)
    is_first = build.all_of(
        build.equal(var, witness[tuple(at)]) for var, witness in zip(formals, witnesses, strict=True)
    )
    with site.sweep((*domain, is_first)) as inner:
        inner.store(picked, at, term, "add")
    return picked
