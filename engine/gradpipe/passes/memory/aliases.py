"""A copy of a whole tensor is dropped where both names can share one buffer."""

from gradpipe.ir.analysis.pointwise import Pointwise
from gradpipe.ir.analysis.scopes import Scope, each_sequence
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.expr import Load, Tensor
from gradpipe.ir.rewrite import rename
from gradpipe.ir.statements import Block, Loop, Program
from gradpipe.passes.setting import Setting


def drop_copies(program: Program, setting: Setting) -> Program:
    """t[i] = f(i); y[i] = t[i]  ->  y[i] = f(i), with `y` in place of `t` everywhere."""

    def transform(block: Block, scope: Scope) -> Block:
        uses = Uses(block)
        names: dict[Tensor, Tensor] = {}
        kept = []
        for position, statement in enumerate(block):
            copy = Pointwise.of(statement)
            if copy and not copy.combine and isinstance(copy.value, Load) and copy.value.args == copy.index:
                source, target = copy.value.tensor, copy.tensor
                is_first = min(uses.writers[target] + uses.readers[target]) == position and target in scope.declared
                is_final = max(uses.writers[source], default=-1) < position and source.shape == target.shape
                is_last = max(uses.readers[source]) == position
                if is_first and is_final and {source, target}.isdisjoint((*names, *names.values())):
                    if source in scope.private and (is_last or len(uses.writers[target]) == 1):
                        names[source] = target
                        continue
                    if source in replaced_states(scope) and is_last and target in scope.private:
                        names[target] = source
                        continue
            kept.append(statement)
        return rename(kept, names) if names else block

    return each_sequence(program, transform)


def replaced_states(scope: Scope) -> set[Tensor]:
    """The states of the loop whose body this is. Nothing reads them after it, so the body may overwrite them."""
    loop = scope.loops[-1] if scope.loops else None
    if isinstance(loop, Loop) and loop.condition is None and scope.declared.issuperset(loop.locals):
        return {carry.state for carry in loop.carries}
    return set()
