"""A loop whose steps treat each element apart runs element by element, with its state and its tape in registers."""

from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Tensor
from gradpipe.ir.rewrite import rename
from gradpipe.ir.statements import Block, Loop, Notice, Program, Store, with_notice
from gradpipe.passes.loops.elementwise import Elementwise
from gradpipe.passes.loops.step_counts import StepCounter, stopping_reduction
from gradpipe.passes.setting import Setting


def sink_loops(program: Program, setting: Setting) -> Program:
    """loop t: for i: next[i] = f(s[i])  ->  for i: loop t: next = f(s)"""
    missed = Tensor("wrong_guess", INT) if setting.machine.reruns and setting.allows("guess_steps") else None

    def sunk(loop: Loop, scope: Scope) -> tuple[Elementwise, Block] | None:
        reduced = stopping_reduction(loop)
        if (loop.condition is not None and not reduced) or not (apart := Elementwise.of(loop, reduced, scope)):
            return None
        if reduced:
            # Of the many solves inside a loop, one would nearly always be guessed wrong.
            return apart, StepCounter(apart, reduced).block(None if scope.loops else missed)
        count = (Store(loop.count, (), build.maximum(loop.stop, 0)),) if loop.count else ()
        return apart, count + apart.for_each(apart.shape, [(replace(loop, count=None), apart.step)], keep=True)

    def transform(block: Block, scope: Scope) -> Block:
        result: Block = ()
        for statement in block:
            found = sunk(statement, scope) if isinstance(statement, Loop) and not scope.is_in_nest else None
            result = (*rename(result, found[0].initial), *found[1]) if found else (*result, statement)
        return result

    program = each_block(program, transform)
    return with_notice(program, Notice(missed, "A guess was wrong.", "wrong guess")) if missed else program
