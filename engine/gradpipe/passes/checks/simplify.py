"""Passes that only remove: operators that targets don't know, what the facts decide, and dead code."""

from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts, inequality
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.expansions import expanded
from gradpipe.ir.rewrite import bottom_up, map_expressions, sliced, with_body, with_expressions
from gradpipe.ir.statements import Block, Check, For, If, Loop, Program, Statement, Store, writes
from gradpipe.passes.setting import Setting


def remove_dead_code(program: Program, setting: Setting | None = None) -> Program:
    return replace(program, body=sliced(program.body, program.results))


def expand_operators(program: Program, setting: Setting | None = None) -> Program:
    """relu(x) -> max(x, 0); custom(value, x, slope) -> value. No derivative can be taken afterwards."""
    return remove_dead_code(replace(program, body=map_expressions(program.body, bottom_up(expanded))))


def simplify(program: Program, setting: Setting) -> Program:
    """for i in range(N - 1): x[require(i + 1 < N, i + 1)]  ->  for i in range(N - 1): x[i + 1]"""
    return replace(program, body=simplified(program.body, Facts()))


def simplified(block: Block, facts: Facts) -> Block:
    result: list[Statement] = []
    for position, statement in enumerate(block):
        condition = statement.condition if isinstance(statement, Loop) else None
        statement = with_expressions(statement, facts.simplify)
        match statement:
            case Store(_, index, value, "add") if value.dtype in FLOATS and build.is_const(value, 0):
                result += [statement] if any(part.may_fault for part in index) else []
            case Check(ok):
                if not build.is_const(ok, True):
                    result.append(statement)
                    if inequality(ok) and not (ok.tensors and ok.tensors & writes(block[position:])):
                        facts = facts.assuming(ok)
            case If(condition, body):
                inner = facts if condition.tensors & statement.writes else facts.assuming(condition)
                result += with_body(statement, simplified(body, inner)) or if_it_may_fail(statement)
            case For() | Loop():
                inner = facts.inside(statement.var, statement.start, statement.stop)
                if isinstance(statement, Loop) and condition is not None:
                    statement = replace(statement, condition=inner.simplify(condition))
                result += with_body(statement, simplified(statement.body, inner)) or if_it_may_fail(statement)
            case _:
                result.append(statement)
    return tuple(result)


def if_it_may_fail(idle: Statement) -> Block:
    """A loop or a branch with nothing to do still reports a fault in its range or condition."""
    return (idle,) if any(part.may_fault for part in idle.expressions()) else ()
