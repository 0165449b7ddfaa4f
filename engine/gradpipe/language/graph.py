"""Which names read which, by the pipeline's text."""

from collections.abc import Callable

from gradpipe.language import tree
from gradpipe.results import StageNode


def reached(symbol: tree.Symbol, passes: Callable[[tree.Symbol], bool]) -> set[tree.Symbol]:
    """What a symbol reads, directly or through the symbols that `passes` accepts."""
    seen, pending = set(symbol.reads), list(symbol.reads)
    while pending:
        if passes(current := pending.pop()):
            pending += current.reads - seen
            seen |= current.reads
    return seen


def sources(symbol: tree.Symbol) -> frozenset[str]:
    """The inputs whose elements a symbol's text reads, directly or through other stages."""
    return frozenset(read.name for read in reached(symbol, lambda _: True) | {symbol} if read.role == "input")


def stage_graph(outline: tree.Outline) -> tuple[StageNode, ...]:
    """The inputs and the top-level tensors. A loop shows as the names that it defines."""
    symbols = [declared.symbol for declared in outline.inputs]
    for stage in outline.stages:
        symbols += tree.defined_by(stage)
    positions = {symbol: position for position, symbol in enumerate(symbols)}

    def node(symbol: tree.Symbol) -> StageNode:
        reads = [read for read in reached(symbol, lambda inner: inner not in positions) - {symbol} if read in positions]
        return StageNode(symbol.name, symbol.role, [read.name for read in sorted(reads, key=positions.__getitem__)])

    return tuple(map(node, symbols))
