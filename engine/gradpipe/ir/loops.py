"""Turning a loop that stops on a condition into one whose number of steps is known at its start."""

from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Tensor
from gradpipe.ir.rewrite import clones, locals_in, rename, sliced
from gradpipe.ir.statements import Block, Loop, copy, writes


def count_first(loop: Loop) -> tuple[Block, Loop]:
    """Statements that only count the loop's steps, on a copy of its state, and the loop that then runs them.

    Whatever grows with the steps, a tape or a stack, can so be sized by the steps run and not by the cap.
    The tensors that the counting statements write belong in the scope around the loop.
    """
    count = loop.count or Tensor("steps", INT)
    own = clones((loop.writes - {count}) | set(locals_in([loop])))
    rehearsal = sliced(rename([replace(loop, count=count)], own), [count])
    start = [
        statement
        for carry in loop.carries
        if own[carry.state] in writes(rehearsal)
        for statement in copy(own[carry.state], carry.state)
    ]
    return (*start, *rehearsal), counted(loop, count)


def counted(loop: Loop, count: Tensor) -> Loop:
    """The loop, once its number of steps is known. The bounds tell later passes what the count already obeys."""
    steps = build.minimum(build.maximum(count[()], 0), loop.stop - loop.start)
    return replace(loop, stop=loop.start + steps, condition=None, count=None)
