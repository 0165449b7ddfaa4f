"""Derivatives as values. Each is expanded where it stands, into statements that are then like any others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from gradpipe.autodiff.regions import pulled, pushed
from gradpipe.dtypes import INEXACT
from gradpipe.ir import build
from gradpipe.ir.expr import Load, Tensor, ordered
from gradpipe.ir.rewrite import bottom_up
from gradpipe.ir.statements import Block
from gradpipe.language.applications import Application
from gradpipe.language.arrays import Array, formal_index
from gradpipe.language.builtins.arguments import Operand, to_array
from gradpipe.language.builtins.table import NAME, builtin
from gradpipe.language.deferred import domain_of
from gradpipe.language.elements import Elements, allocate_parts, check_stands_alone
from gradpipe.language.scopes import counted
from gradpipe.language.shapes import stretched
from gradpipe.language.values import Value, forms_of, rewritten

Named = Annotated[Array, to_array, NAME]


def holders(array: Array) -> list[Tensor]:
    """The tensors behind a name."""
    return ordered({part.tensor for part in forms_of(array.value) if isinstance(part, Load)})


def held_by(array: Array, tensors: Sequence[Tensor]) -> Array:
    """A name's array, from other tensors in place of its own."""
    names = dict(zip(holders(array), tensors, strict=True))
    moved = bottom_up(lambda node: names[node.tensor][node.args] if isinstance(node, Load) else node)
    return Array(array.axes, rewritten(array.value, moved))


def seeds_for(use: Application, array: Array, seed: Array) -> dict[Tensor, Tensor]:
    """A tangent or cotangent, stored as the name's array is."""
    context = use.context
    check_stands_alone(context, seed, use.place, f"The last argument of {use.name}")
    seed = use.settling_as(array.dtype)(array.dtype, seed)
    seed = stretched(context, seed, "what it belongs to", array.shape, use.place, "give it that shape")
    seeds = {
        tensor: context.frame.allocate("seed", tensor.dtype, tensor.shape, context.stage) for tensor in holders(array)
    }
    elements = Elements.of(seed)
    with context.site().sweep(domain_of(elements.index, elements.shape)) as site:
        for place, part in zip(
            forms_of(held_by(array, [*seeds.values()]).at(elements.index)), elements.parts, strict=True
        ):
            assert isinstance(place, Load)
            site.store(place.tensor, place.args, part)
    return seeds


def since(use: Application, x: Array, y: Array) -> Block:
    """The statements that have run since x was complete."""
    for name, array in (("y", y), ("x", x)):
        if array.dtype not in INEXACT:
            raise use.place.error(f"{use.name} takes floats, but its `{name}` has the type {array.dtype}")
    if not holders(x):
        raise use.place.error(f"{use.name} needs an input, a stage or a state as its `x`, and not a param")
    history, own = use.context.frame.history(), set(holders(x))
    return history[max((k + 1 for k, statement in enumerate(history) if own & statement.writes), default=0) :]


@builtin(makes_floats=True)
def jvp(use: Application, y: Named, x: Named, v: Operand) -> Array:
    region = since(use, x, y)
    statements, tangents = pushed(region, seeds_for(use, x, v), holders(y))
    use.context.adopt(statements)
    return held_by(y, tangents) if tangents else use(y.dtype, Array.literal(0))


@builtin(makes_floats=True)
def vjp(use: Application, y: Named, x: Named, w: Operand) -> Array:
    region, frame = since(use, x, y), use.context.frame
    changing = frozenset(named for named, home in frame.homes.items() if home.depth and home in frame.path)
    statements, adjoints = pulled(region, seeds_for(use, y, w), holders(x), changing)
    use.context.adopt(statements)
    return held_by(x, adjoints)


@builtin(makes_floats=True)
def grad(use: Application, y: Named, x: Named) -> Array:
    if y.rank or y.is_complex:
        what = f"{counted(y.rank, 'axis', 'axes')}, the first of them {y.axes[0].origin}" if y.rank else "two parts"
        raise use.place.error(f"grad takes a real scalar, but its `y` has {what}; reduce it, or use vjp or jacobian")
    return vjp(use, y, x, Array.literal(1))


@builtin(makes_floats=True)
def jacobian(use: Application, y: Named, x: Named) -> Array:
    """By rows if those are known to be fewer, and otherwise by columns."""
    use.real(x.value)
    rows, columns = (build.product(array.shape).bounds[1] for array in (y, x))
    by_rows = (y.rank, rows) < (x.rank, columns) and not y.is_complex
    context, swept, dtype = use.context, y if by_rows else x, y.value.parts[0].dtype
    since(use, x, y)
    tensors = allocate_parts(context, "jacobian", dtype, len(y.value.parts), (*y.shape, *x.shape))
    formals = formal_index(swept.rank)
    with context.site().sweep(domain_of(formals, swept.shape)) as site:
        inner, at = replace(use, context=context.inside(site.frame)), [site.value(var) for var in formals]
        unit = Array.generate(swept.axes, lambda index: Value.of(build.all_of(map(build.equal, index, at))))
        elements = Elements.of((vjp if by_rows else jvp)(inner, y, x, unit))
        index = (*at, *elements.index) if by_rows else (*elements.index, *at)
        with inner.context.site().sweep(domain_of(elements.index, elements.shape)) as element:
            for tensor, part in zip(tensors, elements.parts, strict=True):
                element.store(tensor, index, build.cast(part, dtype))
    return Array((*y.axes, *x.axes), Array.of("jacobian", *tensors).value)
