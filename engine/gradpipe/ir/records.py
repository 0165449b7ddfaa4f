"""Cheaper forms of two tools of the standard library, for objects that a compile makes by the hundred thousand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True)
def record(kind: type[T]) -> type[T]:
    """A dataclass that is compared by identity. Only mypy holds it frozen: at run time that triples its cost."""
    return dataclass(eq=False, repr=False)(kind)


class lazy(Generic[T]):  # noqa: N801 (a decorator)
    """`cached_property`, without the lock that it takes before Python 3.12."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type) -> T:
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value
