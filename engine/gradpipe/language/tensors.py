"""The stages that define one tensor: maps, scans and scatters."""

from collections.abc import Sequence
from dataclasses import replace

from gradpipe.dtypes import INEXACT, PART_TYPES, part_type
from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOAT64, FLOATS, INT, identity
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.language import tree
from gradpipe.language.arrays import Array, Axis, formal_index
from gradpipe.language.builtins.arguments import to_array
from gradpipe.language.context import Binding, Context
from gradpipe.language.deferred import Domain, Range, variables, without_surrogates
from gradpipe.language.elements import Elements, allocate_parts
from gradpipe.language.evaluator import Evaluator, shape
from gradpipe.language.reductions import may_carry_derivative, with_derivative_of
from gradpipe.language.scopes import counted
from gradpipe.language.shapes import demand_equal, stretched
from gradpipe.language.sites import Site, search
from gradpipe.language.subscripts import inside
from gradpipe.language.values import convert, forms_of


def whole_array(context: Context, node: tree.Node, declared: tree.Declaration | None = None) -> Array:
    """A whole-array expression, cast and broadcast as declared."""
    dtype = declared.dtype if declared else None
    array = Evaluator.for_type(context, dtype).result(node, dtype)
    if not declared or declared.shape is None:
        return array
    extents, remedy = shape(context, declared.shape), "reduce it, or change `shape`"
    return stretched(context, array, declared.symbol.name, extents, node.place, remedy)


def lower_map(context: Context, stage: tree.Map) -> Binding:
    declared = stage.tensor
    if not stage.index:
        return Elements.of(whole_array(context, stage.value, declared)).bound(context, declared)
    index = tuple(map(context.bind_variable, stage.index))
    evaluator = Evaluator.for_type(context, declared.dtype)
    if declared.shape is None:
        element = evaluator.element(stage.value, declared.dtype)
        extents = tuple(inferred(context, symbol, evaluator.lone_subscripts[symbol]) for symbol in stage.index)
    else:
        extents = shape(context, declared.shape)
        element = evaluator.element(stage.value, declared.dtype)
    return Elements(forms_of(element.value), index, extents).bound(context, declared)


def lower_unpack(context: Context, stage: tree.Unpack) -> list[Binding]:
    place, dtype = stage.value.place, stage.tensors[0].dtype
    evaluator = Evaluator.for_type(context, dtype)
    results = evaluator.evaluate(stage.value)
    count = len(results) if isinstance(results, tuple) else 1
    if count != len(stage.tensors):
        raise place.error(
            f"This expression has {counted(count, 'result')}, but `names` has {len(stage.tensors)}; give one for each"
        )
    bindings = []
    for declared, result in zip(stage.tensors, results if isinstance(results, tuple) else [results], strict=True):
        array = evaluator.cast(to_array(evaluator.use("a result", place), result), dtype, place)
        bindings.append(Elements.of(array).bound(context, declared))
    return bindings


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
    reads_floats = any(bindings[symbol].array.dtype in INEXACT for symbol in others)
    if not (declared.dtype or reads_floats or stage.usage.makes_floats):
        raise declared.place.error(
            f"Nothing else in the scan {declared.symbol.name!r} is a float, so its type is unclear; give it a `dtype`"
        )
    extents = shape(context, declared.shape or ())
    order = tuple(
        Range(context.bind_variable(symbol), build.const(0), extent, symbol in stage.reverse)
        for symbol, extent in zip(stage.index, extents, strict=True)
    )
    name, dtype = declared.symbol.name, declared.dtype or context.unit.float_type
    tensors = allocate_parts(context, name, part_type(dtype), 1 + (dtype in PART_TYPES), extents)
    binding = Binding(Array.of(name, *tensors), declared.boundary)
    bindings[declared.symbol] = replace(binding, order=order)
    element = Evaluator.for_type(context, dtype).element(stage.value, dtype)
    with context.site().sweep(order) as site:
        site.frame.homes.update(dict.fromkeys(tensors, site.frame))
        values = [site.value(part) for part in forms_of(element.value)]
        for tensor, value in zip(tensors, values, strict=True):
            site.store(tensor, variables(order), value)
    context.frame.homes.update(dict.fromkeys(tensors, context.frame))
    return binding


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
    element = evaluator.element(stage.value)
    if element.is_complex or declared.dtype in PART_TYPES:
        if op != "add":
            raise evaluator.use(op, stage.value.place).not_for_complex()
        parts = forms_of(evaluator.cast(element, declared.dtype, stage.value.place).value)
        sums = [context.site().filled(name, part.dtype, 0, extents) for part in parts]
        with context.site().sweep(domain) as inner:
            for total, part in zip(sums, parts, strict=True):
                inner.store(total, at, part, op)
        return Binding(Array.of(name, *sums), declared.boundary)
    term = element.expr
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
        return Binding(Array.of(name, combined), declared.boundary)
    index = formal_index(len(extents))
    value = combined[index]
    if has_surrogate:
        value = with_derivative_of(value, first_extremes(site, op, domain, term, at, extents)[index])
    return Elements([convert(value, dtype)], index, extents).bound(context, declared)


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
