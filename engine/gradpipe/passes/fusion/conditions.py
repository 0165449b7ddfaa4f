"""Neighbouring statements under one condition share a branch."""

from collections.abc import Iterable, Iterator

from gradpipe.ir.analysis.scopes import each_sequence
from gradpipe.ir.statements import If, Program, Statement
from gradpipe.passes.setting import Setting


def share_conditions(program: Program, setting: Setting) -> Program:
    """if c: A; if c: B  ->  if c: A; B, so that A and B share their subexpressions."""
    return each_sequence(program, lambda block, scope: with_shared_conditions(block))


def with_shared_conditions(body: Iterable[Statement]) -> Iterator[Statement]:
    waiting: Statement | None = None
    for statement in body:
        match waiting, statement:
            case If(first, some) as both, If(second, more) if first is second and not first.tensors & both.writes:
                waiting = If(first, tuple(with_shared_conditions(some + more)))
                continue
        if waiting:
            yield waiting
        waiting = statement
    if waiting:
        yield waiting
