"""Cutting a loop into chunks of a fixed length, so that what is kept for a chunk has a fixed size."""

from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Var
from gradpipe.ir.statements import For


@dataclass(frozen=True)
class Chunk:
    """`loop` runs over at most `size` values, which stand for `at` in the whole range."""

    loop: For
    at: Expr
    size: int


def chunked(loop: For, most: int) -> tuple[For, Chunk]:
    length = build.trip_count(loop.start, loop.stop)
    chunks = (length + most - 1) // most
    chunk, inner = build.loop_var("chunk", 0, chunks), Var(loop.var.name, (0, most - 1))
    zero = build.const(0)
    within = For(inner, zero, build.minimum(length - chunk * most, most), ())
    return For(chunk, zero, chunks, ()), Chunk(within, loop.start + chunk * most + inner, most)
