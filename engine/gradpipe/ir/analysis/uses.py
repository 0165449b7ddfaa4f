"""Which statements of a block read and write each tensor."""

from collections import defaultdict

from gradpipe.ir.expr import Tensor
from gradpipe.ir.statements import Block


class Uses:
    """The positions of the statements of a block that read and write each tensor."""

    def __init__(self, block: Block) -> None:
        self.readers: defaultdict[Tensor, list[int]] = defaultdict(list)
        self.writers: defaultdict[Tensor, list[int]] = defaultdict(list)
        for position, statement in enumerate(block):
            for tensor in statement.reads:
                self.readers[tensor].append(position)
            for tensor in statement.writes:
                self.writers[tensor].append(position)

    def holds(self, tensors: frozenset[Tensor], start: int, last: int) -> bool:
        """Whether nothing after `start`, up to and including `last`, changes these tensors."""
        return not any(start < position <= last for tensor in tensors for position in self.writers[tensor])
