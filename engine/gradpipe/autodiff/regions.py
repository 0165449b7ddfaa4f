"""The derivative of a region: some statements that have already run, inside a larger program.

What is added reads the region's results where they lie. Only a region with a `Loop` runs again, to record its steps.
"""

from collections.abc import Mapping, Sequence

from gradpipe.autodiff.linearize import linear_tensors, linearize
from gradpipe.autodiff.tape import Changing
from gradpipe.autodiff.transpose import Transposer
from gradpipe.autodiff.variants import zeros
from gradpipe.ir.expr import Tensor, ordered
from gradpipe.ir.rewrite import clones, rename, sliced, with_fresh_locals, without_writes
from gradpipe.ir.statements import Block, Loop, copy, reads, walk, writes


def between(block: Block, sources: Sequence[Tensor], results: Sequence[Tensor]) -> Block:
    """The statements on the paths from the sources to the results, with all else that writes what those write."""
    block = sliced(block, results)
    reached, size = set(sources), -1
    while size != len(reached):
        size = len(reached)
        for statement in block:
            if not (reached.isdisjoint(statement.reads) and reached.isdisjoint(statement.writes)):
                reached |= statement.writes
    return tuple(statement for statement in block if not reached.isdisjoint(statement.writes))


def linearized(
    block: Block, seeds: Mapping[Tensor, Tensor], results: Sequence[Tensor]
) -> tuple[Block, frozenset[Tensor], list[Tensor | None]]:
    """The statements for the results' tangents, all the tangents in those, and each result's own if it has one."""
    region = between(block, list(seeds), results)
    again = clones(writes(region)) if any(isinstance(statement, Loop) for statement in walk(region)) else {}
    derived, tangents = linearize(rename(region, again), seeds)
    own = [tangents.get(again.get(result, result)) for result in results]
    added = sliced(without_writes(derived, writes(region)), [tangent for tangent in own if tangent])
    return added, linear_tensors(added, tangents.values()), own


def pushed(block: Block, seeds: Mapping[Tensor, Tensor], results: Sequence[Tensor]) -> tuple[Block, list[Tensor]]:
    """Forward mode: statements that give the results' tangents from those of some tensors, and the former."""
    added, _, tangents = linearized(block, seeds, results)
    complete = [tangent or result.derivative() for tangent, result in zip(tangents, results, strict=True)]
    missing = (new for new, tangent in zip(complete, tangents, strict=True) if not tangent)
    return with_fresh_locals(added) + zeros(missing), complete


def pulled(
    block: Block, cotangents: Mapping[Tensor, Tensor], sources: Sequence[Tensor], enclosing: Changing = frozenset()
) -> tuple[Block, list[Tensor]]:
    """Reverse mode: statements that give the sources' cotangents from those of some results, and the former."""
    adjoints = [source.derivative() for source in sources]
    added, linear, tangents = linearized(block, dict(zip(sources, adjoints, strict=True)), list(cotangents))
    pairs = zip(tangents, cotangents.values(), strict=True)
    seeding = tuple(statement for tangent, seed in pairs if tangent for statement in copy(tangent, seed, "add"))
    transposer = Transposer(linear, enclosing)
    passes = transposer.block(added)
    starts = transposer.zeroed(ordered({*reads(added), *writes(added), *adjoints}))
    return with_fresh_locals(sliced(passes.forward + starts + seeding + passes.backward, adjoints)), adjoints
