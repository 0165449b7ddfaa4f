"""Accumulating without atomics: each thread combines into a copy of its own.

The copies are merged in a fixed order, so the same number of threads gives the same bits.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from gradpipe.ir import build
from gradpipe.ir.dtypes import identity
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.rewrite import Place, at_row
from gradpipe.ir.statements import THREADS, Block, For, Loop, Statement, Store, fill, index_over, nest


@dataclass(frozen=True)
class Copies:
    """`of` maps a tensor to its copies, along a new first axis, and `combines` to how it is combined into."""

    of: Mapping[Tensor, Tensor]
    combines: Mapping[Tensor, str]

    @staticmethod
    def make(combines: Mapping[Tensor, str], count: Expr) -> "Copies":
        return Copies({tensor: replace(tensor, shape=(count, *tensor.shape)) for tensor in combines}, combines)

    @staticmethod
    def for_every_thread(combines: Mapping[Tensor, str]) -> "Copies":
        return Copies.make(combines, THREADS)

    @staticmethod
    def none() -> "Copies":
        return Copies({}, {})

    def __or__(self, other: "Copies") -> "Copies":
        return Copies({**self.of, **other.of}, {**self.combines, **other.combines})

    def among(self, used: Collection[Tensor]) -> "Copies":
        return replace(self, of={tensor: copies for tensor, copies in self.of.items() if copies in used})

    def place(self, tensor: Tensor, part: Expr) -> Place:
        return at_row(self.of[tensor], part)

    def clearing(self, part: Expr | None = None) -> Block:
        """One thread's copies, or all."""
        block: list[Statement] = []
        for tensor, copies in self.of.items():
            empty, index = identity(self.combines[tensor], tensor.dtype), index_over(tensor.shape)
            if part is None:
                block += fill(copies, empty)
            else:
                block += nest(index, tensor.shape, Store(copies, (part, *index), build.const(empty, tensor.dtype)))
        return tuple(block)

    def merging(self) -> Iterator[Statement]:
        for tensor, copies in self.of.items():
            index, part = index_over(tensor.shape), build.loop_var("part", 0, copies.shape[0])
            step = Store(tensor, index, copies[part, *index], self.combines[tensor])
            if index:  # rows outermost, for threads; a row's elements innermost, for vectors
                each = For(part, build.const(0), copies.shape[0], nest(index[1:], tensor.shape[1:], step))
                yield from nest(index[:1], tensor.shape[:1], each)
            else:  # a scalar's few copies don't deserve a kernel
                yield Loop(part, build.const(0), copies.shape[0], (step,))
