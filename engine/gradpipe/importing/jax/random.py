"""JAX's random numbers, bit for bit. A key is one `int64`, which holds its two words."""

from typing import Any

import jax
import numpy as np

from gradpipe.importing.arrays import arange, cast, formula, reshape, row, stack, unsqueeze
from gradpipe.importing.extents import product
from gradpipe.importing.jax.walker import Equation, primitive
from gradpipe.importing.values import UnsupportedError, Value

WORD = 2**32 - 1
HIGH, LOW = f"({{0}} >> 32 & {WORD})", f"({{0}} & {WORD})"
ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PARITY = 0x1BD11BDA
# One round, on a pair of words: their sum, and that sum xor the low word rotated
ROUND = f"{HIGH} + {LOW} << 32 | ({HIGH} + {LOW} ^ ({LOW} << {{1}} | {LOW} >> 32 - {{1}})) & {WORD}"


def threefry(key: Value, counter: Value) -> Value:
    """Threefry-2x32 with 20 rounds."""
    mix = key.builder.function("threefry_round", ROUND, arguments=("words", "rotation"))
    schedule = [formula(word, key) for word in (HIGH, LOW, f"{HIGH} ^ {LOW} ^ {PARITY}")]

    def keyed(words: Value, step: int) -> Value:
        template = f"{HIGH} + {{1}} << 32 | {LOW} + {{2}} + {step} & {WORD}"
        return formula(template, words, schedule[step % 3], schedule[(step + 1) % 3])

    words = keyed(cast(counter, "int64"), 0)
    for step in range(5):
        for rotation in ROTATIONS[step % 2]:
            words = formula(f"{mix}({{}}, {rotation})", words)
        words = keyed(words, step + 1)
    return words


def check_generator(equation: Equation) -> None:
    atoms = *equation.eqn.invars, *equation.eqn.outvars
    is_usual = any(str(atom.aval.dtype) == "key<fry>" for atom in atoms)
    if not (is_usual and jax.config.jax_threefry_partitionable):  # type: ignore[attr-defined]
        raise UnsupportedError("with a generator other than JAX's default")


@primitive("random_split", "random_bits")
def draw(equation: Equation, key: Value, *, bit_width: int = 64) -> Value:
    check_generator(equation)
    shape = equation.shape[key.rank :]
    words = threefry(unsqueeze(key, *range(key.rank, len(equation.shape))), reshape(arange(key, product(shape)), shape))
    return words if bit_width == 64 else formula(f"{HIGH} ^ {LOW}", words)


@primitive("random_fold_in")
def fold_in(equation: Equation, key: Value, number: Value) -> Value:
    check_generator(equation)
    return threefry(key, number)


@primitive("random_seed")
def seed(equation: Equation, number: Value) -> Value:
    check_generator(equation)
    return number if number.dtype == "int64" else formula(LOW, number, dtype="int64")


@primitive("random_wrap")
def wrap(equation: Equation, words: Value) -> Value:
    check_generator(equation)
    return formula("{} << 32 | {}", *(row(words, k, words.rank - 1) for k in range(2)), dtype="int64")


@primitive("random_unwrap")
def unwrap(equation: Equation, key: Value) -> Value:
    check_generator(equation)
    return stack([formula(word, key) for word in (HIGH, LOW)], key.rank)


@primitive("bitcast_convert_type")
def bit_cast(equation: Equation, x: Value, *, new_dtype: Any) -> Value:
    """Which is how random bits become a uniform number."""
    if x.is_float or equation.eqn.invars[0].aval.dtype.itemsize != new_dtype.itemsize or new_dtype.itemsize < 4:
        raise UnsupportedError("other than from an integer of 32 or 64 bits to a type as wide")
    if "int" in equation.dtype:
        return x
    kind = np.finfo(new_dtype)
    top = 2**kind.nexp - 1
    exponent = formula("{} >> {} & {}", x, kind.nmant, top, dtype="int64")
    fraction = formula("{} / {}", cast(formula("{} & {}", x, 2**kind.nmant - 1), equation.dtype), 2.0**kind.nmant)
    power = cast(formula("max({}, 1) - {}", exponent, top // 2), equation.dtype)
    finite = formula("({} + ({} > 0)) * 2 ** {}", fraction, exponent, power)
    size = formula("where({0} < {3}, {2}, where({1} == 0, inf, nan))", exponent, fraction, finite, top)
    return formula("where({0} >> {2} & 1 == 1, -{1}, {1})", x, size, kind.bits - 1)
