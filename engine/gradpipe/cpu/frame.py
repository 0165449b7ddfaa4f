"""The calling convention: compiled code takes one array of `int64` words, its frame."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from gradpipe.ir.expr import Fault

MAX_DETAILS = 40
ALONE = 1  # the calling thread runs every part itself
OUT_OF_MEMORY, CALL_FAILED, NEEDS_THREADS = -1, -2, -3  # in place of a fault's number


class Word(IntEnum):
    """The words that every frame starts with."""

    FAULT = 0  # 0, or the first fault's position in `Layout.faults`, plus 1
    THREADS = 1
    PARALLEL_FOR = 2  # the threading layer's entry point, 0 before it has started, or ALONE
    GROW = 3  # int64 grow(owner, slot, bytes): gives a slot a larger buffer, or returns 0
    OWNER = 4
    SLOTS = 5  # an array of (address, capacity): the shared slots, and then each thread's own
    GUESSING = 6
    CALL = 7  # int64 call(owner, number, words): makes one of `Layout.calls`, or returns 0
    DETAILS = 8


class HostCall(NamedTuple):
    """The dtype and rank of each tensor of a `Call`. Its words hold each one's address and extents."""

    callee: str
    arguments: tuple[tuple[str, int], ...]
    results: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Layout:
    """All that a caller must know of a compiled program.

    After the details, a frame holds each parameter's address and extents, each output's extents, and each
    notice's flag. Output `k` is left in slot `k`.
    """

    parameter_ranks: tuple[int, ...]
    output_ranks: tuple[int, ...]
    output_dtypes: tuple[str, ...]
    notices: tuple[str, ...]
    notice_kinds: tuple[str, ...]
    faults: tuple[Fault, ...] = ()
    calls: tuple[HostCall, ...] = ()
    shared_slots: int = 0
    thread_slots: int = 0

    @cached_property
    def parameter_words(self) -> list[int]:
        """Where each parameter starts, and where the last one ends."""
        return list(accumulate((1 + rank for rank in self.parameter_ranks), initial=Word.DETAILS + MAX_DETAILS))

    @cached_property
    def output_words(self) -> list[int]:
        return list(accumulate(self.output_ranks, initial=self.parameter_words[-1]))

    @property
    def words(self) -> int:
        return self.output_words[-1] + len(self.notices)
