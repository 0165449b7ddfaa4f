"""Each `Call` becomes plain loops, or is left for the host."""

from dataclasses import replace

from gradpipe.ir.calls import CALLEES
from gradpipe.ir.rewrite import rehoused
from gradpipe.ir.statements import Block, Call, For, Loop, Program, Statement, has_call
from gradpipe.passes.setting import Setting


def lower_calls(program: Program, setting: Setting) -> Program:
    """The host makes one call at a time, so the loops around such a call run their steps in order."""

    def lowered(statement: Statement) -> Block:
        if isinstance(statement, Call):
            expansion = CALLEES[statement.callee].expansion
            loops = expansion(statement, setting.typical) if expansion else None
            return (statement,) if loops is None else transform(loops)
        if isinstance(statement, For) and has_call(statement):
            return (
                Loop(
                    statement.var, statement.start, statement.stop, statement.body, statement.locals, statement.reverse
                ),
            )
        return (statement,)

    def transform(block: Block) -> Block:
        inside = (each for old in block for each in rehoused(old, transform(old.children()), flags))
        return tuple(new for each in inside for new in lowered(each))

    flags = [notice.flag for notice in program.notices]
    return replace(program, body=transform(program.body))
