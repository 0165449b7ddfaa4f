"""Operations in index notation: gathers, scatters and running reductions."""

from collections.abc import Callable, Iterable, Sequence

from gradpipe.importing.arrays import broadcast, formula, reshape, unbroadcast, with_extent, wrapped
from gradpipe.importing.builder import Builder
from gradpipe.importing.extents import Extent, Size, at_most, product
from gradpipe.importing.values import Value

Index = Sequence[Extent]
Target = Callable[[Index], tuple[Index, list[str]]]  # from a point to its element, and the tests for it to count


def at(x: Value, index: Index) -> str:
    """One element, read from whatever x is a view of."""
    if x.view:
        return at(x.view.base, [0 if axis is None else index[axis] for axis in x.view.axes])
    if x.pieces and isinstance(position := index[-1], int):
        for piece in x.pieces:
            if not isinstance(length := piece.shape[-1], int):
                break
            if position < length:
                return at(piece, [*index[:-1], position])
            position -= length
    if x.is_constant and x.known is not None and all(isinstance(i, int) for i in index):
        return x.builder.constant(x.known[tuple(index)], x.dtype).text  # type: ignore[arg-type]
    return f"{x.builder.named(x)}{list(index) if index else ''}"


def integer(x: Value, index: Index = ()) -> Extent:
    """An element, for use in a subscript."""
    text = at(x.unwrapped if x.unwrapped and x.dtype == "int32" else x, index)
    return int(text.strip("()")) if text.strip("(-)").isdecimal() else Size.of(text, is_natural=False)


def clamped(position: Extent, last: Extent) -> Extent:
    if isinstance(position, int) and position < 0:
        return 0
    if at_most(0, position) and at_most(position, last):
        return position
    return last if at_most(last, position) else Size.of(f"clamp({position}, 0, {last})")


def inside(position: Extent, extent: Extent) -> list[str]:
    """The test that it is, unless that is known."""
    return [] if at_most(0, position) and at_most(position + 1, extent) else [f"0 <= {position} < {extent}"]


def guarded(tests: Sequence[str], then: str, otherwise: object) -> str:
    return f"({then} if {' and '.join(tests)} else {otherwise})" if tests else then


def loops(index: Iterable[Extent], extents: Iterable[Extent]) -> list[str]:
    return [f"{i} in range({n})" for i, n in zip(index, extents, strict=True) if isinstance(i, Size)]


def generator(name: str, term: str, over: Sequence[str], tests: Sequence[str] = (), empty: object = 0) -> str:
    if not over:
        return guarded(tests, term, empty)
    return f"{name}({term}{''.join(f' for {loop}' for loop in over)}{' if ' * bool(tests)}{' and '.join(tests)})"


def variables(builder: Builder, extents: Sequence[Extent], after: int = 0) -> list[Extent]:
    """One for each extent, or 0 where that is 1. The first `after` are in use."""
    letters = iter(builder.index(after + len(extents))[after:])
    return [0 if extent == 1 else next(letters) for extent in extents]


def indexed(builder: Builder, dtype: str, shape: Sequence[Extent], element: Callable[[Index], str]) -> Value:
    index = builder.index(len(shape))
    fields = {"index": index, "shape": list(shape)} if shape else {}
    return builder.stage(dtype, shape, fields | {"expr": element(index)})


def with_boundary(x: Value, boundary: str) -> Value:
    x = x.builder.named(x)
    fields = x.builder.inputs.get(x, x.statement.fields if x.statement else None)
    can_have = fields is not None and (x in x.builder.inputs or fields.get("name") == x.text)
    if (
        fields is None
        or not can_have
        or x.pieces
        or x.is_constant
        or fields.setdefault("boundary", boundary) != boundary
    ):
        return x.builder.stage(x.dtype, x.shape, {"expr": x.text, "boundary": boundary})
    return x


def take(x: Value, positions: Value, axis: int) -> Value:
    shape = with_extent(x.shape, axis, *positions.shape)
    return x.builder.expression(f"{x}[{':, ' * axis}{positions}]", x.dtype, shape)


def take_along(x: Value, positions: Value, axis: int) -> Value:
    def element(index: Index) -> str:
        return at(x, with_extent(tuple(index), axis, integer(positions, index)))

    return indexed(x.builder, x.dtype, positions.shape, element)


def tiled(x: Value, shape: Sequence[Extent]) -> Value:
    if all(old in (1, new) for old, new in zip(x.shape, shape, strict=True)):
        return broadcast(x, shape)

    def element(index: Index) -> str:
        return at(x, [i if old == new else i % old for i, old, new in zip(index, x.shape, shape, strict=True)])

    return indexed(x.builder, x.dtype, shape, element)


def updated(x: Value, update: Value, starts: Index, combine: str = "{1}", tests: Sequence[str] = ()) -> Value:
    """With one window changed. `combine` is a template of the old element and the new."""

    def element(index: Index) -> str:
        own, within = list[Extent](), list(tests)
        for i, start, length, extent in zip(index, starts, update.shape, x.shape, strict=True):
            own.append(0 if length == 1 else i - start)
            if length != extent:
                within.append(f"{i} == {start}" if length == 1 else f"{start} <= {i} < {start + length}")
        return guarded(within, combine.format(at(x, index), at(update, own)), at(x, index))

    return wrapped(indexed(x.builder, x.dtype if x.is_float else "int64", x.shape, element), x.dtype)


def scattered(x: Value, updates: Value, target: Target, combine: str) -> Value:
    """`combine` is sum, prod, min, max or set, in which the last update wins."""
    builder = x.builder
    point = variables(builder, updates.shape, after=x.rank if combine == "prod" else 0)
    place, tests = target(point)
    over, wide = loops(point, updates.shape), x.dtype if x.is_float else "int64"
    if combine == "prod":

        def element(index: Index) -> str:
            hits = [*tests, *(f"{i} == {position}" for i, position in zip(index, place, strict=True))]
            return f"{at(x, index)} * {generator('prod', at(updates, point), over, hits, 1)}"

        return wrapped(indexed(builder, wide, x.shape, element), x.dtype)

    def scatter(term: object, dtype: str, how: str) -> Value:
        clauses = over or [f"{builder.index(1)[0]} in range(1)"]
        clauses = [*clauses[:-1], " if ".join([clauses[-1], " and ".join(tests)] if tests else clauses[-1:])]
        fields = {"kind": "scatter", "shape": x.shape, "over": clauses, "at": [*map(str, place)], "expr": str(term)}
        return builder.stage(dtype, x.shape, fields | ({} if how == "sum" else {"combine": how}))

    if combine == "set":
        flat = sum(i * product(updates.shape[axis + 1 :]) for axis, i in enumerate(point))
        last = scatter(flat, "int64", "max")
        values = reshape(updates, [product(updates.shape)])
        return builder.expression(f"where({last} >= 0, {values}[{last}], {x})", x.dtype, x.shape, can_merge=False)
    gathered = scatter(at(updates, point), wide, combine)
    base = unbroadcast(x)
    if combine == "sum" and base.is_constant and base.known is not None and not base.known.any():
        return wrapped(gathered, x.dtype)
    return wrapped(formula("{} + {}" if combine == "sum" else combine + "({}, {})", x, gathered), x.dtype)


def running(combine: str, x: Value, axis: int, reverse: bool = False) -> Value:
    """Each element combined with those before it. `combine` is a template of the running value and the element."""
    builder, index = x.builder, x.builder.index(x.rank)
    result, i = builder.placeholder(x.dtype, x.shape), index[axis]
    before = f"{result}{list(with_extent(tuple(index), axis, i + 1 if reverse else i - 1))}"
    test = f"{i} < {x.shape[axis] - 1}" if reverse else f"{i} > 0"
    fields = {"kind": "scan", "name": result.text, "index": index, "shape": x.shape, "dtype": x.dtype}
    element = guarded([test], combine.format(before, at(x, index)), at(x, index))
    builder.emit(fields | {"reverse": [i] * reverse, "expr": element}, [result])
    return result
