"""Numbers whose operators emit code, for a scalar or for every lane of a vector alike.

The formulas in this package see only these classes. Each operator rounds once, as written; only `fma` may fuse.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from gradpipe.cpu import ir
from gradpipe.cpu.maths.emitter import Emitter
from gradpipe.cpu.maths.formats import DOUBLE, SINGLE, Format

FLOAT_TYPES = {SINGLE: ir.FLOAT, DOUBLE: ir.DOUBLE}


@dataclass(frozen=True, eq=False)
class Lanes:
    emitter: Emitter
    value: ir.Value

    def __bool__(self) -> bool:
        raise TypeError("lanes have no truth value until the kernel runs: use `where`")

    def like(self, other: Self | float) -> Self:
        """A Python number as lanes of this type."""
        if isinstance(other, int | float):
            return type(self)(self.emitter, self.value.type(other))
        return other

    def _apply(self, instruction: str, *others: Self | float) -> Self:
        operands = (self.like(other).value for other in others)
        return type(self)(self.emitter, getattr(self.emitter.builder, instruction)(self.value, *operands))

    def _convert(self, instruction: str, element: ir.Type) -> ir.Value:
        converted: ir.Value = getattr(self.emitter.builder, instruction)(self.value, self.emitter.type_of(element))
        return converted


class Mask(Lanes):
    def __and__(self, other: Mask) -> Mask:
        return self._apply("and_", other)

    def __or__(self, other: Mask) -> Mask:
        return self._apply("or_", other)

    def __xor__(self, other: Mask) -> Mask:
        return self._apply("xor", other)

    def __invert__(self) -> Mask:
        return self._apply("xor", 1)


class Word(Lanes):
    """Integers that wrap. `>>` shifts zeros in."""

    def __add__(self, other: Word | int) -> Word:
        return self._apply("add", other)

    def __sub__(self, other: Word | int) -> Word:
        return self._apply("sub", other)

    def __mul__(self, other: Word | int) -> Word:
        return self._apply("mul", other)

    def __and__(self, other: Word | int) -> Word:
        return self._apply("and_", other)

    def __or__(self, other: Word | int) -> Word:
        return self._apply("or_", other)

    def __xor__(self, other: Word | int) -> Word:
        return self._apply("xor", other)

    def __lshift__(self, count: int) -> Word:
        return self._apply("shl", count)

    def __rshift__(self, count: int) -> Word:
        return self._apply("lshr", count)

    def has_bit(self, position: int) -> Mask:
        bit = self & (1 << position)
        return Mask(self.emitter, self.emitter.builder.icmp_unsigned("!=", bit.value, self.like(0).value))

    def as_real(self) -> Real:
        """The float with these bits."""
        format = SINGLE if self.value.type.width == SINGLE.bits else DOUBLE
        return Real(self.emitter, self._convert("bitcast", FLOAT_TYPES[format]))

    def to(self, format: Format) -> Real:
        """The float nearest to this signed integer."""
        return Real(self.emitter, self._convert("sitofp", FLOAT_TYPES[format]))


class Real(Lanes):
    """Floats. Every comparison with NaN is false, even `!=`."""

    @property
    def format(self) -> Format:
        return SINGLE if self.value.type.element is ir.FLOAT else DOUBLE

    @property
    def fuses(self) -> bool:
        """Whether `fma` rounds only once."""
        return self.emitter.has_fma

    @property
    def scales_at_once(self) -> bool:
        """Whether `scaled` is one instruction."""
        return self.emitter.has_avx512

    def __add__(self, other: Real | float) -> Real:
        return self._apply("fadd", other)

    def __sub__(self, other: Real | float) -> Real:
        return self._apply("fsub", other)

    def __mul__(self, other: Real | float) -> Real:
        return self._apply("fmul", other)

    def __truediv__(self, other: Real | float) -> Real:
        return self._apply("fdiv", other)

    def __radd__(self, other: float) -> Real:
        return self + other

    def __rsub__(self, other: float) -> Real:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Real:
        return self * other

    def __rtruediv__(self, other: float) -> Real:
        return self.like(other) / self

    def __neg__(self) -> Real:
        return self._apply("fneg")

    def __abs__(self) -> Real:
        return self._intrinsic("fabs")

    def __lt__(self, other: Real | float) -> Mask:
        return self._compare("<", other)

    def __le__(self, other: Real | float) -> Mask:
        return self._compare("<=", other)

    def __gt__(self, other: Real | float) -> Mask:
        return self._compare(">", other)

    def __ge__(self, other: Real | float) -> Mask:
        return self._compare(">=", other)

    def __eq__(self, other: Real | float) -> Mask:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Real | float) -> Mask:  # type: ignore[override]
        return self._compare("!=", other)

    def fma(self, factor: Real | float, addend: Real | float) -> Real:
        """self * factor + addend, fused where the processor can."""
        return self._intrinsic("fmuladd", factor, addend)

    def sqrt(self) -> Real:
        return self._intrinsic("sqrt")

    def floor(self) -> Real:
        return self._intrinsic("floor")

    def round(self) -> Real:
        return self._intrinsic("rint")

    def with_sign_of(self, other: Real) -> Real:
        return self._intrinsic("copysign", other)

    def has_sign(self) -> Mask:
        return self.bits().has_bit(self.format.bits - 1)

    def at_least(self, bound: Real | float) -> Real:
        """Keeps a NaN in `self`, ignores one in `bound`, and is one instruction on x86."""
        return where(self < bound, bound, self)

    def at_most(self, bound: Real | float) -> Real:
        return where(self > bound, bound, self)

    def bits(self) -> Word:
        return Word(self.emitter, self._convert("bitcast", ir.integer(self.format.bits)))

    def to(self, format: Format) -> Real:
        if format is self.format:
            return self
        return Real(self.emitter, self._convert("fpext" if format is DOUBLE else "fptrunc", FLOAT_TYPES[format]))

    def power_of_two(self) -> Real:
        """2^self, for an integer that is a normal number's exponent."""
        format = self.format
        return ((self + (format.rounder + format.bias)).bits() << format.fraction_bits).as_real()

    def scaled(self, exponent: Real) -> Real:
        """self * 2^exponent, for an integer up to twice the format's range."""
        if self.scales_at_once:
            return Real(self.emitter, self.emitter.call_avx512("scalef", self.value, exponent.value))
        half = exponent.fma(0.5, self.format.rounder) - self.format.rounder
        return self * half.power_of_two() * (exponent - half).power_of_two()

    def split(self) -> tuple[Real, Real]:
        """(m, e) with self = m * 2^e and m in [0.75, 1.5), such that log2(m) + e is right for 0, inf and NaN too."""
        emitter, format = self.emitter, self.format
        if emitter.has_avx512:
            around_one, nan_if_negative = 0b0011, 0b1100
            mantissa = emitter.call_avx512("getmant", self.value, control=around_one | nan_if_negative)
            whole, part = (Real(emitter, emitter.call_avx512("getexp", v)) for v in (self.value, mantissa))
            return Real(emitter, mantissa), whole - part
        fraction = (1 << format.fraction_bits) - 1
        carried = self.bits() + (1 << (format.fraction_bits - 1))  # into the exponent, from 1.5 up
        biased = ((carried >> format.fraction_bits) | self.like(format.rounder).bits()).as_real()
        exponent = where(self < math.inf, biased - (format.rounder + format.bias), self)
        exponent = where(self < format.smallest_normal, where(self < 0, self.like(math.nan), -math.inf), exponent)
        return ((carried & fraction) + self.like(0.75).bits()).as_real(), exponent

    def libm(self, name: str, *others: Real) -> Real:
        """The C library's function, lane by lane: slow."""
        name += "f" if self.format is SINGLE else ""
        return Real(self.emitter, self.emitter.call_each_lane(name, self.value, *(o.value for o in others)))

    def unless(self, rare: Mask, instead: Callable[[], Real]) -> Real:
        """where(rare, instead(), self), which costs one branch when no lane is rare."""
        return Real(self.emitter, self.emitter.patch(self.value, rare.value, lambda: instead().value))

    def _compare(self, relation: str, other: Real | float) -> Mask:
        return Mask(self.emitter, self.emitter.builder.fcmp_ordered(relation, self.value, self.like(other).value))

    def _intrinsic(self, name: str, *others: Real | float) -> Real:
        type, operands = self.value.type, (self.like(other).value for other in others)
        return Real(self.emitter, self.emitter.call(f"llvm.{name}.{type.suffix}", type, self.value, *operands))


def where(mask: Mask, chosen: Real | float, otherwise: Real | float) -> Real:
    """One of the two sides must be lanes, to give the other its type."""
    model = chosen if isinstance(chosen, Real) else otherwise
    assert isinstance(model, Real)
    sides = model.like(chosen).value, model.like(otherwise).value
    return Real(mask.emitter, mask.emitter.builder.select(mask.value, *sides))
