"""The two float formats, and values that differ between them."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Format:
    bits: int
    fraction_bits: int
    bias: int

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this to a moderate number rounds it to an integer, which is left in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits


SINGLE = Format(bits=32, fraction_bits=23, bias=127)
DOUBLE = Format(bits=64, fraction_bits=52, bias=1023)


@dataclass(frozen=True)
class ByWidth(Generic[T]):
    single: T
    double: T

    def __getitem__(self, format: Format) -> T:
        return self.single if format is SINGLE else self.double
