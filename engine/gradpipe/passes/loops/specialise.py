"""A program for one class of sizes: small extents become constants, and the others are known by their magnitude."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import INTEGERS, MAX_EXTENT
from gradpipe.ir.expr import Expr, Var, ordered, union
from gradpipe.ir.rewrite import locals_in, rename, replacing, with_body, with_expressions
from gradpipe.ir.statements import Block, For, Loop, Parameter, Program, Statement, loops_in, reads, writes

EXACT = 32  # the largest extent that is compiled in


def size_class(size: int) -> int:
    """A size that a vector or a tile would notice is its own class. A larger one keeps its first four bits."""
    step = 1 << max(size.bit_length() - 4, 0)
    return size if size <= 4 * EXACT else size // step * step


def sizes_of(program: Program) -> list[tuple[int, int | None, Expr]]:
    """What a run's work depends on: each parameter's axes, or its value if a shape or a range loads it."""
    tensors = {*reads(program.body), *writes(program.body), *locals_in(program.body)}
    extents = [extent for tensor in tensors for extent in tensor.shape]
    loaded = union(part.tensors for part in (*extents, *(e for s in loops_in(program.body) for e in (s.start, s.stop))))
    found: list[tuple[int, int | None, Expr]] = []
    for position, parameter in enumerate(program.parameters):
        found += [(position, axis, extent) for axis, extent in enumerate(parameter.extents)]
        if (tensor := parameter.tensor) in loaded and not tensor.shape and tensor.dtype in INTEGERS:
            found.append((position, None, tensor[()]))
    return found


def specialised(program: Program, sizes: Mapping[Expr, int]) -> tuple[Program, dict[Expr, int]]:
    """The result, and its estimates. It serves any sizes that are the same where these are small, and else large."""
    large: dict[Expr, Var] = {n: Var(n.name, (EXACT + 1, MAX_EXTENT)) for n in sizes if isinstance(n, Var)}
    constants = {
        size: large.get(size, size) if value > EXACT else build.const(value, size.dtype)
        for size, value in sizes.items()
    }
    fixed = replacing(constants)
    tensors = [*(p.tensor for p in program.parameters), *writes(program.body), *locals_in(program.body)]
    shapes = {tensor: tuple(map(fixed, tensor.shape)) for tensor in ordered(tensors)}
    names = {tensor: replace(tensor, shape=shape) for tensor, shape in shapes.items() if shape != tensor.shape}

    def visit(block: Block, values: Mapping[Expr, Expr]) -> Iterator[Statement]:
        """Each loop gets a variable whose bounds say how short it now is."""
        change = replacing(values)
        for statement in block:
            inner = values
            if isinstance(statement, For | Loop):
                low, high = build.loop_var("", change(statement.start), change(statement.stop)).bounds
                least, most = statement.var.bounds
                var = Var(statement.var.name, (max(low, least), max(low, least, min(high, most))))
                inner, statement = {**values, statement.var: var}, replace(statement, var=var)
            statement = with_expressions(statement, change if inner is values else replacing(inner))
            yield from with_body(statement, visit(statement.children(), inner))

    parameters = (
        Parameter(names.get(p.tensor, p.tensor), tuple(map(large.__getitem__, p.extents))) for p in program.parameters
    )
    body, outputs = rename(visit(program.body, constants), names), (names.get(t, t) for t in program.outputs)
    estimates = {constants[size]: value for size, value in sizes.items() if value > EXACT}
    return replace(program, parameters=tuple(parameters), body=body, outputs=tuple(outputs)), estimates
