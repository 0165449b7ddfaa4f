"""The terms that are added to a tensor, one nest after another, become one store."""

from collections.abc import Iterator
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import WORTH_STORING, cost
from gradpipe.ir.analysis.pointwise import Pointwise
from gradpipe.ir.analysis.scopes import Scope, each_sequence
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Tensor
from gradpipe.ir.statements import Block, For, If, Program, Statement, Store, expressions_in
from gradpipe.passes.setting import Setting

ASSEMBLED_TERMS = 32  # beyond this, merging nests does the same job without copying expressions


def assemble(program: Program, setting: Setting) -> Program:
    """d = 0; d[at[k]] += u[k]; d[i] += v[i]; d[i] += w[i]  ->  d[i] = v[i] + w[i]; d[at[k]] += u[k]"""

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        uses = Uses(block)
        placed: dict[int, Block] = {}
        for tensor, positions in list(uses.writers.items()):
            first = Pointwise.of(block[positions[0]]) if len(positions) > 1 else None
            if first is None or not tensor.dtype.startswith("float"):
                continue
            run = positions[:1]
            for position in positions[1:ASSEMBLED_TERMS]:
                is_read = any(run[0] <= reader <= position for reader in uses.readers[tensor])
                if is_read or not only_adds(block[position], tensor):
                    break
                if not Pointwise.of(block[position]) and cost(*expressions_in([block[position]])) > 2 * WORTH_STORING:
                    break  # moved past later terms, it could no longer share its work with its neighbours
                if not all(uses.holds(block[earlier].reads, earlier, position) for earlier in run):
                    break
                run.append(position)
            others: list[Statement] = []
            for position in run[1:]:
                if term := Pointwise.of(block[position]):
                    if build.is_const(first.value, 0):
                        first = replace(term, combine=first.combine)
                    else:
                        first = replace(first, value=first.value + term.at(first.index))
                else:
                    others.append(block[position])
            if len(others) + 1 < len(run):
                placed |= dict.fromkeys(run, ()) | {run[-1]: (*first.block(), *others)}
        for position, statement in enumerate(block):
            yield from placed.get(position, (statement,))

    return each_sequence(program, transform)


def only_adds(statement: Statement, tensor: Tensor) -> bool:
    if isinstance(statement, Store):
        return statement.tensor is tensor and statement.combine == "add"
    return isinstance(statement, For | If) and all(only_adds(child, tensor) for child in statement.body)
