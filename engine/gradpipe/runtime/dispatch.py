"""Choosing the code for a call's sizes.

General code serves any sizes. A call with enough work gets code for its class of sizes: at once if it would have to
wait for a compile anyway, and otherwise in the background, when that class has taken time enough to be worth it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Protocol

from gradpipe.autodiff.directions import DIRECTIONS
from gradpipe.ir.statements import Program
from gradpipe.passes.loops.specialise import EXACT, size_class, sizes_of
from gradpipe.passes.setting import Setting
from gradpipe.passes.work import work
from gradpipe.runtime.native import MisjudgedError
from gradpipe.runtime.targets import Runner
from gradpipe.runtime.variants import Variant

MOST_CLASSES = 8  # for each variant of a pipeline
REMEMBERED_SIZES = 1024
WORTH_A_CLASS = 200_000  # multiplications in the forward pass
NEAR = 2  # code for sizes within this factor is as good as a class's own
PATIENCE = 0.25  # seconds that other code serves a class before its own is built

Sizes = tuple[int, ...]


class Builds(Protocol):
    def load(self, variant: Variant) -> Runner: ...

    def has(self, variant: Variant) -> bool:
        """Whether loading it needs no compile."""

    def order(self, variant: Variant) -> None:
        """Have it built, without waiting for that."""


class Dispatcher:
    """For one variant."""

    def __init__(self, variant: Variant, forward: Program, setting: Setting, builds: Builds) -> None:
        self.variant, self.setting, self.builds = variant, setting, builds
        self.sizes, self.work = sizes_of(forward), work(forward.body)
        if variant.directions:
            self.sizes.append((-1, -1, DIRECTIONS))
        self.chosen: dict[Sizes, Runner] = {}
        self.classes: list[Sizes] = []  # whose code is loaded, or on its way
        self.cautious: set[Sizes | None] = set()
        self.waited: dict[Sizes, float] = {}

    def runner(self, arguments: Sequence[Any]) -> Runner:
        sizes = tuple([int(arguments[k]) if axis is None else arguments[k].shape[axis] for k, axis, _ in self.sizes])
        if (runner := self.chosen.get(sizes)) is None:
            if len(self.chosen) >= REMEMBERED_SIZES:
                self.chosen.clear()
                self.waited.clear()
            runner = self.chosen[sizes] = self.choose(sizes)
        return runner

    def choose(self, sizes: Sizes) -> Runner:
        known = {size: value for (_, _, size), value in zip(self.sizes, sizes, strict=True)}
        own = tuple(map(size_class, sizes))
        if not sizes or replace(self.setting, estimates=known).typical(self.work) < WORTH_A_CLASS:
            return self.code(next((other for other in self.serving(own) if not self.builds.has(self.variant)), None))
        has_room = own in self.classes or len(self.classes) < MOST_CLASSES
        if has_room and (self.builds.has(self.of(own)) or not (self.classes or self.builds.has(self.variant))):
            self.classes += [own] * (own not in self.classes)
            return self.code(own)
        other = min(self.serving(own), key=partial(distance, own), default=None)
        is_near = other is not None and distance(own, other) < NEAR
        return partial(self.stand_in, self.code(other), own) if has_room and not is_near else self.code(other)

    def of(self, sizes: Sizes | None) -> Variant:
        return replace(self.variant, sizes=sizes, is_cautious=sizes in self.cautious)

    def serving(self, wanted: Sizes) -> list[Sizes]:
        """The loaded classes whose constants fit."""
        return [
            sizes
            for sizes in self.classes
            if all(x == y or min(x, y) > EXACT for x, y in zip(sizes, wanted, strict=True))
            and self.builds.has(self.of(sizes))
        ]

    def code(self, sizes: Sizes | None) -> Runner:
        runner = self.builds.load(self.of(sizes))

        def run(arguments: Sequence[Any]) -> tuple[list[Any], list[str]]:
            try:
                return runner(arguments)
            except MisjudgedError:
                pass
            results = self.builds.load(replace(self.of(sizes), is_cautious=True))(arguments)
            self.cautious.add(sizes)  # not reached if the arguments were at fault
            self.chosen.clear()
            return results

        return run

    def stand_in(self, runner: Runner, own: Sizes, arguments: Sequence[Any]) -> tuple[list[Any], list[str]]:
        """Run other code. Now and then, order the class's own, or see whether it has come."""
        start = perf_counter()
        results = runner(arguments)
        self.waited[own] = self.waited.get(own, 0) + perf_counter() - start
        if self.waited[own] > PATIENCE:
            self.waited[own] = 0
            self.chosen.clear()
            if own not in self.classes and len(self.classes) < MOST_CLASSES:
                self.classes.append(own)
                self.builds.order(self.of(own))
        return results


def distance(first: Sizes, second: Sizes) -> float:
    """The greatest ratio between their sizes."""
    return max((max(x, y) / min(x, y) for x, y in zip(first, second, strict=True) if x != y), default=1)
